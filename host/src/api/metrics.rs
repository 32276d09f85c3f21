//! `GET /metrics`, for Prometheus. Labels are plugins, queues and fixed words: nothing that a producer chooses.

use std::fmt::{Display, Write};

use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use serde::Serialize;

use super::App;
use crate::{
    broker::{LinkReport, LinkState},
    dispatch::{BOUNDS_US, Histogram, Stats},
    reload::View,
    report::HostReport,
    store::{Count, Counts},
};

pub(super) async fn metrics(State(host): App) -> impl IntoResponse {
    let (report, mut page) = (host.report(), Page::default());
    // The rest matters most when the store cannot be read.
    let counts = host
        .pipeline
        .store
        .blocking(|store| store.counts())
        .await
        .ok();
    let ready = counts.is_some() && host.loaded.is_cancelled() && report.intake_stopped.is_none();
    page.family("info", "gauge", "The version of Andon, and the service.");
    page.sample(
        &[
            ("version", env!("CARGO_PKG_VERSION")),
            ("service", &host.config().service),
        ],
        1,
    );
    page.family(
        "ready",
        "gauge",
        "Whether plugins are loaded and the store takes events.",
    )
    .sample(&[], u8::from(ready));
    page.family(
        "stalled",
        "gauge",
        "1, for each piece of the host's work that keeps failing.",
    );
    for stall in &report.stalled {
        page.sample(&[("what", &stall.what)], 1);
    }
    if let Some(counts) = &counts {
        page.totals(counts, &report);
    }
    page.plugins(&report);
    page.links(&report);
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        page.text,
    )
}

#[derive(Default)]
struct Page {
    text: String,
    family: &'static str,
}

/// An enum's name in the API.
fn word(value: impl Serialize) -> String {
    serde_json::json!(value)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

impl Page {
    fn totals(&mut self, counts: &Counts, report: &HostReport) {
        for (family, kind, count, help) in [
            (
                "events_done_total",
                "counter",
                Count::Done,
                "Events that a plugin has handled.",
            ),
            (
                "events_waiting",
                "gauge",
                Count::Waiting,
                "Events that wait for a plugin.",
            ),
        ] {
            self.family(family, kind, help);
            report
                .plugins
                .keys()
                .for_each(|plugin| self.sample(&[("plugin", plugin)], counts.of(plugin, count)));
        }
        self.family(
            "dead_letters",
            "gauge",
            "Dead letters. The plugin is empty for those that reached none.",
        );
        counts
            .dead_groups()
            .for_each(|(plugin, cause, n)| self.sample(&[("plugin", plugin), ("cause", cause)], n));
        for (family, kind, count, help) in [
            (
                "events_scheduled",
                "gauge",
                Count::Scheduled,
                "Timers, delayed events and emits that have not begun.",
            ),
            (
                "outbox_events",
                "gauge",
                Count::Outbox,
                "Events that the broker has not confirmed.",
            ),
            (
                "duplicates_total",
                "counter",
                Count::Duplicates,
                "Duplicates that were dropped.",
            ),
            (
                "events_without_uid_total",
                "counter",
                Count::Anonymous,
                "Events that came without a uid.",
            ),
        ] {
            self.family(family, kind, help)
                .sample(&[], counts.total(count));
        }
    }

    fn plugins(&mut self, HostReport { plugins, .. }: &HostReport) {
        self.family("plugin_status", "gauge", "1, for each plugin's status.");
        for (plugin, (view, _)) in plugins {
            self.sample(&[("plugin", plugin), ("status", &word(view.status))], 1);
        }
        self.family("calls_total", "counter", "Calls, by how they ended.");
        for (plugin, (_, stats)) in plugins {
            for (outcome, n) in Stats::OUTCOMES.into_iter().zip(stats.calls) {
                self.sample(&[("plugin", plugin), ("outcome", outcome)], n);
            }
        }
        let mut gauge = |family, help, value: fn(&View, &Stats) -> usize| {
            self.family(family, "gauge", help);
            plugins.iter().for_each(|(plugin, (view, stats))| {
                self.sample(&[("plugin", plugin)], value(view, stats))
            });
        };
        gauge(
            "plugin_file_refused",
            "Whether its file is refused or rolled back.",
            |view, _| view.error.is_some().into(),
        );
        gauge("calls_running", "Calls that are under way.", |_, stats| {
            stats.running
        });
        gauge(
            "largest_instance_bytes",
            "The most that one instance has held.",
            |_, stats| stats.largest_instance_bytes,
        );

        self.family("call_seconds", "histogram", "How long calls take.");
        plugins
            .iter()
            .for_each(|(plugin, (_, stats))| self.histogram(plugin, &stats.call_time));
        self.family(
            "latency_seconds",
            "histogram",
            "From an event's arrival until it is done.",
        );
        plugins
            .iter()
            .for_each(|(plugin, (_, stats))| self.histogram(plugin, &stats.latency));
    }

    fn links(&mut self, HostReport { links, .. }: &HostReport) {
        let mut each = |family, kind, help, value: fn(&LinkReport) -> Option<u64>| {
            self.family(family, kind, help);
            for (link, value) in links.iter().filter_map(|link| Some((link, value(link)?))) {
                self.sample(&[("role", &word(link.role)), ("queue", &link.name)], value);
            }
        };
        each(
            "queue_up",
            "gauge",
            "Whether a queue is being consumed, or relayed to.",
            |link| Some((link.state == LinkState::Up).into()),
        );
        each(
            "queue_messages_total",
            "counter",
            "Messages acked, or confirmed.",
            |link| Some(link.traffic.messages),
        );
        each(
            "queue_ready",
            "gauge",
            "Messages that wait in the broker.",
            |link| link.traffic.ready.map(u64::from),
        );
    }

    fn family(&mut self, family: &'static str, kind: &str, help: &str) -> &mut Self {
        self.family = family;
        let _ = writeln!(
            self.text,
            "# HELP andon_{family} {help}\n# TYPE andon_{family} {kind}"
        );
        self
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.line("", labels, value);
    }

    fn histogram(&mut self, plugin: &str, histogram: &Histogram) {
        let mut total = 0;
        for (bound_us, count) in BOUNDS_US.into_iter().zip(histogram.buckets) {
            total += count;
            let bound = if bound_us == u64::MAX {
                "+Inf".to_owned()
            } else {
                (bound_us as f64 / 1e6).to_string()
            };
            self.line("_bucket", &[("plugin", plugin), ("le", &bound)], total);
        }
        self.line("_sum", &[("plugin", plugin)], histogram.sum_us as f64 / 1e6);
        self.line("_count", &[("plugin", plugin)], total);
    }

    fn line(&mut self, suffix: &str, labels: &[(&str, &str)], value: impl Display) {
        let escaped = |text: &str| {
            text.replace('\\', r"\\")
                .replace('"', "\\\"")
                .replace('\n', r"\n")
        };
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escaped(value)))
            .collect();
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        let _ = writeln!(self.text, "andon_{}{suffix}{labels} {value}", self.family);
    }
}

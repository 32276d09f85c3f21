//! `GET /metrics`, for Prometheus. Labels are plugins, queues and fixed words: nothing that a
//! producer chooses, so that no producer can make the number of series grow.

use std::fmt::{Display, Write};

use andon_amqp::{LinkReport, LinkState};
use andon_engine::{BOUNDS_US, Histogram, Stats};
use andon_model::{Count, Counts};
use axum::{extract::State, http::header::CONTENT_TYPE, response::IntoResponse};
use serde::Serialize;

use super::extract::NodeState;
use crate::report::HostReport;

#[utoipa::path(
    get,
    path = "/metrics",
    summary = "Metrics, for Prometheus",
    responses((status = 200, description = "Text", body = String)),
)]
pub(super) async fn show(State(node): NodeState) -> impl IntoResponse {
    let report = node.report();
    // A store that cannot be read does not fail the request, since the other figures matter most
    // then.
    let counts = node.engine.services.read(|store| store.counts()).await.ok();
    let is_ready =
        counts.is_some() && node.loaded.is_cancelled() && report.intake_stopped.is_none();

    let mut out = Exposition::default();
    out.family("info", "gauge", "The version of Andon, and the service.");
    out.sample(
        &[
            ("version", env!("CARGO_PKG_VERSION")),
            ("service", &node.config().service),
        ],
        1,
    );
    out.family(
        "ready",
        "gauge",
        "Whether plugins are loaded and the store takes events.",
    );
    out.sample(&[], u8::from(is_ready));
    out.family(
        "stalled",
        "gauge",
        "1, for each piece of the host's work that keeps failing.",
    );
    for stall in &report.stalled {
        out.sample(&[("what", &stall.what)], 1);
    }
    if let Some(counts) = &counts {
        write_counts(&mut out, counts, &report);
    }
    write_plugins(&mut out, &report);
    write_links(&mut out, &report.links);
    (
        [(CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        out.text,
    )
}

fn write_counts(out: &mut Exposition, counts: &Counts, report: &HostReport) {
    out.family(
        "events_done_total",
        "counter",
        "Events that a plugin has handled.",
    );
    for plugin in report.plugins.keys() {
        out.sample(&[("plugin", plugin)], counts.of(plugin, Count::Done));
    }
    out.family("events_waiting", "gauge", "Events that wait for a plugin.");
    for plugin in report.plugins.keys() {
        out.sample(&[("plugin", plugin)], counts.of(plugin, Count::Waiting));
    }
    out.family(
        "dead_letters",
        "gauge",
        "Dead letters. The plugin is empty for those that reached none.",
    );
    for (plugin, cause, count) in counts.dead_groups() {
        out.sample(&[("plugin", plugin), ("cause", cause)], count);
    }
    out.family(
        "events_scheduled",
        "gauge",
        "Timers, delayed events and emits that have not begun.",
    );
    out.sample(&[], counts.total(Count::Scheduled));
    out.family(
        "outbox_events",
        "gauge",
        "Events that the broker has not confirmed.",
    );
    out.sample(&[], counts.total(Count::Outbox));
    out.family(
        "duplicates_total",
        "counter",
        "Duplicates that were dropped.",
    );
    out.sample(&[], counts.total(Count::Duplicates));
    out.family(
        "events_without_uid_total",
        "counter",
        "Events that came without a uid.",
    );
    out.sample(&[], counts.total(Count::Anonymous));
}

fn write_plugins(out: &mut Exposition, report: &HostReport) {
    out.family("plugin_status", "gauge", "1, for each plugin's status.");
    for (plugin, (view, _)) in &report.plugins {
        out.sample(
            &[("plugin", plugin), ("status", &variant_name(view.status))],
            1,
        );
    }
    out.family("calls_total", "counter", "Calls, by how they ended.");
    for (plugin, (_, stats)) in &report.plugins {
        for (outcome, count) in Stats::OUTCOMES.into_iter().zip(stats.calls) {
            out.sample(&[("plugin", plugin), ("outcome", outcome)], count);
        }
    }
    out.family(
        "plugin_file_refused",
        "gauge",
        "Whether its file is refused or rolled back.",
    );
    for (plugin, (view, _)) in &report.plugins {
        out.sample(&[("plugin", plugin)], u8::from(view.error.is_some()));
    }
    out.family("calls_running", "gauge", "Calls that are under way.");
    for (plugin, (_, stats)) in &report.plugins {
        out.sample(&[("plugin", plugin)], stats.running);
    }
    out.family(
        "largest_instance_bytes",
        "gauge",
        "The most that one instance has held.",
    );
    for (plugin, (_, stats)) in &report.plugins {
        out.sample(&[("plugin", plugin)], stats.largest_instance_bytes);
    }
    out.family("call_seconds", "histogram", "How long calls take.");
    for (plugin, (_, stats)) in &report.plugins {
        out.histogram(plugin, &stats.call_time);
    }
    out.family(
        "latency_seconds",
        "histogram",
        "From an event's arrival until it is done.",
    );
    for (plugin, (_, stats)) in &report.plugins {
        out.histogram(plugin, &stats.latency);
    }
}

fn write_links(out: &mut Exposition, links: &[LinkReport]) {
    out.family(
        "queue_up",
        "gauge",
        "Whether a queue is being consumed, or relayed to.",
    );
    for link in links {
        out.link_sample(link, u8::from(link.state == LinkState::Up));
    }
    out.family(
        "queue_messages_total",
        "counter",
        "Messages acked, or confirmed.",
    );
    for link in links {
        out.link_sample(link, link.traffic.messages);
    }
    out.family("queue_ready", "gauge", "Messages that wait in the broker.");
    for link in links {
        if let Some(ready) = link.traffic.ready {
            out.link_sample(link, ready);
        }
    }
}

/// An enum's value, as the JSON API names it.
fn variant_name(value: impl Serialize) -> String {
    serde_json::json!(value)
        .as_str()
        .unwrap_or_default()
        .to_owned()
}

/// Writes Prometheus's text exposition format.
#[derive(Default)]
struct Exposition {
    text: String,
    family: &'static str,
}

impl Exposition {
    /// Begins a metric family. The samples that follow belong to it.
    fn family(&mut self, family: &'static str, kind: &str, help: &str) {
        self.family = family;
        let _ = writeln!(self.text, "# HELP andon_{family} {help}");
        let _ = writeln!(self.text, "# TYPE andon_{family} {kind}");
    }

    fn sample(&mut self, labels: &[(&str, &str)], value: impl Display) {
        self.line("", labels, value);
    }

    fn link_sample(&mut self, link: &LinkReport, value: impl Display) {
        self.sample(
            &[("role", &variant_name(link.role)), ("queue", &link.name)],
            value,
        );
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
        let labels: Vec<_> = labels
            .iter()
            .map(|(name, value)| format!("{name}=\"{}\"", escape(value)))
            .collect();
        let labels = if labels.is_empty() {
            String::new()
        } else {
            format!("{{{}}}", labels.join(","))
        };
        let _ = writeln!(self.text, "andon_{}{suffix}{labels} {value}", self.family);
    }
}

fn escape(label: &str) -> String {
    label
        .replace('\\', r"\\")
        .replace('"', "\\\"")
        .replace('\n', r"\n")
}

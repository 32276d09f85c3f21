//! What `andon try` says of one call, as JSON or for people.

use andon_engine::PluginInfo;
use andon_model::{
    Act, AlertReport, Effects, Event, EventId, Name, Printable, StateKind, Verdict, now_ms,
};
use andon_sandbox::Trial;
use anyhow::Result;
use bytesize::ByteSize;
use serde::Serialize;
use serde_json::{json, value::RawValue};

use super::output::{labelled_lines, print, print_rows};
use crate::api::types::bytes_as_json;

#[derive(Default, Serialize)]
pub(super) struct Report {
    event_id: u32,
    uid: Name,
    key: Option<Name>,
    outcome: String,
    reason: Option<String>,
    backtrace: Option<String>,
    logs: Vec<LogLine>,
    state: Vec<StateChange>,
    emits: Vec<Emitted>,
    timers: Vec<TimerChange>,
    alerts: Vec<AlertReport>,
    time_ms: f64,
    timeout_ms: i64,
    memory_bytes: usize,
    memory_limit_bytes: u64,
}

#[derive(Serialize)]
struct LogLine {
    level: &'static str,
    message: String,
}

#[derive(Serialize)]
struct StateChange {
    name: Name,
    /// `None` if it is deleted.
    value: Option<Box<RawValue>>,
}

#[derive(Serialize)]
struct Emitted {
    delay_ms: i64,
    event_id: u32,
    key: Option<Name>,
    value: Box<RawValue>,
}

/// A timer that is cancelled has neither a delay nor a value.
#[derive(Serialize)]
struct TimerChange {
    #[serde(skip_serializing_if = "Option::is_none")]
    delay_ms: Option<i64>,
    name: Name,
    value: Option<Box<RawValue>>,
}

impl Report {
    /// The report for an event that the plugin is not called for, until a call is added.
    pub(super) fn unhandled(event: &Event, plugin: &PluginInfo) -> Self {
        Self {
            event_id: event.id.0,
            uid: event.uid.clone(),
            key: event.key.clone(),
            outcome: "unhandled".to_owned(),
            reason: Some(format!("the plugin does not subscribe to {}", event.id)),
            timeout_ms: plugin.limits.timeout_ms,
            memory_limit_bytes: plugin.limits.memory_bytes,
            ..Self::default()
        }
    }

    pub(super) fn is_done(&self) -> bool {
        self.outcome == "done"
    }

    pub(super) fn add_call(&mut self, trial: Trial) {
        self.logs = trial
            .log
            .into_iter()
            .map(|(level, message)| LogLine { level, message })
            .collect();
        self.time_ms = trial.took.as_micros() as f64 / 1000.0;
        self.memory_bytes = trial.memory_bytes;
        (self.outcome, self.reason) = match trial.verdict {
            Verdict::Retry(failure) | Verdict::Reject(failure) => {
                self.backtrace = failure.backtrace;
                (failure.cause.to_string(), Some(failure.reason))
            }
            Verdict::Defer { delay_ms } => ("defer".to_owned(), Some(format!("by {delay_ms} ms"))),
            Verdict::Done(effects) => {
                self.add_effects(effects);
                ("done".to_owned(), None)
            }
            Verdict::Cancelled => ("cancelled".to_owned(), None),
        };
    }

    fn add_effects(&mut self, mut effects: Effects) {
        effects.state.sort();
        for (key, value) in effects.state {
            if key.kind == StateKind::State {
                self.state.push(StateChange {
                    name: key.name,
                    value: value.as_deref().map(bytes_as_json),
                });
            }
        }
        // The events that tell of alerts are the host's, and the alerts are listed themselves.
        for emit in effects
            .emits
            .iter()
            .filter(|emit| emit.event.id != EventId::ALERT_CHANGED)
        {
            let event = &emit.event;
            self.emits.push(Emitted {
                delay_ms: emit.due_ms.map_or(0, |due_ms| due_ms - event.time_ms - 1),
                event_id: event.id.0,
                key: event.key.clone(),
                value: bytes_as_json(event.data.as_bytes()),
            });
        }
        for act in effects.acts {
            match act {
                Act::SetTimer { key, due_ms, event } => self.timers.push(TimerChange {
                    delay_ms: Some((due_ms - now_ms()).max(0)),
                    name: key.name,
                    value: Some(bytes_as_json(event.data.as_bytes())),
                }),
                Act::CancelTimer(key) => self.timers.push(TimerChange {
                    delay_ms: None,
                    name: key.name,
                    value: None,
                }),
                Act::SaveAlert(alert) => self.alerts.push((*alert).into()),
                Act::Raise(_) | Act::Clear { .. } | Act::Carry(_) => {}
            }
        }
    }

    pub(super) fn print(&self) -> Result<()> {
        let id = EventId(self.event_id);
        let key = self.key.as_deref().unwrap_or("no key");
        print(format_args!(
            "{id} {} ({}): {}",
            Printable(&self.uid),
            Printable(key),
            self.outcome
        ))?;
        let details = self.details();
        let rows = details
            .iter()
            .flat_map(|(label, text)| labelled_lines(label, text));
        print_rows(rows.map(|[label, line]| vec![format!("  {label}"), line]))
    }

    /// Each with its label.
    fn details(&self) -> Vec<(&'static str, String)> {
        let mut details = Vec::new();
        details.extend(self.reason.clone().map(|reason| ("reason", reason)));
        details.extend(self.backtrace.clone().map(|frames| ("backtrace", frames)));
        for LogLine { level, message } in &self.logs {
            details.push(("log", format!("{level}: {message}")));
        }
        for StateChange { name, value } in &self.state {
            let text = match value {
                Some(value) => format!("{name} = {value}"),
                None => format!("{name} is deleted"),
            };
            details.push(("state", text));
        }
        for TimerChange {
            delay_ms,
            name,
            value,
        } in &self.timers
        {
            let text = match value {
                Some(value) => format!("{name}{} = {value}", describe_delay(delay_ms.unwrap_or(0))),
                None => format!("{name} is cancelled"),
            };
            details.push(("timer", text));
        }
        for emit in &self.emits {
            let id = EventId(emit.event_id);
            let key = emit.key.as_deref().unwrap_or_default();
            let delay = describe_delay(emit.delay_ms);
            details.push(("emit", format!("{id} ({key}){delay} {}", emit.value)));
        }
        details.extend(
            self.alerts
                .iter()
                .map(|alert| ("alert", describe_alert(alert))),
        );

        let time = format!("{:.2} ms of {} ms", self.time_ms, self.timeout_ms);
        let memory = ByteSize(self.memory_bytes as u64);
        let memory_limit = ByteSize(self.memory_limit_bytes);
        details.push(("used", format!("{time}, {memory} of {memory_limit}")));
        details
    }
}

fn describe_delay(delay_ms: i64) -> String {
    match delay_ms {
        0 => String::new(),
        _ => format!(" in {:.1} s", delay_ms as f64 / 1000.0),
    }
}

fn describe_alert(alert: &AlertReport) -> String {
    let alert = json!(alert);
    let field = |name: &str| alert[name].as_str().unwrap_or_default();
    format!(
        "{} {} ({}): {}",
        field("level"),
        field("name"),
        field("status"),
        field("text")
    )
}

//! `andon try`

use std::{
    env,
    io::Cursor,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use clap::Args;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    Options,
    events_file::EventsFile,
    output::{print, print_rows},
};
use crate::{
    api::shown,
    config::Config,
    event::{Envelope, Event, EventId, HOST_MODULE, Name, now_ms},
    printable::Printable,
    reload::{Folder, load_file},
    sandbox::{Act, Effects, Plugin, Sandbox, Trial, Trials, Verdict},
    store::{AlertReport, CellKind},
};

#[derive(Args)]
pub(super) struct Try {
    /// A plugin in the plugins folder, or a .wasm file
    plugin: PathBuf,
    /// A file of events or of dead letters, an event as JSON, or - for standard input
    #[arg(default_value = "-")]
    events: String,
}

#[derive(Default, Serialize)]
struct Report {
    event_id: u32,
    uid: Name,
    key: Option<Name>,
    outcome: String,
    reason: Option<String>,
    backtrace: Option<String>,
    logs: Vec<Value>,
    state: Vec<Carrying>,
    emits: Vec<Carrying>,
    timers: Vec<Carrying>,
    alerts: Vec<AlertReport>,
    time_ms: f64,
    timeout_ms: i64,
    memory_bytes: usize,
    memory_limit_bytes: u64,
}

/// Fields, and JSON that is kept as it was written.
#[derive(Serialize)]
struct Carrying {
    #[serde(flatten)]
    fields: Value,
    value: Option<Box<RawValue>>,
}

impl Try {
    pub(super) async fn run(self, options: &Options) -> Result<()> {
        let config = options.source().load()?;
        let mut events = match self.events.trim_start().starts_with(['{', '[']) {
            true => EventsFile::read("EVENTS", Cursor::new(self.events.clone())),
            false => EventsFile::open(self.events.as_ref())?,
        };
        let plugin = load(&self.plugin, &config).await?;
        let (mut trials, mut total, mut failed) = (Trials::new(&plugin), 0, 0);
        while let Some((line, json)) = events.next()? {
            let event =
                Arc::new(decode(json, &config.envelope).with_context(|| events.place(line))?);
            let mut report = Report::of(&event, &plugin);
            if plugin.handles(event.id) {
                report.add(trials.call(event).await?);
            }
            (total, failed) = (total + 1, failed + usize::from(report.outcome != "done"));
            if options.json {
                print(serde_json::to_string(&report)?)
            } else {
                report.print()
            }?;
        }
        ensure!(total > 0, "{} holds no events", self.events);
        ensure!(failed == 0, "{failed} of {total} events were not done");
        Ok(())
    }
}

async fn load(given: &Path, config: &Config) -> Result<Plugin> {
    let is_file = given
        .extension()
        .is_some_and(|extension| extension == "wasm");
    let name = if is_file {
        given.file_stem().unwrap_or_default()
    } else {
        given.as_os_str()
    }
    .to_string_lossy();
    let mut folder = Folder::new(config.plugins_dir.clone());
    let wanted = if is_file {
        folder.wanted(&name, config).with_file(given)
    } else {
        folder.scan()?;
        folder.wanted(&name, config)
    };
    let path = if is_file {
        given.to_owned()
    } else {
        config.plugins_dir.join(&wanted.file_name)
    };
    ensure!(
        wanted.file.is_some(),
        "there is no {}; `andon build` makes it",
        path.display()
    );
    let sandbox = Arc::new(Sandbox::new(config.limits.memory.0 as usize, own_cache())?);
    let loaded = load_file(name.into(), wanted, sandbox.clone()).await;
    let plugin = loaded.with_context(|| format!("{} is refused", path.display()))?;
    sandbox.retain_cached(&[plugin.grants.code.version].into());
    Ok(plugin)
}

/// Not the host's cache: that holds machine code, and may be another user's to write.
fn own_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|folder| folder.is_absolute());
    Some(
        named
            .or_else(|| Some(env::home_dir()?.join(".cache")))?
            .join("andon/tried"),
    )
}

/// An envelope, or a dead letter with one inside. Here it may be one of the host's own events.
fn decode(json: &str, envelope: &Envelope) -> Result<Event> {
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Glance<'a> {
        event_id: Value,
        attempted_at: Option<Value>,
        #[serde(borrow)]
        event: Option<&'a RawValue>,
    }

    let Glance {
        event_id,
        attempted_at,
        event,
    } = serde_json::from_str(json).unwrap_or_default();
    let json = match attempted_at {
        Some(_) => event
            .context("this dead letter holds no event: its message could not be read")?
            .get(),
        None => json,
    };
    let id = event_id
        .as_str()
        .map_or_else(|| event_id.to_string().parse(), str::parse)
        .ok();
    Ok(envelope
        .decode_text(
            json,
            id.filter(|id: &EventId| id.module() == HOST_MODULE),
            now_ms(),
        )?
        .event)
}

impl Report {
    fn of(event: &Event, plugin: &Plugin) -> Self {
        Self {
            event_id: event.id.0,
            uid: event.uid.clone(),
            key: event.key.clone(),
            outcome: "unhandled".to_owned(),
            reason: Some(format!("the plugin does not subscribe to {}", event.id)),
            timeout_ms: plugin.grants.config.timeout.ms(),
            memory_limit_bytes: plugin.grants.config.memory.0,
            ..Self::default()
        }
    }

    fn add(
        &mut self,
        Trial {
            verdict,
            log,
            took,
            memory_bytes,
        }: Trial,
    ) {
        self.logs = log
            .into_iter()
            .map(|(level, message)| json!({ "level": level, "message": message }))
            .collect();
        (self.time_ms, self.memory_bytes) = (took.as_micros() as f64 / 1000.0, memory_bytes);
        (self.outcome, self.reason) = match verdict {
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

    fn add_effects(
        &mut self,
        Effects {
            mut cells,
            emits,
            acts,
            ..
        }: Effects,
    ) {
        let carrying = |fields, value: Option<&[u8]>| Carrying {
            fields,
            value: value.map(shown),
        };
        cells.sort();
        let state = cells
            .iter()
            .filter(|(cell, _)| cell.kind == CellKind::State);
        self.state = state
            .map(|(cell, value)| carrying(json!({ "name": cell.name }), value.as_deref()))
            .collect();
        for emit in emits
            .iter()
            .filter(|emit| emit.event.id != EventId::ALERT_CHANGED)
        {
            let Event {
                id,
                key,
                time_ms,
                data,
                ..
            } = &*emit.event;
            let delay_ms = emit.due_ms.map_or(0, |due_ms| due_ms - time_ms - 1);
            self.emits.push(carrying(
                json!({ "event_id": id.0, "key": key, "delay_ms": delay_ms }),
                Some(data.as_ref()),
            ));
        }
        for act in acts {
            match act {
                Act::SetTimer {
                    cell,
                    due_ms,
                    event,
                } => {
                    let fields =
                        json!({ "name": cell.name, "delay_ms": (due_ms - now_ms()).max(0) });
                    self.timers
                        .push(carrying(fields, Some(event.data.as_ref())));
                }
                Act::CancelTimer(cell) => self
                    .timers
                    .push(carrying(json!({ "name": cell.name }), None)),
                Act::SaveAlert(alert) => self.alerts.push((*alert).into()),
                _ => {}
            }
        }
    }

    fn print(&self) -> Result<()> {
        let (id, key) = (
            EventId(self.event_id),
            self.key.as_deref().unwrap_or("no key"),
        );
        print(format_args!(
            "{id} {} ({}): {}",
            Printable(&self.uid),
            Printable(key),
            self.outcome
        ))?;
        let text =
            |fields: &Value, name: &str| fields[name].as_str().unwrap_or_default().to_owned();
        let later = |fields: &Value| match fields["delay_ms"].as_f64().unwrap_or_default() {
            0.0 => String::new(),
            ms => format!(" in {:.1} s", ms / 1000.0),
        };

        let mut rows: Vec<(&str, String)> = self
            .reason
            .iter()
            .map(|reason| ("reason", reason.clone()))
            .collect();
        rows.extend(
            self.backtrace
                .iter()
                .map(|frames| ("backtrace", frames.clone())),
        );
        rows.extend(self.logs.iter().map(|line| {
            (
                "log",
                format!("{}: {}", text(line, "level"), text(line, "message")),
            )
        }));
        for (label, items, gone) in [
            ("state", &self.state, "deleted"),
            ("timer", &self.timers, "cancelled"),
        ] {
            rows.extend(items.iter().map(|Carrying { fields, value }| match value {
                Some(value) => (
                    label,
                    format!("{}{} = {value}", text(fields, "name"), later(fields)),
                ),
                None => (label, format!("{} is {gone}", text(fields, "name"))),
            }));
        }
        rows.extend(self.emits.iter().map(|Carrying { fields, value }| {
            let id = EventId(fields["event_id"].as_u64().unwrap_or_default() as u32);
            let data = value.as_deref().map_or("", RawValue::get);
            (
                "emit",
                format!("{id} ({}){} {data}", text(fields, "key"), later(fields)),
            )
        }));
        rows.extend(self.alerts.iter().map(|alert| json!(alert)).map(|alert| {
            let [level, name, status, says] =
                ["level", "name", "status", "text"].map(|field| text(&alert, field));
            ("alert", format!("{level} {name} ({status}): {says}"))
        }));
        let (used, limit) = (
            ByteSize(self.memory_bytes as u64),
            ByteSize(self.memory_limit_bytes),
        );
        rows.push((
            "used",
            format!(
                "{:.2} ms of {} ms, {used} of {limit}",
                self.time_ms, self.timeout_ms
            ),
        ));
        print_rows(rows.iter().flat_map(|(label, text)| {
            let labels = [*label].into_iter().chain(std::iter::repeat(""));
            labels
                .zip(text.lines())
                .map(|(label, line)| vec![format!("  {label}"), Printable(line).to_string()])
        }))
    }
}

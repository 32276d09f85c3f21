//! `andon try`

use std::{
    env,
    io::Cursor,
    path::{Path, PathBuf},
    sync::Arc,
};

use andon_engine::Plugin;
use andon_model::{Envelope, Event, EventId, HOST_MODULE, now_ms};
use andon_sandbox::{Trials, WasmPlugin};
use anyhow::{Context, Result, ensure};
use clap::Args;
use serde::Deserialize;
use serde_json::{Value, value::RawValue};

use super::{
    events_file::EventsFile, options::Options, output::print, sandbox, try_report::Report,
};
use crate::{
    config::Config,
    plugin_folder::{Folder, load_file},
};

#[derive(Args)]
pub(super) struct Try {
    /// A plugin in the plugins folder, or a .wasm file
    plugin: PathBuf,
    /// A file of events or of dead letters, an event as JSON, or - for standard input
    #[arg(default_value = "-")]
    events: String,
}

impl Try {
    pub(super) async fn run(self, options: &Options) -> Result<()> {
        let config = options.source().load()?;
        let mut events = self.open_events()?;
        let plugin = load(&self.plugin, &config).await?;
        let mut trials = Trials::new(&plugin);
        let mut total = 0;
        let mut failed = 0;
        while let Some((line, json)) = events.next()? {
            let event = decode(json, &config.envelope).with_context(|| events.place(line))?;
            let mut report = Report::unhandled(&event, plugin.info());
            if plugin.info().handles(event.id) {
                report.add_call(trials.call(Arc::new(event)).await?);
            }
            total += 1;
            if !report.is_done() {
                failed += 1;
            }
            if options.json {
                print(serde_json::to_string(&report)?)?;
            } else {
                report.print()?;
            }
        }
        ensure!(total > 0, "{} holds no events", self.events);
        ensure!(failed == 0, "{failed} of {total} events were not done");
        Ok(())
    }

    fn open_events(&self) -> Result<EventsFile> {
        let is_json = self.events.trim_start().starts_with(['{', '[']);
        if is_json {
            return Ok(EventsFile::read("EVENTS", Cursor::new(self.events.clone())));
        }
        EventsFile::open(self.events.as_ref())
    }
}

/// `given` is a .wasm file, or the name of a plugin in the plugins folder.
async fn load(given: &Path, config: &Config) -> Result<Arc<WasmPlugin>> {
    let is_file = given
        .extension()
        .is_some_and(|extension| extension == "wasm");
    let name = if is_file {
        given.file_stem().unwrap_or_default()
    } else {
        given.as_os_str()
    };
    let name = name.to_string_lossy();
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

    let sandbox = sandbox::open(config, own_cache())?;
    let loaded = load_file(name.into(), wanted, sandbox.clone()).await;
    let plugin = loaded.with_context(|| format!("{} is refused", path.display()))?;
    sandbox.retain_cached(&[plugin.info().version].into());
    Ok(plugin)
}

/// The host's cache is not used, since it holds machine code and may be another user's to write.
fn own_cache() -> Option<PathBuf> {
    let named = env::var_os("XDG_CACHE_HOME").map(PathBuf::from);
    let caches = match named {
        Some(folder) if folder.is_absolute() => folder,
        _ => env::home_dir()?.join(".cache"),
    };
    Some(caches.join("andon/tried"))
}

/// Reads an envelope, or a dead letter with one inside. Unlike an event that is sent to a host, it
/// may be one of the host's own events.
fn decode(json: &str, envelope: &Envelope) -> Result<Event> {
    /// The fields that tell which of those it is.
    #[derive(Default, Deserialize)]
    #[serde(default)]
    struct Outline<'a> {
        event_id: Value,
        attempted_at: Option<Value>,
        #[serde(borrow)]
        event: Option<&'a RawValue>,
    }

    let outline: Outline = serde_json::from_str(json).unwrap_or_default();
    let is_dead_letter = outline.attempted_at.is_some();
    let json = if is_dead_letter {
        outline
            .event
            .context("this dead letter holds no event: its message could not be read")?
            .get()
    } else {
        json
    };
    let id: Option<EventId> = match &outline.event_id {
        Value::String(text) => text.parse().ok(),
        other => other.to_string().parse().ok(),
    };
    let host_event_id = id.filter(|id| id.module() == HOST_MODULE);
    Ok(envelope.decode_text(json, host_event_id, now_ms())?.event)
}

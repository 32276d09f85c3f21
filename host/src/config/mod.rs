//! `andon.toml`. Every key is optional, and an unknown key is an error.

mod cache_folder;
mod cron;
mod parse;
mod plugin;
mod redact;
mod schedule;
mod servers;
mod telemetry;
mod units;
mod variables;

use std::{
    collections::BTreeMap,
    fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

pub use plugin::{InstanceUse, Order, PluginConfig, Policy};
pub use schedule::Schedule;
pub use servers::{Database, DatabaseUrl, Dialect, Mail, Redis, StorePlace};
pub use telemetry::Telemetry;
pub use units::{OneOrMany, Rate, Span};

use crate::event::{BROADCAST_MODULE, Catalogue, Envelope, EventId, FieldNames, Module, Name};

const DEFAULT_FILE: &str = "andon.toml";
const DEFAULT_STORE: &str = "data";
const DEFAULT_RECHECK: EventId = EventId::new(BROADCAST_MODULE, 1);

#[derive(Clone, PartialEq)]
pub struct Config {
    pub service: Name,
    pub listen: SocketAddr,
    pub plugins_dir: PathBuf,
    pub store: StorePlace,
    /// The store's folder. With a shared store, the folder that the default store would have.
    pub data_dir: PathBuf,
    pub tokens: Option<Tokens>,
    pub limits: Limits,
    pub retention: Retention,
    pub broker: Option<Broker>,
    pub envelope: Envelope,
    pub system: System,
    pub telemetry: Telemetry,
    pub schedules: BTreeMap<Name, Schedule>,
    pub sql: BTreeMap<Name, Database>,
    pub plugins: BTreeMap<Name, PluginConfig>,
}

/// The file as written.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct File {
    service: Option<Name>,
    listen: Option<String>,
    plugins_dir: Option<PathBuf>,
    store: Option<String>,
    tokens: Option<Tokens>,
    limits: Limits,
    retention: Retention,
    broker: Option<Broker>,
    envelope: FieldNames,
    alerts: Alerts,
    sql: BTreeMap<Name, Database>,
    redis: BTreeMap<Name, Redis>,
    system: System,
    telemetry: Telemetry,
    schedules: BTreeMap<Name, schedule::Written>,
    modules: BTreeMap<Name, Module>,
    plugins: BTreeMap<Name, PluginConfig>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Tokens {
    pub publish: String,
    pub admin: String,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// One event, after decompression.
    #[serde(deserialize_with = "units::size")]
    pub event: ByteSize,
    /// One HTTP request, after decompression.
    #[serde(deserialize_with = "units::size")]
    pub request: ByteSize,
    /// All plugin instances together.
    #[serde(deserialize_with = "units::size")]
    pub memory: ByteSize,
    #[serde(deserialize_with = "units::size")]
    pub store: ByteSize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            event: ByteSize::mib(1),
            request: ByteSize::mib(32),
            memory: ByteSize::gib(2),
            store: ByteSize::gib(50),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub dedup: Span,
    pub history: Span,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            dedup: Span::DAY,
            history: Span::DAY,
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Broker {
    pub url: OneOrMany,
    /// PEM certificates to trust for amqps, beside the system's.
    pub ca_file: Option<PathBuf>,
    pub queue_prefix: String,
    pub consume: Option<Vec<Name>>,
}

impl Default for Broker {
    fn default() -> Self {
        let url = OneOrMany(vec!["amqp://127.0.0.1:5672".to_owned()]);
        Self {
            url,
            ca_file: None,
            queue_prefix: "andon.".to_owned(),
            consume: None,
        }
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Alerts {
    recheck: Option<toml::Value>,
}

/// Where system events come from, and when the host raises its own. A threshold of 0 is never passed.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct System {
    exchange: Option<Name>,
    pub bind: OneOrMany,
    pub dead: i64,
    pub backlog: i64,
    pub slow: Span,
}

impl Default for System {
    fn default() -> Self {
        let bind = OneOrMany(vec!["#".to_owned()]);
        Self {
            exchange: None,
            bind,
            dead: 100,
            backlog: 10_000,
            slow: Span::from_ms(100),
        }
    }
}

/// Where the config comes from: a file that must exist, or `andon.toml` if there is one.
#[derive(Clone)]
pub struct Source(pub Option<PathBuf>);

impl Source {
    pub fn path(&self) -> &Path {
        self.0.as_deref().unwrap_or(Path::new(DEFAULT_FILE))
    }

    /// `None` when no file was named and there is none.
    pub fn read(&self) -> Result<Option<Vec<u8>>> {
        match fs::read(self.path()) {
            Err(error) if error.kind() == io::ErrorKind::NotFound && self.0.is_none() => Ok(None),
            read => read
                .map(Some)
                .with_context(|| format!("cannot read {}", self.path().display())),
        }
    }

    pub fn parse(&self, bytes: &[u8]) -> Result<Config> {
        let folder = self.path().parent().unwrap_or(Path::new(""));
        let config = parse::toml(bytes).and_then(|(file, substitutions)| {
            Config::new(file, folder).map_err(|error| substitutions.hide_in_error(&error))
        });
        config.with_context(|| self.path().display().to_string())
    }

    pub fn load(&self) -> Result<Config> {
        self.parse(&self.read()?.unwrap_or_default())
    }
}

impl Config {
    fn new(mut file: File, folder: &Path) -> Result<Self> {
        let address = file.listen.as_deref().unwrap_or("127.0.0.1:7070");
        let listen = address
            .to_socket_addrs()
            .ok()
            .and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
        let listen = listen.context("listen is not an address such as 127.0.0.1:7070")?;
        ensure!(
            listen.ip().is_loopback() || file.tokens.is_some(),
            "listen is not loopback, so set tokens.publish and tokens.admin"
        );
        if let Some(Tokens { publish, admin }) = &file.tokens {
            ensure!(
                !publish.is_empty() && !admin.is_empty(),
                "a token cannot be empty"
            );
            ensure!(
                publish != admin,
                "tokens.publish and tokens.admin must differ"
            );
        }

        let service = file.service.unwrap_or("andon".into());
        let store = StorePlace::new(file.store.as_deref().unwrap_or(DEFAULT_STORE), folder)
            .context("store")?;
        let data_dir = match &store {
            StorePlace::Folder(store) => store.clone(),
            StorePlace::Postgres(_) => folder.join(DEFAULT_STORE),
        };
        // PostgreSQL would cut a longer name of a schema short.
        ensure!(
            matches!(store, StorePlace::Folder(_)) || service.len() <= 57,
            "with PostgreSQL, service may have 57 bytes"
        );
        let Limits { event, request, .. } = file.limits;
        ensure!(
            event <= request,
            "limits.event is larger than limits.request"
        );
        ensure!(
            request <= ByteSize::mib(256),
            "limits.request can be 256 MiB at most"
        );

        if file.telemetry.traces_url()?.is_some() {
            file.telemetry.headers()?;
        }

        let mut catalogue = Catalogue::new(file.modules)?;
        if let Some(broker) = &mut file.broker {
            ensure!(!broker.url.0.is_empty(), "broker.url is an empty list");
            broker.ca_file = broker.ca_file.take().map(|path| folder.join(path));
            catalogue = catalogue.consuming(broker.consume.as_deref())?;
            let own = || format!("{}system", broker.queue_prefix).into();
            catalogue.system_exchange = Some(
                file.system
                    .exchange
                    .clone()
                    .filter(|name| !name.is_empty())
                    .unwrap_or_else(own),
            );
        }
        file.sql
            .values_mut()
            .filter_map(|database| database.url.ca_file.as_mut())
            .for_each(|path| *path = folder.join(&path));
        for (name, plugin) in &mut file.plugins {
            plugin
                .grant(&file.sql, &file.redis)
                .with_context(|| format!("plugins.{name}"))?;
        }
        let recheck = file
            .alerts
            .recheck
            .as_ref()
            .map(|id| units::event_id(id, &catalogue));
        catalogue.recheck = Some(
            recheck
                .transpose()
                .context("alerts.recheck")?
                .unwrap_or(DEFAULT_RECHECK),
        );
        let schedule = |(name, written): (Name, _)| {
            ensure!(name.len() <= 100, "a schedule's name may have 100 bytes");
            let schedule =
                Schedule::new(written, &catalogue).with_context(|| format!("schedules.{name}"))?;
            ensure!(
                schedule.data.len() as u64 <= event.0,
                "schedules.{name}: data is larger than limits.event"
            );
            Ok((name, schedule))
        };
        let schedules = file
            .schedules
            .into_iter()
            .map(schedule)
            .collect::<Result<_>>()?;
        Ok(Self {
            service,
            listen,
            plugins_dir: folder.join(file.plugins_dir.unwrap_or("plugins".into())),
            store,
            data_dir,
            tokens: file.tokens,
            limits: file.limits,
            retention: file.retention,
            broker: file.broker,
            envelope: Envelope {
                catalogue: Arc::new(catalogue),
                names: file.envelope,
                max_event_bytes: event.0 as usize,
            },
            system: file.system,
            telemetry: file.telemetry,
            sql: file.sql,
            schedules,
            plugins: file.plugins,
        })
    }

    pub fn catalogue(&self) -> &Catalogue {
        &self.envelope.catalogue
    }

    /// Takes from `edited` what can change while running. Also says whether the rest is the same.
    pub fn with_live_changes(&self, edited: Self) -> (Self, bool) {
        let Self {
            plugins,
            schedules,
            system,
            sql,
            ..
        } = edited.clone();
        let mut live = Self {
            plugins,
            schedules,
            system,
            sql,
            ..self.clone()
        };
        if self.broker.is_some() == edited.broker.is_some() {
            live.envelope = edited.envelope.clone();
        }
        if let (Some(broker), Some(new)) = (&mut live.broker, &edited.broker) {
            broker.consume.clone_from(&new.consume);
        }
        let complete = live == edited;
        (live, complete)
    }
}

//! `andon.toml`. Every key is optional, and an unknown key is an error.

mod cache_folder;
mod cron;
mod live;
mod parse;
mod redact;
mod schedule;
mod store_place;
mod telemetry;
mod variables;

use std::{
    collections::BTreeMap,
    fs, io,
    net::{SocketAddr, ToSocketAddrs},
    path::{Path, PathBuf},
    sync::Arc,
};

use andon_model::{
    BROADCAST_MODULE, Catalogue, Envelope, EventId, FieldNames, Module, Name, units,
};
use anyhow::{Context, Result, ensure};
use bytesize::ByteSize;
use serde::Deserialize;

pub use andon_amqp::BrokerConfig;
pub use andon_model::{OneOrMany, Retention, Span};
pub use andon_sandbox::{PluginConfig, Redis};
pub use andon_sql::Database;

pub use self::{
    live::ConfigFile, schedule::Schedule, store_place::StorePlace, telemetry::Telemetry,
};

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
    pub broker: Option<BrokerConfig>,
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
    broker: Option<BrokerConfig>,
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Alerts {
    recheck: Option<toml::Value>,
}

/// Where system events come from, and when the host raises its own. A threshold of 0 is never
/// passed.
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
        let listen = listen_address(file.listen.as_deref(), file.tokens.as_ref())?;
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
        for database in file.sql.values_mut() {
            if let Some(path) = &mut database.url.ca_file {
                *path = folder.join(&path);
            }
        }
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

/// An address that other machines can reach is refused unless there are tokens.
fn listen_address(written: Option<&str>, tokens: Option<&Tokens>) -> Result<SocketAddr> {
    let resolved = written.unwrap_or("127.0.0.1:7070").to_socket_addrs().ok();
    // A name such as `localhost` may stand for both families, and IPv4 is preferred.
    let listen = resolved.and_then(|found| found.min_by_key(SocketAddr::is_ipv6));
    let listen = listen.context("listen is not an address such as 127.0.0.1:7070")?;
    ensure!(
        listen.ip().is_loopback() || tokens.is_some(),
        "listen is not loopback, so set tokens.publish and tokens.admin"
    );
    if let Some(Tokens { publish, admin }) = tokens {
        ensure!(
            !publish.is_empty() && !admin.is_empty(),
            "a token cannot be empty"
        );
        ensure!(
            publish != admin,
            "tokens.publish and tokens.admin must differ"
        );
    }
    Ok(listen)
}

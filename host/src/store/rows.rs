//! What the store holds.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for anything else.

use std::{fmt, str::FromStr, sync::Arc};

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Serialize, de::IntoDeserializer};
use sha2::{Digest, Sha256};

use super::{AlertLevel, AlertStatus, SendOutcome};
use crate::event::{Body, Destination, Event, EventId, Name, Subscription, new_uid, now_ms};

/// Numbers jobs in order of arrival. A dead letter's id is its job's number.
pub type Seq = u64;

/// One event, for one plugin.
#[derive(Clone, Debug)]
pub struct Job {
    pub seq: Seq,
    pub event: Arc<Event>,
    pub progress: Progress,
}

impl Job {
    /// Stands in for a dead letter, to hold its key.
    pub(super) fn holding(seq: Seq, payload: Payload) -> Result<Self> {
        let Payload::Event(event) = payload else {
            bail!("dead letter {seq} has a key but no event")
        };
        Ok(Self {
            seq,
            event,
            progress: Progress {
                due_ms: Progress::NEVER_MS,
                ..Progress::default()
            },
        })
    }

    /// The number of its next attempt.
    pub fn attempt(&self) -> u32 {
        self.progress.attempts_ms.len() as u32 + 1
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// When the job was made; 0 if it has been given a fresh start since.
    pub arrived_ms: i64,
    /// When each spent attempt ended.
    pub attempts_ms: Vec<i64>,
    pub due_ms: i64,
    /// When the job first failed without spending an attempt.
    pub spared_since_ms: Option<i64>,
}

impl Progress {
    /// Due for a job that stands in for a dead letter, to hold its key.
    pub const NEVER_MS: i64 = i64::MAX;
    /// Due for a job that was kept for a plugin which had never loaded, and so may not want it.
    pub const IF_WANTED_MS: i64 = -1;
}

/// Spells a fieldless enum as serde does, in SQL, on the command line and in messages.
macro_rules! spelled {
    ($($name:ident),*) => {$(
        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.serialize(f)
            }
        }

        impl FromStr for $name {
            type Err = Error;

            fn from_str(text: &str) -> Result<Self> {
                Ok(Self::deserialize(IntoDeserializer::<serde::de::value::Error>::into_deserializer(text))?)
            }
        }
    )*};
}
spelled!(Cause, AlertLevel, AlertStatus, SendOutcome);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Cause {
    Retry,
    Reject,
    Trap,
    Timeout,
    Limit,
    Unhandled,
    Unreadable,
    /// RabbitMQ itself dead-lettered the message.
    Broker,
    /// It was published to an exchange, and no queue took it.
    Unroutable,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub cause: Cause,
    pub reason: String,
    pub backtrace: Option<String>,
}

impl Failure {
    pub fn new(cause: Cause, reason: impl Into<String>) -> Self {
        Self {
            cause,
            reason: reason.into(),
            backtrace: None,
        }
    }
}

#[derive(Clone, Debug)]
pub struct DeadLetter {
    pub id: Seq,
    /// `None` if the event reached no plugin.
    pub plugin: Option<Name>,
    pub version: Option<Version>,
    pub at_ms: i64,
    pub attempts_ms: Vec<i64>,
    pub failure: Failure,
    pub payload: Payload,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Payload {
    Event(Arc<Event>),
    Unreadable(Box<Body>),
}

impl DeadLetter {
    /// Its plugin, tenant, key and uid, each empty if it has none.
    pub(super) fn names(&self) -> [&str; 4] {
        let name = |of: fn(&Event) -> Option<&str>| {
            self.event().and_then(|event| of(event)).unwrap_or_default()
        };
        let plugin = self.plugin.as_deref().unwrap_or_default();
        [
            plugin,
            name(|event| Some(&event.tenant)),
            name(|event| event.key.as_deref()),
            name(|event| Some(&event.uid)),
        ]
    }

    /// What is stored of it beside those, its time and its payload.
    pub(super) fn details(&self) -> Result<Vec<u8>> {
        super::pack(&(self.version, &self.attempts_ms, &self.failure))
    }

    pub(super) fn stored(
        id: Seq,
        plugin: &str,
        at_ms: i64,
        details: &[u8],
        payload: &[u8],
    ) -> Result<Self> {
        let (version, attempts_ms, failure) = postcard::from_bytes(details)?;
        let plugin = (!plugin.is_empty()).then(|| plugin.into());
        Ok(Self {
            id,
            plugin,
            version,
            at_ms,
            attempts_ms,
            failure,
            payload: postcard::from_bytes(payload)?,
        })
    }

    /// Whether the event died on its way to the broker, and not on its way to a plugin.
    pub fn was_outbound(&self) -> bool {
        self.plugin.is_none() && matches!(self.failure.cause, Cause::Unroutable | Cause::Limit)
    }

    pub fn event(&self) -> Option<&Arc<Event>> {
        match &self.payload {
            Payload::Event(event) => Some(event),
            Payload::Unreadable(_) => None,
        }
    }
}

/// Names one value that a plugin keeps for a tenant and a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Cell {
    pub kind: CellKind,
    pub tenant: Name,
    /// Empty where the event has none.
    pub key: Name,
    pub name: Name,
}

impl Cell {
    /// The cell of this name for the event's tenant and key.
    pub fn of(event: &Event, kind: CellKind, name: Name) -> Self {
        Self {
            kind,
            tenant: event.tenant.clone(),
            key: event.key.clone().unwrap_or_default(),
            name,
        }
    }

    /// One of the host's own.
    pub fn host(key: &str, name: &str) -> Self {
        Self {
            kind: CellKind::Host,
            tenant: Name::default(),
            key: key.into(),
            name: name.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum CellKind {
    State,
    /// Holds the uid of the one timer event of this name that may still run.
    Timer,
    /// Holds an open alert.
    Alert,
    /// What the host itself must remember, under no plugin.
    Host,
}

/// An event that joins the pipeline when it is due.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scheduled {
    pub event: Arc<Event>,
    pub target: Target,
}

impl Scheduled {
    /// The due time of an event that has no delay. Such events are taken in the order of their rows, so that no
    /// setting of the clock can hold them up or reorder them.
    pub const AT_ONCE_MS: i64 = 0;
}

/// A scheduled event's place in line: by due time, and then by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DuePlace {
    pub due_ms: i64,
    pub id: u64,
}

impl DuePlace {
    pub const START: Self = Self {
        due_ms: Scheduled::AT_ONCE_MS,
        id: 0,
    };
    /// After the events that have no delay, and before all that have a due time.
    pub const START_OF_TIMED: Self = Self {
        due_ms: Scheduled::AT_ONCE_MS + 1,
        id: 0,
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Subscribers,
    Plugin(Name),
    /// A broadcast goes to the subscribers here too.
    Relay(Destination),
    /// Each open alert goes to the plugin that opened it.
    OpenAlerts,
    /// A broadcast that does not go to the subscribers here.
    OtherServices,
}

/// Something that an operator has turned off. With no tenant, it is off for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Switch {
    /// Recorded, but neither handled nor relayed.
    Event { tenant: Option<Name>, id: EventId },
    /// Kept, but not pushed.
    Alert { tenant: Option<Name>, name: Name },
    /// Paused.
    Plugin(Name),
    /// Paused by the host itself, for as long as this version serves, since its delayed events multiply.
    Runaway { plugin: Name, version: Version },
}

/// One entry of the audit list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Deed {
    /// Saving it again updates the entry.
    pub uid: Name,
    pub at_ms: i64,
    pub by: String,
    pub why: String,
    pub action: String,
    pub subject: String,
    /// How many dead letters it has touched.
    pub count: Option<u64>,
}

impl Deed {
    pub fn new(by: &str, why: &str, action: &str, subject: impl ToString) -> Self {
        let (by, why, action, subject) = (
            by.to_owned(),
            why.to_owned(),
            action.to_owned(),
            subject.to_string(),
        );
        Self {
            uid: new_uid(),
            at_ms: now_ms(),
            by,
            why,
            action,
            subject,
            count: None,
        }
    }
}

/// The first eight bytes of the SHA-256 of a plugin's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(#[serde(with = "postcard::fixint::le")] pub u64);

impl Version {
    pub fn of(wasm: &[u8]) -> Self {
        Self(
            Sha256::digest(wasm)[..8]
                .iter()
                .fold(0, |hash, &byte| hash << 8 | u64::from(byte)),
        )
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What is remembered of a plugin that has loaded at least once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    pub serving: Version,
    pub standing: Standing,
    /// What a rollback restores.
    pub previous: Option<Version>,
    /// Refused until the file changes or an operator accepts it.
    pub rolled_back: Option<Version>,
    pub subscriptions: Vec<Subscription>,
    pub retired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// No success yet, or the breaker is open.
    Unproven,
    /// No success yet, and the version before was healthy.
    Probation,
    Healthy,
}

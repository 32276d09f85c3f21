//! Events, their IDs, and the envelope they travel in. Knows nothing else.

mod body;
mod cascade;
mod catalogue;
mod envelope;
mod exchange;
mod id;
mod java;
mod json;
mod panics;
mod time;
mod trace;

use compact_str::{CompactString, ToCompactString};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::{xxh3_64_with_seed, xxh3_128};

pub use body::{Body, TooLarge};
pub use cascade::Cascade;
pub use catalogue::{Catalogue, Class, Destination, Module, Unhandled};
pub use envelope::{Decoded, Envelope, FieldNames, Misread};
pub use exchange::{Bare, HeaderNames, Place, Publication, Route};
pub use id::{BROADCAST_MODULE, EventId, HOST_MODULE, Subscription};
pub use json::{check_data, describe_json_error};
pub use panics::{catch_panic, is_catching_panics};
pub use time::{parse_time, rfc3339};
pub use trace::{TRACE_PARENT, TRACE_STATE, TraceParent};

pub use crate::clock::now_ms;

/// A uid, tenant, key, or a name that a plugin supplies.
pub type Name = CompactString;

pub const MAX_NAME_BYTES: usize = 255;

/// Stored by position: a changed field needs a migration.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    pub id: EventId,
    pub uid: Name,
    /// Empty where the producer named none.
    pub tenant: Name,
    pub key: Option<Name>,
    pub time_ms: i64,
    pub meta: Vec<(String, String)>,
    /// JSON text, byte for byte as it was sent.
    pub data: String,
    pub cascade: Cascade,
}

/// Stands for (tenant, event ID, uid). Sorting groups those of one uid, so one index serves dedup
/// and trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Fingerprint {
    #[serde(with = "postcard::fixint::le")]
    pub uid: u64,
    #[serde(with = "postcard::fixint::le")]
    pub rest: u64,
}

impl Fingerprint {
    pub fn new(tenant: &str, id: EventId, uid: &str) -> Self {
        let hash = xxh3_128(uid.as_bytes());
        Self {
            uid: (hash >> 64) as u64,
            rest: xxh3_64_with_seed(tenant.as_bytes(), hash as u64 ^ u64::from(id.0)),
        }
    }
}

impl Event {
    /// An event that begins inside Andon, with a new uid.
    pub fn new(id: EventId, tenant: Name, key: Option<Name>, data: String) -> Self {
        Self::at(now_ms(), id, tenant, key, data)
    }

    /// As [`Self::new`], for a caller with a clock of its own.
    pub fn at(time_ms: i64, id: EventId, tenant: Name, key: Option<Name>, data: String) -> Self {
        Self {
            id,
            uid: new_uid(),
            tenant,
            key,
            time_ms,
            meta: Vec::new(),
            data,
            cascade: Cascade::default(),
        }
    }

    pub fn fingerprint(&self) -> Fingerprint {
        let mut fingerprint = Fingerprint::new(&self.tenant, self.id, &self.uid);
        // A CloudEvent's id is unique only within its source.
        if let Some(source) = self.meta("specversion").and_then(|_| self.meta("source")) {
            fingerprint.rest = xxh3_64_with_seed(source.as_bytes(), fingerprint.rest);
        }
        fingerprint
    }

    /// Stands for (tenant, key). Two that collide only run one after the other.
    pub fn lane(&self) -> Option<u64> {
        let tenant = xxh3_64_with_seed(self.tenant.as_bytes(), 0);
        Some(xxh3_64_with_seed(self.key.as_ref()?.as_bytes(), tenant))
    }

    pub fn meta(&self, name: &str) -> Option<&str> {
        self.meta
            .iter()
            .find(|(have, _)| have == name)
            .map(|(_, value)| value.as_str())
    }

    pub fn set_meta(&mut self, name: &str, value: String) {
        self.meta.retain(|(have, _)| have != name);
        self.meta.push((name.to_owned(), value));
    }

    /// About how much memory the event takes, for budgets.
    pub fn weight_bytes(&self) -> usize {
        let meta: usize = self
            .meta
            .iter()
            .map(|(name, value)| 48 + name.len() + value.len())
            .sum();
        256 + self.data.len() + meta
    }
}

pub fn new_uid() -> Name {
    uuid::Uuid::new_v4().to_compact_string()
}

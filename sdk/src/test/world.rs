//! Everything outside a plugin that it can see or change, held in memory.

use std::{cell::RefCell, collections::BTreeMap};

use super::Statement;
use crate::{
    Alert, Error, Mail, Outgoing, Result,
    http::{Request, Response},
    redis::Reply,
    sql::Rows,
};

type HttpStandIn = Box<dyn FnMut(&Request) -> Response>;
type SqlStandIn = Box<dyn FnMut(&Statement) -> Result<Rows>>;
type RedisStandIn = Box<dyn FnMut(&[String]) -> Reply>;

thread_local! {
    /// The world of the call that is running. The imports are free functions, as the real ones are,
    /// so it cannot be passed to them.
    static CURRENT: RefCell<World> = RefCell::default();
}

#[derive(Default)]
pub(super) struct World {
    pub settings: BTreeMap<String, String>,
    pub http: Option<HttpStandIn>,
    pub sql: Option<SqlStandIn>,
    pub redis: Option<RedisStandIn>,
    pub now_ms: i64,
    /// How many random numbers have been drawn.
    pub random_draws: u64,
    /// For each name given to `pace`, when its next use is allowed.
    pub next_use_ms: BTreeMap<String, i64>,
    /// The key of the event that is being handled. Empty if it has none.
    pub key: String,
    pub store: Store,
    pub call: CallRecord,
}

impl World {
    /// Makes this the current world while `call` runs.
    pub fn enter<T>(&mut self, call: impl FnOnce() -> T) -> T {
        CURRENT.set(std::mem::take(self));
        let value = call();
        *self = CURRENT.take();
        value
    }

    /// Runs `action` on the world of the call that is running.
    pub fn with_current<T>(action: impl FnOnce(&mut Self) -> T) -> T {
        CURRENT.with_borrow_mut(action)
    }

    /// Scopes a name to the key of the event that is being handled.
    pub fn scoped(&self, name: &str) -> ScopedName {
        ScopedName::new(&self.key, name)
    }
}

/// Identifies a state value, a timer or an alert. Each key has names of its own.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct ScopedName {
    pub key: String,
    pub name: String,
}

impl ScopedName {
    pub fn new(key: &str, name: &str) -> Self {
        Self {
            key: key.to_owned(),
            name: name.to_owned(),
        }
    }
}

#[derive(Clone)]
pub(super) struct PendingTimer {
    pub due_ms: i64,
    pub data: Vec<u8>,
}

/// What lasts from one call to the next.
#[derive(Clone, Default)]
pub(super) struct Store {
    pub state: BTreeMap<ScopedName, Vec<u8>>,
    pub timers: BTreeMap<ScopedName, PendingTimer>,
    pub open_alerts: BTreeMap<ScopedName, Alert>,
}

impl Store {
    /// Removes and returns the earliest timer, if it is due by `until_ms`.
    pub fn take_due_timer(&mut self, until_ms: i64) -> Option<(ScopedName, PendingTimer)> {
        let (id, earliest) = self.timers.iter().min_by_key(|(_, timer)| timer.due_ms)?;
        if earliest.due_ms > until_ms {
            return None;
        }
        let id = id.clone();
        self.timers.remove_entry(&id)
    }
}

/// What one call has done, apart from its changes to the [`Store`].
#[derive(Default)]
pub(super) struct CallRecord {
    pub alerts: Vec<Alert>,
    pub emits: Vec<Outgoing>,
    pub logs: Vec<String>,
    pub mails: Vec<Mail>,
    pub statements: Vec<Statement>,
    pub first_sql_error: Option<Error>,
    /// Why the real host would reject the event, whatever the handler returns.
    pub host_rejection: Option<String>,
}

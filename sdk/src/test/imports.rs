//! The imports of `plugin.wit`, in memory, under the names that the real ones have.

use std::{cell::RefCell, collections::BTreeMap};

use crate::{
    Alert, Mail, Outgoing,
    http::{Request, Response},
    redis::Reply,
    sql::Rows,
    test::Statement,
};

/// A key, and a name within it.
type Slot = (String, String);
/// When it is due, and its data.
type Timer = (i64, Vec<u8>);
type Server = Box<dyn FnMut(&Request) -> Response>;
type Database = Box<dyn FnMut(&Statement) -> crate::Result<Rows>>;
type Redis = Box<dyn FnMut(&[String]) -> Reply>;

#[derive(Default)]
pub(super) struct World {
    pub settings: BTreeMap<String, String>,
    pub server: Option<Server>,
    pub database: Option<Database>,
    pub redis: Option<Redis>,
    pub now_ms: i64,
    random: u64,
    paces: BTreeMap<String, i64>,
    pub key: String,
    pub kept: Kept,
    pub call: Call,
}

/// What outlasts a call that succeeds.
#[derive(Clone, Default)]
pub(super) struct Kept {
    pub state: BTreeMap<Slot, Vec<u8>>,
    pub timers: BTreeMap<Slot, Timer>,
    pub open_alerts: BTreeMap<Slot, Alert>,
}

#[derive(Default)]
pub(super) struct Call {
    pub alerts: Vec<Alert>,
    pub emits: Vec<Outgoing>,
    pub logs: Vec<String>,
    pub mails: Vec<Mail>,
    pub statements: Vec<Statement>,
    /// How the first statement that failed did.
    pub sql_fault: Option<crate::Error>,
    /// Why the host would have rejected the event.
    pub misuse: Option<String>,
}

thread_local!(static WORLD: RefCell<World> = RefCell::default());

impl World {
    /// Makes this the world that the imports see while `call` runs.
    pub(super) fn enter<T>(&mut self, call: impl FnOnce() -> T) -> T {
        WORLD.set(std::mem::take(self));
        let value = call();
        *self = WORLD.take();
        value
    }
}

impl Kept {
    pub(super) fn take_timer(&mut self, until_ms: i64) -> Option<(Slot, Timer)> {
        let (first, _) =
            self.timers.iter().filter(|(_, (due_ms, _))| *due_ms <= until_ms).min_by_key(|(_, (due_ms, _))| due_ms)?;
        self.timers.remove_entry(&first.clone())
    }
}

fn at<T>(name: &str, act: impl FnOnce(&mut World, Slot) -> T) -> T {
    WORLD.with_borrow_mut(|world| act(world, (world.key.clone(), name.to_owned())))
}

pub(crate) mod state {
    use super::*;

    fn state<T>(name: &str, act: impl FnOnce(&mut BTreeMap<Slot, Vec<u8>>, Slot) -> T) -> T {
        at(name, |world, slot| {
            if world.key.is_empty() {
                world.call.misuse = Some("the plugin uses state, and the event has no key".to_owned());
            }
            act(&mut world.kept.state, slot)
        })
    }

    pub fn get(name: &str) -> Option<Vec<u8>> {
        state(name, |state, slot| state.get(&slot).cloned())
    }

    pub fn set(name: &str, value: &[u8]) {
        state(name, |state, slot| state.insert(slot, value.to_vec()));
    }

    pub fn delete(name: &str) {
        state(name, |state, slot| state.remove(&slot));
    }
}

pub(crate) mod timers {
    use super::at;

    pub fn set(name: &str, delay_ms: u64, data: &[u8]) {
        at(name, |world, slot| {
            world.kept.timers.insert(slot, (world.now_ms.saturating_add_unsigned(delay_ms), data.to_vec()))
        });
    }

    pub fn cancel(name: &str) {
        at(name, |world, slot| world.kept.timers.remove(&slot));
    }
}

pub(crate) mod bus {
    use std::time::Duration;

    use super::*;
    use crate::{EventId, wit::andon::plugin::bus};

    pub fn emit(event: &bus::Outgoing) {
        let bus::Outgoing { event_id, key, meta, data, delay_ms } = event.clone();
        let (id, data, delay) =
            (EventId(event_id), String::from_utf8_lossy(&data).into(), Duration::from_millis(delay_ms));
        WORLD.with_borrow_mut(|world| world.call.emits.push(Outgoing { id, key, meta, data, delay }));
    }
}

pub(crate) mod alerts {
    use super::*;
    use crate::{Level, wit::andon::plugin::alerts};

    pub fn raise(alert: &alerts::Alert) {
        let alerts::Alert { name, level, text, to, data } = alert.clone();
        let level = [Level::Notice, Level::Warning, Level::Alarm][level as usize];
        let raised = Alert { name, level, text, to, data: serde_json::from_slice(&data).unwrap_or_default() };
        at(&alert.name, |world, slot| {
            world.kept.open_alerts.extend((level != Level::Notice).then(|| (slot, raised.clone())));
            world.call.alerts.push(raised);
        });
    }

    pub fn carry(_alert_uid: &str, _timer: &str) {}

    pub fn clear(name: &str, _by: Option<&str>) {
        at(name, |world, slot| world.kept.open_alerts.remove(&slot));
    }

    pub fn is_open(name: &str) -> bool {
        at(name, |world, slot| world.kept.open_alerts.contains_key(&slot))
    }
}

pub(crate) mod http {
    use super::*;
    use crate::wit::andon::plugin::http::Error;

    pub fn send(request: &Request) -> Result<Response, Error> {
        let answer = WORLD.with_borrow_mut(|world| world.server.as_mut().map(|server| server(request)));
        answer.ok_or_else(|| Error::Denied("the test has no server: give it one with `Host::http`".to_owned()))
    }
}

pub(crate) mod mail {
    use super::*;
    use crate::wit::andon::plugin::mail::Error;

    pub fn send(mail: &Mail) -> Result<(), Error> {
        WORLD.with_borrow_mut(|world| world.call.mails.push(mail.clone()));
        Ok(())
    }
}

pub(crate) mod sql {
    use super::*;
    use crate::{sql::Value, wit::andon::plugin::sql::Error};

    pub fn run(database: &str, text: &str, params: &[Value]) -> Result<Rows, Error> {
        let statement = Statement { database: database.to_owned(), text: text.to_owned(), params: params.to_vec() };
        WORLD.with_borrow_mut(|world| {
            let missing = || Error::Denied("the test has no database: give it one with `Host::sql`".to_owned());
            let answer = world.database.as_mut().ok_or_else(missing)?(&statement);
            world.call.statements.push(statement);
            answer.map_err(|error| match world.call.sql_fault.get_or_insert(error).clone() {
                crate::Error::Reject(reason) => Error::Refused(reason),
                crate::Error::Retry(reason) => Error::Failed(reason),
                crate::Error::Defer(_) => Error::Failed("deferred".to_owned()),
            })
        })
    }
}

pub(crate) mod redis {
    use super::*;
    use crate::wit::andon::plugin::redis::Error;

    pub fn command(_server: &str, words: &[Vec<u8>]) -> Result<Reply, Error> {
        let words: Vec<_> = words.iter().map(|word| String::from_utf8_lossy(word).into_owned()).collect();
        let reply = WORLD.with_borrow_mut(|world| world.redis.as_mut().map(|server| server(&words)));
        reply.ok_or_else(|| Error::Denied("the test has no Redis: give it one with `Host::redis`".to_owned()))
    }
}

pub(crate) mod host {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::WORLD;

    pub fn log(_level: crate::LogLevel, message: &str) {
        WORLD.with_borrow_mut(|world| world.call.logs.push(message.to_owned()));
    }

    pub fn setting(name: &str) -> Option<String> {
        WORLD.with_borrow(|world| world.settings.get(name).cloned())
    }

    pub fn now_ms() -> i64 {
        WORLD.with_borrow(|world| world.now_ms)
    }

    pub fn pace(name: &str, interval_ms: u32) -> u32 {
        WORLD.with_borrow_mut(|world| {
            let next_ms = world.paces.entry(name.to_owned()).or_default();
            let wait_ms = (*next_ms - world.now_ms).max(0);
            if wait_ms == 0 {
                *next_ms = world.now_ms + i64::from(interval_ms);
            }
            wait_ms as u32
        })
    }

    /// The same numbers in every run.
    pub fn random() -> u64 {
        WORLD.with_borrow_mut(|world| {
            world.random += 1;
            BuildHasherDefault::<DefaultHasher>::new().hash_one(world.random)
        })
    }
}

//! The imports of `plugin.wit`, implemented on the test's [`World`].
//!
//! Each module and function has the name and signature of its generated binding, so the rest of the
//! SDK compiles unchanged against either.

use super::world::World;

pub(crate) mod state {
    use super::World;
    use crate::test::world::ScopedName;

    pub fn get(name: &str) -> Option<Vec<u8>> {
        World::with_current(|world| {
            let id = require_key(world, name);
            world.store.state.get(&id).cloned()
        })
    }

    pub fn set(name: &str, value: &[u8]) {
        World::with_current(|world| {
            let id = require_key(world, name);
            world.store.state.insert(id, value.to_vec());
        });
    }

    pub fn delete(name: &str) {
        World::with_current(|world| {
            let id = require_key(world, name);
            world.store.state.remove(&id);
        });
    }

    /// Scopes a name to the event's key. If the event has none, marks the call as rejected.
    fn require_key(world: &mut World, name: &str) -> ScopedName {
        if world.key.is_empty() {
            let reason = "the plugin uses state, and the event has no key";
            world.call.host_rejection = Some(reason.to_owned());
        }
        world.scoped(name)
    }
}

pub(crate) mod timers {
    use super::World;
    use crate::test::world::PendingTimer;

    pub fn set(name: &str, delay_ms: u64, data: &[u8]) {
        World::with_current(|world| {
            let timer = PendingTimer {
                due_ms: world.now_ms.saturating_add_unsigned(delay_ms),
                data: data.to_vec(),
            };
            world.store.timers.insert(world.scoped(name), timer);
        });
    }

    pub fn cancel(name: &str) {
        World::with_current(|world| world.store.timers.remove(&world.scoped(name)));
    }
}

pub(crate) mod bus {
    use std::time::Duration;

    use super::World;
    use crate::{EventId, Outgoing, wit::andon::plugin::bus};

    pub fn emit(event: &bus::Outgoing) {
        let emitted = Outgoing {
            id: EventId(event.event_id),
            key: event.key.clone(),
            meta: event.meta.clone(),
            data: String::from_utf8_lossy(&event.data).into_owned(),
            delay: Duration::from_millis(event.delay_ms),
        };
        World::with_current(|world| world.call.emits.push(emitted));
    }
}

pub(crate) mod alerts {
    use super::World;
    use crate::{Alert, Level, wit::andon::plugin::alerts};

    pub fn raise(alert: &alerts::Alert) {
        let level = match alert.level {
            alerts::Level::Notice => Level::Notice,
            alerts::Level::Warning => Level::Warning,
            alerts::Level::Alarm => Level::Alarm,
        };
        let raised = Alert {
            name: alert.name.clone(),
            level,
            text: alert.text.clone(),
            to: alert.to.clone(),
            data: serde_json::from_slice(&alert.data).unwrap_or_default(),
        };
        World::with_current(|world| {
            if level != Level::Notice {
                let id = world.scoped(&alert.name);
                world.store.open_alerts.insert(id, raised.clone());
            }
            world.call.alerts.push(raised);
        });
    }

    /// Does nothing, since the test kit keeps no delivery status.
    pub fn carry(_alert_uid: &str, _timer: &str) {}

    pub fn clear(name: &str, _by: Option<&str>) {
        World::with_current(|world| world.store.open_alerts.remove(&world.scoped(name)));
    }

    pub fn is_open(name: &str) -> bool {
        World::with_current(|world| world.store.open_alerts.contains_key(&world.scoped(name)))
    }
}

pub(crate) mod http {
    use super::World;
    use crate::wit::andon::plugin::http::{Error, Request, Response};

    const NO_STAND_IN: &str = "the test has no server: give it one with `Host::http`";

    pub fn send(request: &Request) -> Result<Response, Error> {
        World::with_current(|world| match &mut world.http {
            Some(server) => Ok(server(request)),
            None => Err(Error::Denied(NO_STAND_IN.to_owned())),
        })
    }
}

pub(crate) mod mail {
    use super::World;
    use crate::{Mail, wit::andon::plugin::mail::Error};

    pub fn send(mail: &Mail) -> Result<(), Error> {
        World::with_current(|world| world.call.mails.push(mail.clone()));
        Ok(())
    }
}

pub(crate) mod sql {
    use super::World;
    use crate::{
        test::Statement,
        wit::andon::plugin::sql::{Error, Rows, Value},
    };

    const NO_STAND_IN: &str = "the test has no database: give it one with `Host::sql`";

    pub fn run(database: &str, text: &str, params: &[Value]) -> Result<Rows, Error> {
        let statement = Statement {
            database: database.to_owned(),
            text: text.to_owned(),
            params: params.to_vec(),
        };
        World::with_current(|world| {
            let Some(stand_in) = &mut world.sql else {
                return Err(Error::Denied(NO_STAND_IN.to_owned()));
            };
            let result = stand_in(&statement);
            world.call.statements.push(statement);
            let error = match result {
                Ok(rows) => return Ok(rows),
                Err(error) => error,
            };
            // The first failure ends the transaction, so any later one reports the same error.
            let first_error = world.call.first_sql_error.get_or_insert(error);
            match first_error.clone() {
                crate::Error::Reject(reason) => Err(Error::Refused(reason)),
                crate::Error::Retry(reason) => Err(Error::Failed(reason)),
                crate::Error::Defer(_) => Err(Error::Failed("deferred".to_owned())),
            }
        })
    }
}

pub(crate) mod redis {
    use super::World;
    use crate::wit::andon::plugin::redis::{Error, Reply};

    const NO_STAND_IN: &str = "the test has no Redis: give it one with `Host::redis`";

    pub fn command(_server: &str, words: &[Vec<u8>]) -> Result<Reply, Error> {
        let words: Vec<_> = words
            .iter()
            .map(|word| String::from_utf8_lossy(word).into_owned())
            .collect();
        World::with_current(|world| match &mut world.redis {
            Some(server) => Ok(server(&words)),
            None => Err(Error::Denied(NO_STAND_IN.to_owned())),
        })
    }
}

pub(crate) mod host {
    use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

    use super::World;

    pub fn log(_level: crate::LogLevel, message: &str) {
        World::with_current(|world| world.call.logs.push(message.to_owned()));
    }

    pub fn setting(name: &str) -> Option<String> {
        World::with_current(|world| world.settings.get(name).cloned())
    }

    pub fn now_ms() -> i64 {
        World::with_current(|world| world.now_ms)
    }

    pub fn pace(name: &str, interval_ms: u32) -> u32 {
        World::with_current(|world| {
            let next_use_ms = world.next_use_ms.entry(name.to_owned()).or_default();
            let wait_ms = (*next_use_ms - world.now_ms).max(0);
            if wait_ms == 0 {
                *next_use_ms = world.now_ms + i64::from(interval_ms);
            }
            wait_ms as u32
        })
    }

    /// Hashes a counter, so that a test gets the same numbers every time that it runs.
    pub fn random() -> u64 {
        World::with_current(|world| {
            world.random_draws += 1;
            BuildHasherDefault::<DefaultHasher>::new().hash_one(world.random_draws)
        })
    }
}

//! A simulated host, which delivers events, timers and rechecks to a plugin.

use std::time::Duration;

use serde::Serialize;
use serde_json::{Value, json};

use super::{
    Run, Statement,
    world::{PendingTimer, World},
};
use crate::{
    Error, EventId, Plugin, Result,
    context::millis,
    http::{Request, Response},
    redis::Reply,
    sql::Rows,
    wit::andon::plugin::types::Event,
};

/// Runs a plugin, with state and a clock that last from one event to the next.
pub struct Host {
    plugin: Plugin,
    world: World,
    calls: u64,
}

impl Host {
    /// Creates a host with no state and no settings, whose clock stands at the Unix epoch.
    pub fn new(plugin: Plugin) -> Self {
        Self {
            plugin,
            world: World::default(),
            calls: 0,
        }
    }

    /// Gives the plugin a setting.
    pub fn setting(mut self, name: &str, value: impl Serialize) -> Self {
        let text = match json!(value) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        self.world.settings.insert(name.to_owned(), text);
        self
    }

    /// Sets the stand-in for every HTTP server. Without one, requests are denied.
    pub fn http(mut self, server: impl FnMut(&Request) -> Response + 'static) -> Self {
        self.world.http = Some(Box::new(server));
        self
    }

    /// Sets the stand-in for every database. It can fail a statement by returning
    /// [`retry`](crate::retry) or [`reject`](crate::reject).
    pub fn sql(mut self, database: impl FnMut(&Statement) -> Result<Rows> + 'static) -> Self {
        self.world.sql = Some(Box::new(database));
        self
    }

    /// Sets the stand-in for every Redis server. It gets each command's name and arguments.
    pub fn redis(mut self, server: impl FnMut(&[String]) -> Reply + 'static) -> Self {
        self.world.redis = Some(Box::new(server));
        self
    }

    /// Delivers an event. An empty `key` means that the event has none.
    pub fn send(&mut self, id: EventId, key: &str, data: impl Serialize) -> Run {
        let data = serde_json::to_vec(&data).expect("the data is JSON");
        self.call(id, key, Vec::new(), data)
    }

    /// Moves the clock forward, and runs the timers that fall due, in order. A timer whose handler
    /// defers falls due again after that delay.
    pub fn advance(&mut self, time: Duration) -> Vec<Run> {
        let until_ms = self.world.now_ms.saturating_add_unsigned(millis(time));
        let mut runs = Vec::new();
        while let Some((id, timer)) = self.world.store.take_due_timer(until_ms) {
            self.world.now_ms = timer.due_ms;
            let meta = vec![("timer".to_owned(), id.name.clone())];
            let run = self.call(EventId::TIMER, &id.key, meta, timer.data.clone());
            if let Err(Error::Defer(delay)) = run.result {
                // With no delay the clock would stand still, and this loop might never end.
                let delay_ms = millis(delay).max(1);
                let due_ms = timer.due_ms.saturating_add_unsigned(delay_ms);
                self.world
                    .store
                    .timers
                    .insert(id, PendingTimer { due_ms, ..timer });
            }
            runs.push(run);
        }
        self.world.now_ms = until_ms;
        runs
    }

    /// Delivers a recheck for each open alert, as the real host does on the recheck event.
    pub fn recheck(&mut self) -> Vec<Run> {
        let mut runs = Vec::new();
        for (id, alert) in self.world.store.open_alerts.clone() {
            let report = json!({
                "uid": alert.name,
                "plugin": "test",
                "tenant": "",
                "key": non_empty(&id.key),
                "name": alert.name,
                "level": alert.level,
                "text": alert.text,
                "to": alert.to,
                "data": alert.data,
                "raised_at": "1970-01-01T00:00:00.000Z",
            });
            let meta = vec![("alert".to_owned(), alert.name)];
            let data = report.to_string().into_bytes();
            runs.push(self.call(EventId::RECHECK, &id.key, meta, data));
        }
        runs
    }

    /// Calls the plugin, and rolls back the call's effects if it fails.
    fn call(&mut self, id: EventId, key: &str, meta: Vec<(String, String)>, data: Vec<u8>) -> Run {
        self.calls += 1;
        let event = Event {
            event_id: id.0,
            uid: format!("test-{}", self.calls),
            tenant: String::new(),
            key: non_empty(key),
            time_ms: self.world.now_ms,
            attempt: 1,
            meta,
            data,
        };
        let store_before = self.world.store.clone();
        self.world.key = key.to_owned();
        let mut result = self.world.enter(|| self.plugin.dispatch(event));
        let mut call = std::mem::take(&mut self.world.call);

        if let Some(reason) = call.host_rejection.take() {
            result = Err(Error::Reject(reason));
        }
        // A failed statement fails the call, even if the handler ignored the error.
        if let Some(error) = call.first_sql_error.take() {
            result = result.and(Err(error));
        }
        if result.is_err() {
            self.world.store = store_before;
            call.alerts.clear();
            call.emits.clear();
            call.statements.clear();
        }
        Run {
            result,
            key: key.to_owned(),
            store: self.world.store.clone(),
            call,
        }
    }
}

fn non_empty(key: &str) -> Option<String> {
    (!key.is_empty()).then(|| key.to_owned())
}

//! Runs handlers in a plain `cargo test`, with no host and no WebAssembly.
//!
//! As in the host, a call that fails leaves no state, timers, emits or alerts behind. Limits are not enforced.

pub(crate) mod imports;

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};
use serde_json::Value;

use self::imports::{Call, Kept, World};
use crate::{
    Alert, Context, Error, EventId, Mail, Outgoing, Plugin, Result,
    context::millis,
    data::decode,
    http::{Request, Response},
    redis::Reply,
    sql::{self, Rows},
    wit::andon::plugin::types::Event,
};

/// Calls one handler once, on a key that has no state yet.
pub fn deliver<T: DeserializeOwned>(
    handler: impl Fn(T, &mut Context) -> Result + 'static,
    key: &str,
    data: impl Serialize,
) -> Run {
    const ANY: EventId = EventId::new(1, 1);
    Host::new(Plugin::new("test").on(ANY, handler)).send(ANY, key, data)
}

/// A plugin, with state and a clock that last from one event to the next.
pub struct Host {
    plugin: Plugin,
    world: World,
    sent: u64,
}

impl Host {
    pub fn new(plugin: Plugin) -> Self {
        Self { plugin, world: World::default(), sent: 0 }
    }

    pub fn setting(mut self, name: &str, value: impl Serialize) -> Self {
        let text = match serde_json::json!(value) {
            Value::String(text) => text,
            other => other.to_string(),
        };
        self.world.settings.insert(name.to_owned(), text);
        self
    }

    /// Stands in for every server. Without it, requests are denied.
    pub fn http(mut self, server: impl FnMut(&Request) -> Response + 'static) -> Self {
        self.world.server = Some(Box::new(server));
        self
    }

    /// Stands in for every database. It can fail a statement with [`retry`](crate::retry) or [`reject`](crate::reject).
    pub fn sql(mut self, database: impl FnMut(&Statement) -> Result<Rows> + 'static) -> Self {
        self.world.database = Some(Box::new(database));
        self
    }

    /// Stands in for every Redis server, and gets each command's words.
    pub fn redis(mut self, server: impl FnMut(&[String]) -> Reply + 'static) -> Self {
        self.world.redis = Some(Box::new(server));
        self
    }

    /// An empty `key` means none.
    pub fn send(&mut self, id: EventId, key: &str, data: impl Serialize) -> Run {
        self.call(id, key.to_owned(), Vec::new(), serde_json::to_vec(&data).expect("the data is JSON"))
    }

    /// Moves the clock on, and runs the timers that fall due, in order. One that is deferred falls due again.
    pub fn advance(&mut self, time: Duration) -> Vec<Run> {
        let (until_ms, mut runs) = (self.world.now_ms.saturating_add_unsigned(millis(time)), Vec::new());
        while let Some(((key, name), (due_ms, data))) = self.world.kept.take_timer(until_ms) {
            self.world.now_ms = due_ms;
            let run = self.call(EventId::TIMER, key.clone(), vec![("timer".to_owned(), name.clone())], data.clone());
            if let Err(Error::Defer(delay)) = run.result {
                self.world
                    .kept
                    .timers
                    .insert((key, name), (due_ms.saturating_add_unsigned(millis(delay).max(1)), data));
            }
            runs.push(run);
        }
        self.world.now_ms = until_ms;
        runs
    }

    /// Rechecks each open alert, as the recheck event does.
    pub fn recheck(&mut self) -> Vec<Run> {
        let recheck = |((key, _), Alert { name, level, text, to, data })| {
            let report = serde_json::json!({
                "uid": name, "plugin": "test", "tenant": "", "key": Some(&key).filter(|key: &&String| !key.is_empty()),
                "name": name, "level": level, "text": text, "to": to, "data": data, "raised_at": "1970-01-01T00:00:00.000Z",
            });
            (key, vec![("alert".to_owned(), name)], report.to_string().into_bytes())
        };
        let open = self.world.kept.open_alerts.clone().into_iter().map(recheck);
        open.map(|(key, meta, data)| self.call(EventId::RECHECK, key, meta, data)).collect()
    }

    fn call(&mut self, id: EventId, key: String, meta: Vec<(String, String)>, data: Vec<u8>) -> Run {
        self.sent += 1;
        let event = Event {
            event_id: id.0,
            uid: format!("test-{}", self.sent),
            tenant: String::new(),
            key: Some(key.clone()).filter(|key| !key.is_empty()),
            time_ms: self.world.now_ms,
            attempt: 1,
            meta,
            data,
        };
        let before = self.world.kept.clone();
        self.world.key.clone_from(&key);
        let result = self.world.enter(|| self.plugin.dispatch(event));

        let mut call = std::mem::take(&mut self.world.call);
        let result = call.misuse.take().map_or(result, |reason| Err(Error::Reject(reason)));
        let result = result.and(call.sql_fault.take().map_or(Ok(()), Err));
        if result.is_err() {
            call.statements.clear();
            (self.world.kept, call.alerts, call.emits) = (before, Vec::new(), Vec::new());
        }
        Run { result, key, kept: self.world.kept.clone(), call }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub database: String,
    pub text: String,
    pub params: Vec<sql::Value>,
}

/// What one call did, and how it left its key.
pub struct Run {
    result: Result,
    key: String,
    kept: Kept,
    call: Call,
}

impl Run {
    pub fn result(&self) -> &Result {
        &self.result
    }

    /// # Panics
    /// If the call failed.
    #[track_caller]
    pub fn done(self) -> Self {
        assert_eq!(self.result, Ok(()), "the call failed");
        self
    }

    /// Why the event was rejected, if it was.
    pub fn rejection(&self) -> Option<&str> {
        if let Err(Error::Reject(reason)) = &self.result { Some(reason) } else { None }
    }

    /// # Panics
    /// If the value is not a `T`.
    #[track_caller]
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let json = self.kept.state.get(&(self.key.clone(), name.to_owned()))?;
        Some(decode(json).expect("the state has another type"))
    }

    /// Those that this call raised.
    pub fn alerts(&self) -> &[Alert] {
        &self.call.alerts
    }

    pub fn is_open(&self, alert: &str) -> bool {
        self.kept.open_alerts.contains_key(&(self.key.clone(), alert.to_owned()))
    }

    pub fn emits(&self) -> &[Outgoing] {
        &self.call.emits
    }

    pub fn logs(&self) -> &[String] {
        &self.call.logs
    }

    /// Those that were committed.
    pub fn statements(&self) -> &[Statement] {
        &self.call.statements
    }

    pub fn mails(&self) -> &[Mail] {
        &self.call.mails
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::prelude::*;

    #[derive(Deserialize)]
    struct Order {
        lines: Vec<Line>,
    }

    #[derive(Deserialize)]
    struct Line {
        count: u32,
    }

    fn on_order(order: Order, cx: &mut Context) -> Result {
        cx.update("pieces", |pieces: &mut u32| *pieces += order.lines.iter().map(|line| line.count).sum::<u32>())?;
        cx.emit(EventId::new(2, 1), &())?;
        cx.alarm("big", "a big order");
        cx.http(Request::get("https://erp.example/stock"))?.success().map(drop)
    }

    #[test]
    fn data_that_does_not_fit_is_rejected_with_its_path() {
        let run = deliver(on_order, "o-1", json!({ "lines": [{ "count": 1 }, { "count": "two" }] }));
        assert!(run.rejection().unwrap().starts_with("the data does not fit: lines[1].count: invalid type"));
    }

    #[test]
    fn a_failed_call_leaves_nothing_behind() {
        let mut statuses = [200, 503].into_iter();
        let server = move |_: &Request| Response { status: statuses.next().unwrap(), headers: vec![], body: vec![] };
        let mut host = Host::new(Plugin::new("1").on(Module(1), on_order)).http(server);
        let order = json!({ "lines": [{ "count": 3 }] });

        assert_eq!(host.send(EventId::new(1, 1), "o-1", &order).done().emits().len(), 1);
        let failed = host.send(EventId::new(1, 1), "o-1", &order);
        assert_eq!(failed.result(), &retry("the server answered 503"));
        assert_eq!((failed.state("pieces"), failed.emits(), failed.alerts()), (Some(3), &[][..], &[][..]));
    }

    #[test]
    fn a_statement_that_fails_fails_the_call_even_if_the_handler_goes_on() {
        let careless = |(): (), cx: &mut Context| {
            let _ = cx.sql("shop").execute("INSERT INTO t VALUES (?)", (1,));
            Ok(())
        };
        let mut host = Host::new(Plugin::new("1").on(Module(1), careless)).sql(|_| reject("a duplicate"));
        let run = host.send(EventId::new(1, 1), "k", ());
        assert_eq!((run.rejection(), run.statements()), (Some("a duplicate"), &[][..]));
    }

    #[test]
    fn state_without_a_key_rejects_the_event() {
        assert!(deliver(on_order, "", json!({ "lines": [] })).rejection().unwrap().contains("no key"));
    }

    #[test]
    fn an_events_own_handler_wins_over_its_modules() {
        let named = |name: &'static str| move |(): (), cx: &mut Context| cx.set("by", &name);
        let mut host = Host::new(Plugin::new("1").on(Module(1), named("module")).on(EventId::new(1, 2), named("own")));
        assert_eq!(host.send(EventId::new(1, 2), "k", ()).state("by"), Some(json!("own")));
        assert_eq!(host.send(EventId::new(1, 3), "k", ()).state("by"), Some(json!("module")));
    }

    #[test]
    #[should_panic(expected = "1:2 has two handlers")]
    fn a_second_handler_for_one_event_is_refused() {
        Plugin::new("1").on(EventId::new(1, 2), on_order).on([EventId::new(1, 1), EventId::new(1, 2)], on_order);
    }

    #[test]
    fn a_setting_is_read_as_the_type_asked_for() {
        let read = |(): (), cx: &mut Context| {
            let read = (cx.setting::<String>("pin")?, cx.setting::<u32>("pin")?, cx.setting::<Vec<u8>>("list")?);
            cx.set("read", &read)
        };
        let mut host = Host::new(Plugin::new("1").on(Module(1), read)).setting("pin", "42").setting("list", [1, 2]);
        assert_eq!(host.send(EventId::new(1, 1), "k", ()).state("read"), Some(json!(["42", 42, [1, 2]])));
    }

    #[test]
    fn a_setting_that_does_not_fit_is_named_and_not_quoted() {
        #[derive(serde::Deserialize)]
        #[serde(try_from = "String")]
        struct Picky;

        impl TryFrom<String> for Picky {
            type Error = String;

            fn try_from(text: String) -> std::result::Result<Self, String> {
                Err(format!("{text} will not do"))
            }
        }

        fn error<T: serde::de::DeserializeOwned + 'static>(value: Value) -> String {
            let read = |(): (), cx: &mut Context| cx.set("error", &format!("{:?}", cx.setting::<T>("key").map(drop)));
            let mut host = Host::new(Plugin::new("1").on(Module(1), read)).setting("key", value);
            host.send(EventId::new(1, 1), "k", ()).state("error").unwrap()
        }

        for (error, cause) in [
            (error::<u32>(json!("s3cr3t\", expected s3cr3t")), "invalid type: string, expected u32"),
            (error::<u8>(json!(31337)), "invalid value: integer, expected u8"),
            (error::<Vec<u8>>(json!([1, "s3cr3t"])), "[1]: invalid type: string, expected u8"),
            (error::<crate::Level>(json!("s3cr3t")), "unknown variant, expected one of"),
            (error::<Picky>(json!("s3cr3t")), "its type does not accept the value"),
        ] {
            assert!(error.contains(&format!("does not fit: {cause}")), "{error}");
            assert!(!error.contains("s3cr3t") && !error.contains("31337"), "{error}");
        }
    }
}

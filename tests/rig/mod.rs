//! Drives the real binary, store and broker from outside. It shares no code with the host.
//!
//! `scripts/test` builds and installs what it needs. Anything that goes wrong here is a panic.

mod amqp;
mod desk;
mod forwarder;
mod host;
mod mail;
mod pooler;
mod proxy;
mod rabbit;
mod server;
mod service;
mod sql;
mod stand_in;
pub mod wasm;
mod web;

use std::{
    env,
    net::TcpListener,
    path::PathBuf,
    sync::atomic::{AtomicU32, Ordering::Relaxed},
    time::{Duration, Instant, SystemTime},
};

pub use amqp::{Amqp, Message};
pub use desk::Desk;
pub use forwarder::Forwarder;
pub use host::{Answer, Output, Rig, Setup};
pub use mail::Mailpit;
pub use pooler::PgBouncer;
pub use proxy::Proxy;
pub use rabbit::Rabbit;
pub use rustix::process::Signal;
pub use serde_json::{Value, json};
pub use server::Server;
pub use service::Service;
pub use sql::{Db, PASSWORD, Redis, SqlServer};
pub use stand_in::{Request, StandIn};
pub use web::Web;

/// Far longer than anything should take on a busy machine.
pub const DEADLINE: Duration = Duration::from_secs(60);

/// A path that `scripts/test` provides.
pub fn provided(variable: &str) -> PathBuf {
    env::var_os(variable)
        .unwrap_or_else(|| panic!("{variable} is not set: run the tests with scripts/test"))
        .into()
}

/// `scripts/test` runs the same promises again with `ANDON_TEST_STORE=postgres`.
pub fn on_postgres() -> bool {
    env::var("ANDON_TEST_STORE").is_ok_and(|store| store == "postgres")
}

pub fn repository() -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("..")
}

pub fn read_source(path: &str) -> String {
    std::fs::read_to_string(repository().join(path)).unwrap()
}

/// Below the range that the system hands out, so that it is still free after a restart.
pub fn free_port() -> u16 {
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let ports = std::iter::repeat_with(|| {
        20_000 + ((std::process::id() * 701 + NEXT.fetch_add(1, Relaxed)) % 12_000) as u16
    });
    ports
        .take(12_000)
        .find(|port| TcpListener::bind(("127.0.0.1", *port)).is_ok())
        .expect("a free port")
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let began = Instant::now();
    while !holds().await {
        assert!(began.elapsed() < DEADLINE, "timed out waiting until {what}");
        tokio::time::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(100)),
        )
        .await;
    }
}

pub fn now_ms() -> i64 {
    SystemTime::UNIX_EPOCH
        .elapsed()
        .expect("the clock is set")
        .as_millis() as i64
}

/// Event 1:1 with a new uid. `n` is what the guests note and keep in order.
pub fn event(key: &str, n: u64) -> Value {
    json!({ "event_id": "1:1", "uid": uuid::Uuid::new_v4().to_string(), "key": key, "data": { "n": n } })
}

/// The same, with a script for the puppet.
pub fn scripted(key: &str, n: u64, script: Value) -> Value {
    event(key, n).with("data", json!({ "n": n, "do": script }))
}

/// Shorthand for JSON in tests.
pub trait Json {
    fn with(self, field: &str, value: impl Into<Value>) -> Value;
    fn text(&self) -> &str;
    fn number(&self) -> u64;
    fn list(&self) -> &[Value];
}

impl Json for Value {
    fn with(mut self, field: &str, value: impl Into<Value>) -> Value {
        self[field] = value.into();
        self
    }

    #[track_caller]
    fn text(&self) -> &str {
        self.as_str()
            .unwrap_or_else(|| panic!("{self} is not a string"))
    }

    #[track_caller]
    fn number(&self) -> u64 {
        self.as_u64()
            .unwrap_or_else(|| panic!("{self} is not a count"))
    }

    #[track_caller]
    fn list(&self) -> &[Value] {
        self.as_array()
            .unwrap_or_else(|| panic!("{self} is not a list"))
    }
}

#[track_caller]
pub fn assert_has(text: &str, part: &str) {
    assert!(text.contains(part), "expected {part:?} in:\n{text}");
}

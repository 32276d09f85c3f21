//! What a handler sends: events and alerts.

use std::{fmt::Display, time::Duration};

use serde::Serialize;
use serde_json::Value;

use crate::{
    EventId, Level, Result,
    context::millis,
    wit::andon::plugin::{alerts, bus},
};

/// An event to emit, in the tenant of the one being handled.
#[derive(Clone, Debug, PartialEq)]
pub struct Outgoing {
    pub id: EventId,
    pub key: Option<String>,
    pub meta: Vec<(String, String)>,
    /// JSON text.
    pub data: String,
    pub delay: Duration,
}

impl Outgoing {
    pub fn new(id: EventId, data: &impl Serialize) -> Result<Self> {
        Ok(Self { id, key: None, meta: Vec::new(), data: serde_json::to_string(data)?, delay: Duration::ZERO })
    }

    pub fn key(self, key: impl Into<String>) -> Self {
        Self { key: Some(key.into()), ..self }
    }

    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.push((name.into(), value.into()));
        self
    }

    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

impl From<Outgoing> for bus::Outgoing {
    fn from(Outgoing { id, key, meta, data, delay }: Outgoing) -> Self {
        Self { event_id: id.0, key, meta, data: data.into(), delay_ms: millis(delay) }
    }
}

/// A message for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub name: String,
    pub level: Level,
    pub text: String,
    /// People or groups. Empty means whoever is told by default.
    pub to: Vec<String>,
    pub data: Value,
}

impl Alert {
    pub fn new(level: Level, name: &str, text: impl Display) -> Self {
        Self { name: name.to_owned(), level, text: text.to_string(), to: Vec::new(), data: Value::Null }
    }

    pub fn to(mut self, who: impl Into<String>) -> Self {
        self.to.push(who.into());
        self
    }

    pub fn data(self, data: Value) -> Self {
        Self { data, ..self }
    }
}

impl From<Alert> for alerts::Alert {
    fn from(Alert { name, level, text, to, data }: Alert) -> Self {
        Self { name, level, text, to, data: data.to_string().into() }
    }
}

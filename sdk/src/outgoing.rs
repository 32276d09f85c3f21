//! The events that a handler emits.

use std::time::Duration;

use serde::Serialize;

use crate::{EventId, Result, context::millis, wit::andon::plugin::bus};

/// An event to pass to [`Context::send`](crate::Context::send). It gets the tenant of the event
/// that is being handled.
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
    /// Creates an event with no key, no meta and no delay.
    pub fn new(id: EventId, data: &impl Serialize) -> Result<Self> {
        Ok(Self {
            id,
            key: None,
            meta: Vec::new(),
            data: serde_json::to_string(data)?,
            delay: Duration::ZERO,
        })
    }

    /// Sets the event's key.
    pub fn key(self, key: impl Into<String>) -> Self {
        Self {
            key: Some(key.into()),
            ..self
        }
    }

    /// Adds a field to the event's envelope.
    pub fn meta(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.meta.push((name.into(), value.into()));
        self
    }

    /// Delays the event's delivery.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }
}

impl From<Outgoing> for bus::Outgoing {
    fn from(
        Outgoing {
            id,
            key,
            meta,
            data,
            delay,
        }: Outgoing,
    ) -> Self {
        Self {
            event_id: id.0,
            key,
            meta,
            data: data.into(),
            delay_ms: millis(delay),
        }
    }
}

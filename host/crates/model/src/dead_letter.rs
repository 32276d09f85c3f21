//! Why a call failed, and the events that have been given up.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Body, Event, Name, Seq, Version};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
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
    pub fn names(&self) -> [&str; 4] {
        let plugin = self.plugin.as_deref().unwrap_or_default();
        let Some(event) = self.event() else {
            return [plugin, "", "", ""];
        };
        let key = event.key.as_deref().unwrap_or_default();
        [plugin, &event.tenant, key, &event.uid]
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

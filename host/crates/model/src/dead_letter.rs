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

/// The names that a dead letter is found by. Each is empty if the letter has no such name.
#[derive(Clone, Copy)]
pub struct DeadLetterNames<'a> {
    pub plugin: &'a str,
    pub tenant: &'a str,
    pub key: &'a str,
    pub uid: &'a str,
}

impl DeadLetter {
    pub fn names(&self) -> DeadLetterNames<'_> {
        let event = self.event();
        DeadLetterNames {
            plugin: self.plugin.as_deref().unwrap_or_default(),
            tenant: event.map_or("", |event| &event.tenant),
            key: event
                .and_then(|event| event.key.as_deref())
                .unwrap_or_default(),
            uid: event.map_or("", |event| &event.uid),
        }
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

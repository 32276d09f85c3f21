//! What happened to each event, for `andon trace`.
//!
//! Stored by position: add variants last, and migrate for anything else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::event::{Destination, Event, EventId, Fingerprint, Name};
use crate::{Cause, DeadLetter, Seq, Version};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record {
    /// Once committed, a later event with this fingerprint is a duplicate.
    pub fingerprint: Fingerprint,
    pub event_id: EventId,
    pub tenant: Name,
    pub at_ms: i64,
    pub step: Step,
}

impl Record {
    pub fn new(event: &Event, at_ms: i64, step: Step) -> Self {
        Self {
            fingerprint: event.fingerprint(),
            event_id: event.id,
            tenant: event.tenant.clone(),
            at_ms,
            step,
        }
    }

    /// For an event that only passes through to a queue or an exchange. Should it come back to this
    /// service, it must not take the event for a duplicate.
    pub fn passing(self, through: Option<&Destination>) -> Self {
        let is_passing_through =
            through.is_some_and(|destination| *destination != Destination::Broadcast);
        self.exempt_from_dedup_if(is_passing_through)
    }

    /// A step in the life of a dead letter. `None` if that holds no event.
    pub fn of_letter(letter: &DeadLetter, at_ms: i64, step: Step) -> Option<Self> {
        Some(Self::new(letter.event()?, at_ms, step).exempt_from_dedup_if(letter.was_outbound()))
    }

    /// Inverts the part of the fingerprint that dedup alone compares, so that the record makes no
    /// later event a duplicate but is still found by its uid.
    fn exempt_from_dedup_if(mut self, is_passing_through: bool) -> Self {
        if is_passing_through {
            self.fingerprint.rest = !self.fingerprint.rest;
        }
        self
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Step {
    Received {
        event: Arc<Event>,
        source: Source,
    },
    Delayed {
        until_ms: i64,
    },
    /// No plugin subscribes, and its module does not keep such events.
    Dropped,
    Queued {
        destination: Destination,
    },
    Relayed {
        destination: Destination,
    },
    Done {
        plugin: Name,
        version: Option<Version>,
        attempt: u32,
        emitted: Vec<(EventId, Name)>,
    },
    /// A timer that was cancelled or replaced after it fell due, or an event that was kept for a
    /// plugin in vain.
    Cancelled {
        plugin: Name,
    },
    Failed {
        plugin: Name,
        version: Option<Version>,
        attempt: u32,
        cause: Cause,
        reason: String,
        retry_ms: i64,
    },
    Dead {
        plugin: Option<Name>,
        version: Option<Version>,
        attempt: u32,
        cause: Cause,
        reason: String,
        id: Seq,
    },
    Replayed {
        id: Seq,
        by: String,
        why: String,
        corrected_as: Option<Name>,
    },
    Discarded {
        id: Seq,
        by: String,
        why: String,
    },
    SwitchedOff,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Source {
    Http,
    Broker,
    /// An emit, a timer or a delayed event that fell due.
    Schedule,
    Emit,
    Replay,
    /// The host, or one of its schedules.
    Host,
    /// A producer's table.
    Outbox,
}

impl From<&DeadLetter> for Step {
    fn from(letter: &DeadLetter) -> Self {
        Self::Dead {
            plugin: letter.plugin.clone(),
            version: letter.version,
            attempt: letter.attempts_ms.len() as u32,
            cause: letter.failure.cause,
            reason: letter.failure.reason.clone(),
            id: letter.id,
        }
    }
}

//! How a call has ended, and what it has asked for.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{Alert, Carried, Event, Failure, StateKey};

/// What one call has come to.
#[derive(Debug)]
pub enum Verdict {
    Done(Effects),
    /// Nothing was called: the event is a timer that was cancelled or replaced, or is about an
    /// alert that is no longer open.
    Cancelled,
    /// It may pass later.
    Retry(Failure),
    Defer {
        delay_ms: u64,
    },
    /// It will never pass.
    Reject(Failure),
}

/// What becomes of a job, once the retry policy and the breaker have been applied to its verdict.
#[derive(Debug)]
pub enum Disposition {
    Done(Effects),
    Cancelled,
    /// Until the job's `due_ms`.
    Waiting(Failure),
    Dead(Failure),
}

impl Disposition {
    pub fn failure(&self) -> Option<&Failure> {
        match self {
            Self::Done(_) | Self::Cancelled => None,
            Self::Waiting(failure) | Self::Dead(failure) => Some(failure),
        }
    }

    /// About how much memory it holds until it is committed, for budgets.
    pub fn weight_bytes(&self) -> usize {
        match self {
            Self::Done(effects) => effects.bytes,
            Self::Cancelled | Self::Waiting(_) | Self::Dead(_) => 0,
        }
    }
}

/// What a call has asked for, held back until it succeeds.
///
/// Stored by position, in the databases of plugins that use SQL.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    /// `None` deletes the value.
    pub state: Vec<(StateKey, Option<Bytes>)>,
    pub emits: Vec<Emit>,
    pub acts: Vec<Act>,
    /// What all of these have been charged against the cap on one call.
    pub bytes: usize,
}

impl Effects {
    /// How many events it sends at once, counting those that its alerts may come to.
    pub fn undelayed_emits(&self) -> usize {
        let emits = self.emits.iter().filter(|emit| emit.due_ms.is_none());
        let alerts = self
            .acts
            .iter()
            .filter(|act| matches!(act, Act::Raise(_) | Act::Clear { .. }));
        emits.count() + alerts.count()
    }
}

/// Something that a call has asked to be done with a timer or an alert.
#[derive(Debug, Serialize, Deserialize)]
pub enum Act {
    SetTimer {
        key: StateKey,
        due_ms: i64,
        event: Arc<Event>,
    },
    CancelTimer(StateKey),
    /// As a call asks for it. When the call ends, it becomes a `SaveAlert`, or nothing.
    Raise(Box<Alert>),
    /// As a call asks for it. When the call ends, it becomes a `SaveAlert`, or nothing.
    Clear {
        key: StateKey,
        by: String,
    },
    SaveAlert(Box<Alert>),
    Carry(Box<Carried>),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Emit {
    pub event: Arc<Event>,
    pub due_ms: Option<i64>,
}

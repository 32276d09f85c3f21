//! What a call has asked for, held back until it succeeds, and the caps on how much that may be.

use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;
use serde::{Deserialize, Serialize};

use super::verdict::Stop;
use crate::{
    event::Event,
    store::{Alert, Carried, Cell},
};

/// All of a call's state writes, emits, timers and alerts together.
pub(super) const MAX_CALL_BYTES: usize = 16 << 20;
/// Charged for each of them, so that many small ones cannot slip under the cap.
const OVERHEAD_BYTES: usize = 256;

/// Stored by position, in the databases of plugins that use SQL.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Effects {
    pub cells: Vec<(Cell, Option<Bytes>)>,
    pub emits: Vec<Emit>,
    pub acts: Vec<Act>,
    pub bytes: usize,
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Act {
    SetTimer {
        cell: Cell,
        due_ms: i64,
        event: Arc<Event>,
    },
    CancelTimer(Cell),
    /// As a call asks for them. When it ends, each becomes a `SaveAlert`, or nothing.
    Raise(Box<Alert>),
    Clear {
        cell: Cell,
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

impl Effects {
    /// With the events that its alerts may come to.
    pub fn undelayed_emits(&self) -> usize {
        let alerts = self
            .acts
            .iter()
            .filter(|act| matches!(act, Act::Raise(_) | Act::Clear { .. }));
        self.emits
            .iter()
            .filter(|emit| emit.due_ms.is_none())
            .count()
            + alerts.count()
    }

    pub(super) fn charge(&mut self, bytes: usize) -> Result<(), Stop> {
        self.bytes += OVERHEAD_BYTES + bytes;
        if self.bytes > MAX_CALL_BYTES {
            let limit = ByteSize(MAX_CALL_BYTES as u64);
            return Err(Stop::Limit(format!(
                "the call handed the host more than {limit} of state, emits, timers and alerts"
            )));
        }
        Ok(())
    }
}

//! What a call has asked for, held back until it succeeds, and the caps on how much that may be.

use std::sync::Arc;

use bytes::Bytes;
use bytesize::ByteSize;

use super::verdict::Stop;
use crate::{
    event::Event,
    store::{Cell, Change},
};

/// All of a call's state writes, emits, timers and alerts together.
pub(super) const MAX_CALL_BYTES: usize = 16 << 20;
/// Charged for each of them, so that many small ones cannot slip under the cap.
const OVERHEAD_BYTES: usize = 256;

#[derive(Debug, Default)]
pub struct Effects {
    pub cells: Vec<(Cell, Option<Bytes>)>,
    pub emits: Vec<Emit>,
    /// Timers and alerts.
    pub changes: Vec<Change>,
    pub bytes: usize,
}

#[derive(Debug)]
pub struct Emit {
    pub event: Arc<Event>,
    pub due_ms: Option<i64>,
}

impl Effects {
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

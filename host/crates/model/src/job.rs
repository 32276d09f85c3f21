//! One event on its way through one plugin.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use std::sync::Arc;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use crate::{Event, Payload};

/// Numbers jobs in order of arrival. A dead letter's id is its job's number.
pub type Seq = u64;

/// One event, for one plugin.
#[derive(Clone, Debug)]
pub struct Job {
    pub seq: Seq,
    pub event: Arc<Event>,
    pub progress: Progress,
}

impl Job {
    /// A job that is never due. It stands in for a dead letter, to hold its key under strict order.
    pub fn holding(seq: Seq, payload: Payload) -> Result<Self> {
        let Payload::Event(event) = payload else {
            bail!("dead letter {seq} has a key but no event")
        };
        let progress = Progress {
            due_ms: Progress::NEVER_MS,
            ..Progress::default()
        };
        Ok(Self {
            seq,
            event,
            progress,
        })
    }

    /// The number of its next attempt.
    pub fn attempt(&self) -> u32 {
        self.progress.attempts_ms.len() as u32 + 1
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Progress {
    /// When the job was made; 0 if it has been given a fresh start since.
    pub arrived_ms: i64,
    /// When each spent attempt ended.
    pub attempts_ms: Vec<i64>,
    pub due_ms: i64,
    /// When the job first failed without spending an attempt.
    pub postponed_since_ms: Option<i64>,
}

impl Progress {
    /// Due for a job that stands in for a dead letter, to hold its key.
    pub const NEVER_MS: i64 = i64::MAX;
    /// Due for a job that was kept for a plugin which had never loaded, and so may not want it.
    pub const IF_WANTED_MS: i64 = -1;
}

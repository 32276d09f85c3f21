//! What the sequencer and the writer tell the rest of the engine.

use std::sync::atomic::{AtomicBool, AtomicI64, AtomicU64};

use tokio::sync::{Notify, watch};

use super::router::Listeners;

/// Whether new events may come in. It never holds up a commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Open,
    Full(String),
    Failing(String),
}

impl Gate {
    /// Why it is shut.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::Full(reason) | Self::Failing(reason) => Some(reason),
        }
    }
}

pub(super) struct Signals {
    pub gate: watch::Sender<Gate>,
    pub listeners: watch::Sender<Listeners>,
    /// Each is notified when a commit adds to that part of the store.
    pub outbox_grew: watch::Sender<()>,
    pub schedule_grew: Notify,
    pub inbox_grew: Notify,
    pub answers_grew: Notify,
    /// The highest job number as of the last commit.
    pub last_seq: AtomicU64,
    /// The events that had arrived for this host's partitions by this time are in the pipeline.
    pub inbox_read_through_ms: AtomicI64,
    pub all_queues_up: AtomicBool,
}

impl Signals {
    pub(super) fn new(gate: Gate, has_inbox: bool) -> Self {
        Self {
            gate: watch::Sender::new(gate),
            listeners: watch::Sender::default(),
            outbox_grew: watch::Sender::new(()),
            schedule_grew: Notify::new(),
            inbox_grew: Notify::new(),
            answers_grew: Notify::new(),
            last_seq: AtomicU64::new(0),
            inbox_read_through_ms: AtomicI64::new(if has_inbox { 0 } else { i64::MAX }),
            all_queues_up: AtomicBool::new(false),
        }
    }
}

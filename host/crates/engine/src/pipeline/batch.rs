//! What goes into the pipeline, and what comes back.

use std::sync::Arc;

use andon_model::{
    Body, CallResult, Change, Decoded, Event, Failure, Inbound, Name, Record, Seq, Source, Target,
    WaitRequest, WaitStatus,
};
use tokio::sync::mpsc;

/// It is committed whole or not at all.
#[derive(Default)]
pub struct Batch {
    pub arrivals: Vec<Arrival>,
    /// Messages that are no events. Each becomes a dead letter, with its bytes whole.
    pub unreadable: Vec<(Body, Failure)>,
    /// Events from the outbox that can never be sent. Each becomes a dead letter.
    pub unsendable: Vec<(Arc<Event>, Failure)>,
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    /// Events from a shared store's inbox, which are past dedup.
    pub(crate) from_inbox: Vec<Inbound>,
    pub(crate) watch: Option<Watch>,
    /// Jobs are numbered from here on.
    pub(crate) new_epoch: Option<Seq>,
}

impl From<Vec<Change>> for Batch {
    fn from(changes: Vec<Change>) -> Self {
        Self {
            changes,
            ..Self::default()
        }
    }
}

pub struct Arrival {
    pub event: Arc<Event>,
    pub source: Source,
    pub routing: Routing,
    /// Whether it is dropped if its uid has been seen.
    pub is_deduplicated: bool,
    pub deliver_at_ms: Option<i64>,
    /// Whether its producer gave it no uid.
    pub is_anonymous: bool,
}

pub enum Routing {
    /// It is relayed if its module's queue is another service's, and is otherwise handled here.
    ByModule,
    To(Target),
    /// It is a dead letter from the start.
    Dead(Box<Failure>),
}

impl Arrival {
    pub(crate) fn from_outside(decoded: Decoded, source: Source, routing: Routing) -> Self {
        Self {
            event: Arc::new(decoded.event),
            source,
            routing,
            is_deduplicated: true,
            deliver_at_ms: decoded.deliver_at_ms,
            is_anonymous: decoded.anonymous,
        }
    }

    /// An event that has been through dedup before, or that began here.
    pub fn from_inside(event: Arc<Event>, source: Source, target: Target) -> Self {
        Self {
            event,
            source,
            routing: Routing::To(target),
            is_deduplicated: false,
            deliver_at_ms: None,
            is_anonymous: false,
        }
    }
}

#[derive(Default)]
pub struct Receipt {
    pub duplicates: usize,
    /// Empty unless the batch was watched.
    pub(crate) results: Vec<CallResult>,
}

/// Says that a caller waits to hear how a batch's events fare.
pub(crate) enum Watch {
    /// The channel closes once every plugin has tried or has to wait. `plugins` is `None` for all.
    Here {
        plugins: Option<Vec<Name>>,
        updates: mpsc::UnboundedSender<Update>,
    },
    /// The request goes into the inbox with the events, and their hosts answer it.
    Elsewhere(WaitRequest),
}

/// Replaces one of the receipt's results.
pub(crate) struct Update {
    pub index: usize,
    pub status: WaitStatus,
    pub reason: Option<String>,
}

/// Whom to tell about one job.
pub(super) struct Watcher {
    pub index: usize,
    pub updates: mpsc::UnboundedSender<Update>,
}

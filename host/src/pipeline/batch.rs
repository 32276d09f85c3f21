//! What goes into the pipeline, and what comes back.

use std::sync::Arc;

use super::{CallResult, Watch};
use crate::{
    event::{Body, Decoded, Event},
    store::{Change, Failure, Inbound, Record, Seq, Source, Target},
};

/// In a replayed event's meta, the id of the dead letter that it was.
pub const REPLAY_IN_META: &str = "replay";

/// Committed whole or not at all.
#[derive(Default)]
pub struct Batch {
    pub arrivals: Vec<Arrival>,
    /// From a shared store's inbox.
    pub inbound: Vec<Inbound>,
    /// Each becomes a dead letter with its bytes whole.
    pub unreadable: Vec<(Body, Failure)>,
    /// Events from the outbox that can never be sent. Each becomes a dead letter.
    pub unsendable: Vec<(Arc<Event>, Failure)>,
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    pub watch: Option<Watch>,
    /// Jobs are numbered from here on.
    pub renumber: Option<Seq>,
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
    pub route: Route,
    /// Whether it is dropped if its uid has been seen.
    pub dedup: bool,
    pub deliver_at_ms: Option<i64>,
    pub anonymous: bool,
}

pub enum Route {
    /// Relayed if its module's queue is another service's, and otherwise handled here.
    ByModule,
    To(Target),
    /// A dead letter from the start.
    Dead(Box<Failure>),
}

impl Arrival {
    pub fn from_outside(
        Decoded {
            event,
            deliver_at_ms,
            anonymous,
        }: Decoded,
        source: Source,
        route: Route,
    ) -> Self {
        Self {
            event: Arc::new(event),
            source,
            route,
            dedup: true,
            deliver_at_ms,
            anonymous,
        }
    }

    /// An event that has been through dedup before, or that began here.
    pub fn from_inside(event: Arc<Event>, source: Source, target: Target) -> Self {
        Self {
            event,
            source,
            route: Route::To(target),
            dedup: false,
            deliver_at_ms: None,
            anonymous: false,
        }
    }
}

#[derive(Default)]
pub struct Receipt {
    pub duplicates: usize,
    /// Empty unless the batch was watched.
    pub results: Vec<CallResult>,
}

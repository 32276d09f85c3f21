//! Events that wait for a due time, and where an event is to go.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::{Destination, Event, Name};

/// An event that joins the pipeline when it is due.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scheduled {
    pub event: Arc<Event>,
    pub target: Target,
}

impl Scheduled {
    /// The due time of an event that has no delay. Such events are taken in the order of their
    /// rows, so that no setting of the clock can hold them up or reorder them.
    pub const AT_ONCE_MS: i64 = 0;
}

/// A scheduled event's place in line: by due time, and then by row.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DuePlace {
    pub due_ms: i64,
    pub id: u64,
}

impl DuePlace {
    pub const START: Self = Self {
        due_ms: Scheduled::AT_ONCE_MS,
        id: 0,
    };
    /// After the events that have no delay, and before all that have a due time.
    pub const START_OF_TIMED: Self = Self {
        due_ms: Scheduled::AT_ONCE_MS + 1,
        id: 0,
    };
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Target {
    Subscribers,
    Plugin(Name),
    /// A broadcast goes to the subscribers here too.
    Relay(Destination),
    /// Each open alert goes to the plugin that opened it.
    OpenAlerts,
    /// A broadcast that does not go to the subscribers here.
    OtherServices,
}

//! The names of the values that are kept for plugins.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use serde::{Deserialize, Serialize};

use crate::{Event, EventId, Name};

/// The entry of a timer event's `meta` that holds the timer's name.
pub const TIMER_NAME_IN_META: &str = "timer";

/// Names one value that a plugin keeps for a tenant and a key.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct StateKey {
    pub kind: StateKind,
    pub tenant: Name,
    /// Empty where the event has none.
    pub key: Name,
    pub name: Name,
}

impl StateKey {
    /// The key of this name for the event's tenant and key.
    pub fn of(event: &Event, kind: StateKind, name: Name) -> Self {
        Self {
            kind,
            tenant: event.tenant.clone(),
            key: event.key.clone().unwrap_or_default(),
            name,
        }
    }

    /// The key of the timer that this event is the firing of. `None` if it is not a timer's event.
    pub fn of_timer(event: &Event) -> Option<Self> {
        if event.id != EventId::TIMER {
            return None;
        }
        let name = event.meta(TIMER_NAME_IN_META)?;
        Some(Self::of(event, StateKind::Timer, name.into()))
    }

    /// One of the host's own.
    pub fn host(key: &str, name: &str) -> Self {
        Self {
            kind: StateKind::Host,
            tenant: Name::default(),
            key: key.into(),
            name: name.into(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum StateKind {
    State,
    /// Holds the uid of the one timer event of this name that may still run.
    Timer,
    /// Holds an open alert.
    Alert,
    /// What the host itself must remember, under no plugin.
    Host,
}

/// Names one timer among those of all plugins.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TimerName {
    pub plugin: Name,
    pub key: StateKey,
}

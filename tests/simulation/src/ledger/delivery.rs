//! One event that one plugin is owed, and how far it has got.

use std::fmt;

use andon_model::{AlertLevel, Event, EventId, Name, Order, Seq};

/// Names an event alike in every run of a seed.
pub type Label = Name;

/// The uid of an event that tells of an alert is random. So that event is named after the call
/// that caused it, whose number the scripted plugin puts into the alert.
pub fn label_of(event: &Event) -> Label {
    if event.id != EventId::ALERT_CHANGED {
        return format!("{}/{}", event.tenant, event.uid).into();
    }
    let alert: serde_json::Value = serde_json::from_str(&event.data).expect("an alert is JSON");
    let call = alert["cleared_by"].as_str().or(alert["text"].as_str());
    label_of_change(call.expect("an alert has a text"))
}

pub(super) fn label_of_change(call: impl fmt::Display) -> Label {
    format!("change-{call}").into()
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Lane {
    pub tenant: Name,
    pub key: Option<Name>,
}

impl Lane {
    pub fn of(event: &Event) -> Self {
        Self {
            tenant: event.tenant.clone(),
            key: event.key.clone(),
        }
    }
}

/// What a successful call has asked for. It comes true when, and only when, the call is committed.
#[derive(Default)]
pub struct Intent {
    pub call: u64,
    pub emits: Vec<Emitted>,
    pub timer: Option<TimerIntent>,
    pub alert: Option<AlertIntent>,
}

pub struct Emitted {
    pub label: Label,
    pub lane: Lane,
    pub is_delayed: bool,
}

pub enum TimerIntent {
    Set(Label),
    Cancel,
}

pub enum AlertIntent {
    Raise(AlertLevel),
    Clear,
}

pub(super) struct Delivery {
    pub plugin: Name,
    pub label: Label,
    pub id: EventId,
    pub lane: Lane,
    /// The delivery that is promised to come before this one.
    pub predecessor: Option<usize>,
    pub stage: Stage,
    /// That of its latest successful call.
    pub intent: Option<Intent>,
    /// The job's number, if its last call may have committed in another database.
    pub in_doubt_as: Option<Seq>,
}

/// How far a delivery has got, by what is committed. It never goes back.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Stage {
    Untried,
    Tried,
    /// It has been a dead letter, and may have been replayed since.
    Died,
    Ended(End),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum End {
    Done,
    Discarded,
    SwitchedOff,
    /// It is a timer that was cancelled or replaced.
    Superseded,
}

impl Stage {
    /// Whether a later event of the same key may have its turn.
    pub(super) fn lets_pass(self, order: Order) -> bool {
        match self {
            Self::Untried => false,
            Self::Tried => order == Order::None,
            Self::Died => order != Order::Strict,
            Self::Ended(_) => true,
        }
    }
}

impl fmt::Display for Delivery {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} for {} ({:?})", self.label, self.plugin, self.stage)
    }
}

//! The unit of writing.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use crate::{
    Alert, AuditEntry, Count, DeadLetter, Destination, Event, Failure, Job, Name, Partition,
    PluginRecord, Record, Scheduled, SendResult, Seq, StateKey, Switch, Target, TimerName, Version,
    WaitRequest,
};

/// All that is written in one transaction: applied whole or not at all, and safe to apply again.
#[derive(Debug, Default)]
pub struct Commit {
    /// One more than the last. Applying a number again changes nothing.
    pub number: u64,
    /// No job or dead letter has a higher number.
    pub last_seq: Seq,
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    /// Only for a shared store.
    pub inbox_appends: Vec<InboxAppend>,
}

/// One batch's events, for the owners of their partitions. Those that are duplicates leave no
/// trace.
#[derive(Debug)]
pub struct InboxAppend {
    pub wait: Option<WaitRequest>,
    pub entries: Vec<InboxEntry>,
}

#[derive(Debug)]
pub struct InboxEntry {
    pub inbound: Inbound,
    /// The record of its arrival.
    pub received: Record,
    /// Whether it is dropped if its uid has been seen.
    pub is_deduplicated: bool,
}

/// An event that is past dedup. Stored by position.
#[derive(Debug, Serialize, Deserialize)]
pub struct Inbound {
    pub event: Arc<Event>,
    /// `Err` makes it a dead letter from the start.
    pub target: Result<Target, Box<Failure>>,
    pub deliver_at_ms: Option<i64>,
    pub arrived_ms: i64,
}

impl Inbound {
    /// Where the event is relayed to, if it is.
    pub fn through(&self) -> Option<&Destination> {
        if let Ok(Target::Relay(destination)) = &self.target {
            Some(destination)
        } else {
            None
        }
    }
}

#[derive(Debug)]
pub enum Change {
    /// Adds waiting rows.
    Park {
        plugin: Name,
        jobs: Vec<Job>,
    },
    /// Saves the progress of a waiting row, if there is one.
    Postpone {
        job: Job,
    },
    /// Removes a waiting row.
    Finish {
        plugin: Name,
        seq: Seq,
    },
    AddDeadLetter(Box<DeadLetter>),
    RemoveDeadLetter {
        id: Seq,
    },
    /// Of several for one key, the last counts.
    SetState {
        plugin: Name,
        key: StateKey,
        value: Option<Bytes>,
    },
    /// A `timer` replaces the one of that name.
    Schedule {
        due_ms: i64,
        scheduled: Scheduled,
        timer: Option<Box<TimerName>>,
    },
    CancelTimer(Box<TimerName>),
    Unschedule {
        id: u64,
    },
    Relay {
        destination: Destination,
        event: Arc<Event>,
        /// That of the event which led to it. So only one host ever writes and relays a partition's
        /// rows.
        partition: Partition,
    },
    Relayed {
        id: u64,
    },
    /// Adds an alert, or updates the one with its uid.
    SaveAlert(Box<Alert>),
    Rechecking {
        alert_uid: Name,
        pending: bool,
    },
    /// Says that a channel's timer tells people of an alert.
    Carry {
        alert_uid: Name,
        timer: Box<TimerName>,
        at_ms: i64,
    },
    /// Updates whatever that timer carries.
    Sent {
        timer: Box<TimerName>,
        result: Box<SendResult>,
    },
    Switch {
        switch: Switch,
        off: bool,
    },
    Audit(Box<AuditEntry>),
    /// Also drops the versions that no plugin can serve or roll back to any more.
    SavePlugin {
        name: Name,
        record: Box<PluginRecord>,
        wasm: Option<(Version, Bytes)>,
    },
    /// Removes a row of a shared store's inbox.
    TakeFromInbox {
        id: u64,
    },
    /// For the host of a [`WaitRequest`].
    Answer {
        host: i64,
        answer: Vec<u8>,
    },
    /// An empty `plugin` counts for the whole service.
    Add {
        plugin: Name,
        count: Count,
        n: i64,
    },
}

impl Change {
    /// Sets one of the host's own values.
    pub fn remember(key: StateKey, value: &impl Serialize) -> anyhow::Result<Self> {
        let value = Some(postcard::to_stdvec(value)?.into());
        Ok(Self::SetState {
            plugin: Name::default(),
            key,
            value,
        })
    }
}

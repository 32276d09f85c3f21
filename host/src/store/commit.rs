//! The unit of writing.

use std::sync::Arc;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{
    Alert, Carried, Cell, Count, DeadLetter, Deed, Failure, Job, Partition, PluginRecord, Record,
    Scheduled, SendResult, Seq, Switch, Target, Version,
};
use crate::event::{Destination, Event, Name};

#[derive(Debug, Default)]
pub struct Commit {
    /// One more than the last. Applying a number again changes nothing.
    pub number: u64,
    /// No job or dead letter has a higher number.
    pub last_seq: Seq,
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    /// Only for a shared store.
    pub intakes: Vec<Intake>,
}

/// One batch's events, for the owners of their partitions. Those that are duplicates leave no trace.
#[derive(Debug)]
pub struct Intake {
    pub ask: Option<Ask>,
    /// Each with the record of its arrival, and whether it is dropped if its uid has been seen.
    pub events: Vec<(Inbound, Record, bool)>,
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
    pub fn through(&self) -> Option<&Destination> {
        if let Ok(Target::Relay(destination)) = &self.target {
            Some(destination)
        } else {
            None
        }
    }
}

/// Says that a caller on this host waits to hear how the events fare. Stored by position.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ask {
    pub host: i64,
    pub number: u64,
    /// `None` for all.
    pub plugins: Option<Vec<Name>>,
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
    Bury(Box<DeadLetter>),
    Unbury {
        id: Seq,
    },
    /// Of several for one cell, the last counts.
    SetCell {
        plugin: Name,
        cell: Cell,
        value: Option<Bytes>,
    },
    /// A `timer` replaces the one of that name.
    Schedule {
        due_ms: i64,
        scheduled: Scheduled,
        timer: Option<Box<(Name, Cell)>>,
    },
    CancelTimer {
        plugin: Name,
        cell: Cell,
    },
    Unschedule {
        id: u64,
    },
    Relay {
        destination: Destination,
        event: Arc<Event>,
        /// That of the event which led to it. So only one host ever writes and relays a partition's rows.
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
    Carry {
        plugin: Name,
        carried: Box<Carried>,
        at_ms: i64,
    },
    /// Updates whatever that timer carries.
    Sent {
        plugin: Name,
        timer: Box<Cell>,
        result: Box<SendResult>,
    },
    Switch {
        switch: Switch,
        off: bool,
    },
    Audit(Box<Deed>),
    /// Also drops the versions that no plugin can serve or roll back to any more.
    SavePlugin {
        name: Name,
        record: Box<PluginRecord>,
        wasm: Option<(Version, Bytes)>,
    },
    /// Removes a row of a shared store's inbox.
    Take {
        id: u64,
    },
    /// For the host of an [`Ask`].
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
    /// Sets one of the host's own cells.
    pub fn remember(cell: Cell, value: &impl Serialize) -> anyhow::Result<Self> {
        Ok(Self::SetCell {
            plugin: Name::default(),
            cell,
            value: Some(postcard::to_stdvec(value)?.into()),
        })
    }
}

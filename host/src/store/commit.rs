//! The unit of writing.

use std::sync::Arc;

use bytes::Bytes;

use super::{
    Alert, Carried, Cell, Count, DeadLetter, Deed, Job, PluginRecord, Record, Scheduled, SendResult, Seq, Switch,
    Version,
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
    /// An empty `plugin` counts for the whole service.
    Add {
        plugin: Name,
        count: Count,
        n: i64,
    },
}

impl Change {
    /// Sets one of the host's own cells.
    pub fn remember(cell: Cell, value: &impl serde::Serialize) -> anyhow::Result<Self> {
        Ok(Self::SetCell { plugin: Name::default(), cell, value: Some(postcard::to_stdvec(value)?.into()) })
    }
}

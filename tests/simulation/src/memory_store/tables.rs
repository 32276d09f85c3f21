//! The rows that commits write.

use std::collections::{BTreeMap, BTreeSet};

use andon_model::{
    AlertRow, AuditEntry, Count, Counts, DeadLetter, Destination, DuePlace, Inbound, Job, Name,
    OutboxRow, Partition, PluginRecord, Record, Scheduled, SendResult, Seq, StateKey, Switch,
    TimerName, Version, WaitRequest,
};
use bytes::Bytes;

#[derive(Default)]
pub(super) struct Tables {
    pub waiting: BTreeMap<Seq, WaitingRow>,
    pub dead: BTreeMap<Seq, DeadLetter>,
    /// By plugin and key.
    pub state: BTreeMap<(Name, StateKey), Bytes>,
    pub scheduled: BTreeMap<DuePlace, ScheduledRow>,
    pub outbox: BTreeMap<u64, RelayRow>,
    pub alerts: BTreeMap<u64, AlertRow>,
    /// Oldest first.
    pub sends: Vec<SendRow>,
    pub switches: BTreeSet<Switch>,
    pub audit: BTreeMap<u64, AuditEntry>,
    /// The one that was saved last comes last.
    pub plugins: Vec<PluginRow>,
    /// How many times a plugin's record has been saved.
    pub plugin_saves: i64,
    pub versions: BTreeMap<Version, Bytes>,
    /// By the hash of the uid, oldest first.
    pub history: BTreeMap<u64, Vec<Record>>,
    pub inbox: BTreeMap<u64, InboxBatch>,
    /// By the id of the host that they are for.
    pub answers: BTreeMap<i64, Vec<Vec<u8>>>,
    /// The sums of `Change::Add`, by plugin.
    pub added: BTreeMap<(Name, Count), i64>,
    /// The tables share one sequence, since ids need only rise.
    last_id: u64,
}

pub(super) struct WaitingRow {
    pub plugin: Name,
    pub job: Job,
}

pub(super) struct ScheduledRow {
    pub scheduled: Scheduled,
    pub timer: Option<TimerName>,
}

pub(super) struct RelayRow {
    /// See [`Destination::line`].
    pub line: Destination,
    pub partition: Partition,
    pub row: OutboxRow,
}

pub(super) struct SendRow {
    pub alert: u64,
    pub timer: TimerName,
    pub result: SendResult,
}

pub(super) struct PluginRow {
    pub name: Name,
    pub host_name: String,
    pub record: PluginRecord,
}

pub(super) struct InboxBatch {
    pub partition: Partition,
    pub wait: Option<WaitRequest>,
    pub events: Vec<Inbound>,
}

impl Tables {
    pub fn next_id(&mut self) -> u64 {
        self.last_id += 1;
        self.last_id
    }

    /// Counts the rows themselves, which checks the running totals that the real stores keep.
    pub fn counts(&self) -> Counts {
        let mut counts = Counts::default();
        let mut add = |plugin: &str, count: Count, n: i64| {
            *counts.0.entry((plugin.into(), count.name())).or_default() += n;
        };
        for ((plugin, count), n) in &self.added {
            add(plugin, *count, *n);
        }
        for row in self.waiting.values() {
            add(&row.plugin, Count::Waiting, 1);
        }
        for letter in self.dead.values() {
            let plugin = letter.names().plugin;
            add(plugin, Count::Dead(letter.failure.cause), 1);
        }
        for batch in self.inbox.values() {
            add("", Count::Scheduled, batch.events.len() as i64);
        }
        add("", Count::Scheduled, self.scheduled.len() as i64);
        add("", Count::Outbox, self.outbox.len() as i64);
        counts.0.retain(|_, n| *n != 0);
        counts
    }
}

pub(super) fn copy_inbound(inbound: &Inbound) -> Inbound {
    Inbound {
        event: inbound.event.clone(),
        target: inbound.target.clone(),
        deliver_at_ms: inbound.deliver_at_ms,
        arrived_ms: inbound.arrived_ms,
    }
}

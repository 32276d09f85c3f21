//! What a commit means: its net effect on each table. Every store applies this, so that they
//! cannot drift apart. It does no I/O, and borrows all that it can from the commit.

use std::collections::BTreeMap;

use andon_model::{
    Alert, AuditEntry, Change, Commit, Count, DeadLetter, Destination, Event, Fingerprint, Inbound,
    InboxAppend, Job, Name, Partition, PluginRecord, Progress, Record, Scheduled, SendResult, Seq,
    StateKey, Step, Switch, TimerName, Version, WaitRequest,
};
use bytes::Bytes;
use foldhash::HashMap;

/// A row of the inbox ends with the event that takes it to this size, so that a page of the inbox
/// can end near its own size.
const INBOX_ROW_BYTES: usize = 256 << 10;

/// The last write to each key of each plugin. `None` deletes the value.
pub type StateWrites<'a> = HashMap<(&'a Name, &'a StateKey), &'a Option<Bytes>>;

/// What to add to each count of each plugin. An empty plugin stands for the whole service.
pub type CountDeltas<'a> = HashMap<(&'a str, Count), i64>;

/// The records whose fingerprints a commit claims for the dedup window: those of arrivals.
///
/// A claim starts a window only if the fingerprint is not in one already. So nothing that happens
/// to an event later, such as a replay or a discard, makes its window longer.
pub fn claims(commit: &Commit) -> impl Iterator<Item = &Record> {
    let entries = commit
        .inbox_appends
        .iter()
        .flat_map(|append| &append.entries);
    let received_here = commit
        .history
        .iter()
        .filter(|record| matches!(record.step, Step::Received { .. }));
    entries.map(|entry| &entry.received).chain(received_here)
}

/// The net effect of one commit. Within each table, apply the fields in the order given here.
///
/// A row that is to be removed may be gone already. So `counts` covers only the rows that are
/// added, and the store subtracts those that it really removes.
#[derive(Default)]
pub struct WriteSet<'a> {
    /// New waiting rows. Within one commit a job may be parked, postponed and finished, but never
    /// in another order.
    pub parked: Vec<(&'a Name, &'a Job)>,
    /// The new progress of waiting rows, if they exist.
    pub postponed: HashMap<Seq, &'a Progress>,
    /// Waiting rows to remove.
    pub finished: Vec<(&'a Name, Seq)>,

    /// These go first, since an event that is replayed and fails again keeps its id.
    pub removed_dead_letters: Vec<Seq>,
    pub added_dead_letters: Vec<&'a DeadLetter>,

    pub state: StateWrites<'a>,

    /// The timers that are cancelled or set again. Their rows from earlier commits are removed.
    pub cleared_timers: Vec<&'a TimerName>,
    /// Scheduled rows to remove.
    pub unscheduled: Vec<u64>,
    /// New scheduled rows, in order, without the timers that this same commit replaces or cancels.
    pub scheduled: Vec<NewScheduled<'a>>,

    /// Outbox rows to remove.
    pub relayed: Vec<u64>,
    /// New outbox rows, in order.
    pub outbox: Vec<NewOutboxRow<'a>>,

    /// Inbox rows to remove. Their events count as scheduled.
    pub taken_from_inbox: Vec<u64>,
    /// New inbox rows, in order.
    pub inbox: Vec<NewInboxRow<'a>>,
    /// How many events of each inbox append were dropped as duplicates.
    pub duplicates: Vec<usize>,

    /// The writes to all other tables, in the commit's order.
    pub row_writes: Vec<RowWrite<'a>>,
    /// Every record must be found by its uid, whether or not it is among the [`claims`].
    pub history: Vec<&'a Record>,
    /// None of them is zero.
    pub counts: CountDeltas<'a>,
}

pub struct NewScheduled<'a> {
    pub due_ms: i64,
    pub scheduled: &'a Scheduled,
    pub timer: Option<&'a TimerName>,
}

pub struct NewOutboxRow<'a> {
    pub destination: &'a Destination,
    pub event: &'a Event,
    pub partition: Partition,
}

/// Some events of one append and one partition, in order.
pub struct NewInboxRow<'a> {
    pub partition: Partition,
    pub wait: Option<&'a WaitRequest>,
    pub events: Vec<&'a Inbound>,
}

/// A write that is too rare to be worth batching, and may depend on those before it.
pub enum RowWrite<'a> {
    /// Adds an alert, or updates the one with its uid.
    SaveAlert(&'a Alert),
    SetRechecking {
        alert_uid: &'a Name,
        pending: bool,
    },
    /// Adds a send to the alert with this uid, if there is one.
    AddSend {
        alert_uid: &'a Name,
        timer: &'a TimerName,
        result: SendResult,
    },
    /// Updates every send that this timer carries.
    UpdateSends {
        timer: &'a TimerName,
        result: &'a SendResult,
    },
    SwitchOff(&'a Switch),
    SwitchOn(&'a Switch),
    /// Adds an entry, or updates the one with its uid.
    Audit(&'a AuditEntry),
    SavePlugin {
        name: &'a Name,
        record: &'a PluginRecord,
        wasm: Option<&'a (Version, Bytes)>,
    },
    /// For a caller that waits on another host.
    Answer {
        host: i64,
        answer: &'a [u8],
    },
}

impl<'a> WriteSet<'a> {
    /// `take_claim` is asked once for each entry of the inbox appends, in order. It must return
    /// `true` only for the first entry with a fingerprint that this commit has freshly claimed.
    /// A store that has no inbox is never asked.
    pub fn new(commit: &'a Commit, mut take_claim: impl FnMut(Fingerprint) -> bool) -> Self {
        let mut writes = Self::default();
        for append in &commit.inbox_appends {
            writes.append_to_inbox(append, &mut take_claim);
        }
        writes.history.extend(&commit.history);

        let mut schedule = Schedule::default();
        for change in &commit.changes {
            writes.add_change(change, &mut schedule);
        }
        writes.cleared_timers = schedule
            .timers
            .into_values()
            .map(|timer| timer.name)
            .collect();
        writes.scheduled = schedule.rows.into_iter().flatten().collect();

        writes.count("", Count::Scheduled, writes.scheduled.len() as i64);
        writes.count("", Count::Outbox, writes.outbox.len() as i64);
        writes.counts.retain(|_, delta| *delta != 0);
        writes
    }

    fn count(&mut self, plugin: &'a str, count: Count, delta: i64) {
        *self.counts.entry((plugin, count)).or_default() += delta;
    }

    /// A duplicate leaves no trace but its count.
    fn append_to_inbox(
        &mut self,
        append: &'a InboxAppend,
        take_claim: &mut impl FnMut(Fingerprint) -> bool,
    ) {
        let mut by_partition: BTreeMap<Partition, Vec<&Inbound>> = BTreeMap::new();
        let mut duplicates = 0;
        for entry in &append.entries {
            let is_first = take_claim(entry.received.fingerprint);
            if is_first || !entry.is_deduplicated {
                self.history.push(&entry.received);
                let partition = Partition::of(&entry.inbound.event);
                by_partition
                    .entry(partition)
                    .or_default()
                    .push(&entry.inbound);
            } else {
                duplicates += 1;
            }
        }
        self.duplicates.push(duplicates);
        self.count("", Count::Duplicates, duplicates as i64);
        self.count(
            "",
            Count::Scheduled,
            (append.entries.len() - duplicates) as i64,
        );

        for (partition, events) in by_partition {
            self.add_inbox_rows(partition, append.wait.as_ref(), &events);
        }
    }

    fn add_inbox_rows(
        &mut self,
        partition: Partition,
        wait: Option<&'a WaitRequest>,
        events: &[&'a Inbound],
    ) {
        let mut start = 0;
        let mut bytes = 0;
        for (index, inbound) in events.iter().enumerate() {
            bytes += inbound.event.weight_bytes();
            let end = index + 1;
            if bytes >= INBOX_ROW_BYTES || end == events.len() {
                self.inbox.push(NewInboxRow {
                    partition,
                    wait,
                    events: events[start..end].to_vec(),
                });
                start = end;
                bytes %= INBOX_ROW_BYTES;
            }
        }
    }

    fn add_change(&mut self, change: &'a Change, schedule: &mut Schedule<'a>) {
        match change {
            Change::Park { plugin, jobs } => {
                self.parked.extend(jobs.iter().map(|job| (plugin, job)));
                self.count(plugin, Count::Waiting, jobs.len() as i64);
            }
            Change::Postpone { job } => {
                self.postponed.insert(job.seq, &job.progress);
            }
            Change::Finish { plugin, seq } => self.finished.push((plugin, *seq)),
            Change::AddDeadLetter(letter) => {
                self.added_dead_letters.push(letter);
                let plugin = letter.plugin.as_deref().unwrap_or_default();
                self.count(plugin, Count::Dead(letter.failure.cause), 1);
            }
            Change::RemoveDeadLetter { id } => self.removed_dead_letters.push(*id),
            Change::SetState { plugin, key, value } => {
                self.state.insert((plugin, key), value);
            }
            Change::Schedule {
                due_ms,
                scheduled,
                timer,
            } => {
                schedule.add(NewScheduled {
                    due_ms: *due_ms,
                    scheduled,
                    timer: timer.as_deref(),
                });
            }
            Change::CancelTimer(timer) => schedule.replace_timer(timer, None),
            Change::Unschedule { id } => self.unscheduled.push(*id),
            Change::Relay {
                destination,
                event,
                partition,
            } => {
                self.outbox.push(NewOutboxRow {
                    destination,
                    event,
                    partition: *partition,
                });
            }
            Change::Relayed { id } => self.relayed.push(*id),
            Change::TakeFromInbox { id } => self.taken_from_inbox.push(*id),
            Change::Add { plugin, count, n } => self.count(plugin, *count, *n),

            Change::SaveAlert(alert) => self.row_writes.push(RowWrite::SaveAlert(alert)),
            Change::Rechecking { alert_uid, pending } => {
                self.row_writes.push(RowWrite::SetRechecking {
                    alert_uid,
                    pending: *pending,
                });
            }
            Change::Carry {
                alert_uid,
                timer,
                at_ms,
            } => {
                let result = SendResult {
                    at_ms: *at_ms,
                    ..SendResult::default()
                };
                self.row_writes.push(RowWrite::AddSend {
                    alert_uid,
                    timer,
                    result,
                });
            }
            Change::Sent { timer, result } => self
                .row_writes
                .push(RowWrite::UpdateSends { timer, result }),
            Change::Switch { switch, off: true } => {
                self.row_writes.push(RowWrite::SwitchOff(switch))
            }
            Change::Switch { switch, off: false } => {
                self.row_writes.push(RowWrite::SwitchOn(switch))
            }
            Change::Audit(entry) => self.row_writes.push(RowWrite::Audit(entry)),
            Change::SavePlugin { name, record, wasm } => {
                self.row_writes.push(RowWrite::SavePlugin {
                    name,
                    record,
                    wasm: wasm.as_ref(),
                });
            }
            Change::Answer { host, answer } => self.row_writes.push(RowWrite::Answer {
                host: *host,
                answer,
            }),
        }
    }
}

/// The scheduled rows of a commit so far. Of several changes to one timer, the last counts.
#[derive(Default)]
struct Schedule<'a> {
    /// A row that a later change has replaced or cancelled is `None`.
    rows: Vec<Option<NewScheduled<'a>>>,
    timers: HashMap<(&'a Name, &'a StateKey), ChangedTimer<'a>>,
}

struct ChangedTimer<'a> {
    name: &'a TimerName,
    /// Its index in `rows`, unless it is cancelled.
    row: Option<usize>,
}

impl<'a> Schedule<'a> {
    fn add(&mut self, row: NewScheduled<'a>) {
        if let Some(timer) = row.timer {
            self.replace_timer(timer, Some(self.rows.len()));
        }
        self.rows.push(Some(row));
    }

    fn replace_timer(&mut self, name: &'a TimerName, row: Option<usize>) {
        let earlier = self
            .timers
            .insert((&name.plugin, &name.key), ChangedTimer { name, row });
        if let Some(index) = earlier.and_then(|timer| timer.row) {
            self.rows[index] = None;
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use andon_model::{EventId, InboxEntry, Source, Target};
    use foldhash::HashSet;

    use super::*;

    fn event(uid: &str) -> Arc<Event> {
        let event = Event::new(EventId(1), "tenant".into(), None, String::new());
        Arc::new(Event {
            uid: uid.into(),
            ..event
        })
    }

    fn timer(name: &str) -> Box<TimerName> {
        Box::new(TimerName {
            plugin: "plugin".into(),
            key: StateKey::host("key", name),
        })
    }

    fn set_timer(name: &str, due_ms: i64) -> Change {
        let scheduled = Scheduled {
            event: event(name),
            target: Target::Subscribers,
        };
        Change::Schedule {
            due_ms,
            scheduled,
            timer: Some(timer(name)),
        }
    }

    fn inbox_entry(uid: &str, is_deduplicated: bool) -> InboxEntry {
        let event = event(uid);
        let step = Step::Received {
            event: event.clone(),
            source: Source::Http,
        };
        let received = Record::new(&event, 0, step);
        let inbound = Inbound {
            event,
            target: Ok(Target::Subscribers),
            deliver_at_ms: None,
            arrived_ms: 0,
        };
        InboxEntry {
            inbound,
            received,
            is_deduplicated,
        }
    }

    #[test]
    fn the_last_change_to_a_timer_counts() {
        let changes = vec![
            set_timer("replaced", 1),
            set_timer("cancelled", 2),
            Change::CancelTimer(timer("set again")),
            set_timer("replaced", 3),
            Change::CancelTimer(timer("cancelled")),
            set_timer("set again", 4),
        ];
        let commit = Commit {
            changes,
            ..Commit::default()
        };
        let writes = WriteSet::new(&commit, |_| true);

        let due: Vec<_> = writes.scheduled.iter().map(|row| row.due_ms).collect();
        assert_eq!(due, [3, 4]);
        assert_eq!(writes.cleared_timers.len(), 3);
        assert_eq!(writes.counts[&("", Count::Scheduled)], 2);
    }

    #[test]
    fn a_duplicate_in_an_inbox_append_leaves_only_its_count() {
        let entries = vec![
            inbox_entry("a", true),
            inbox_entry("a", true),
            inbox_entry("a", false),
        ];
        let commit = Commit {
            inbox_appends: vec![InboxAppend {
                wait: None,
                entries,
            }],
            ..Commit::default()
        };
        let mut fresh: HashSet<_> = claims(&commit).map(|record| record.fingerprint).collect();
        let writes = WriteSet::new(&commit, |fingerprint| fresh.remove(&fingerprint));

        assert_eq!(writes.duplicates, [1]);
        assert_eq!(writes.history.len(), 2);
        assert_eq!(writes.inbox[0].events.len(), 2);
        assert_eq!(writes.counts[&("", Count::Duplicates)], 1);
    }
}

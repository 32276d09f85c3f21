//! What each change does to the tables.
//!
//! Changes are applied one by one, in order. The real stores first reduce a commit to its net
//! effect, and the conformance test checks that reduction against this file.

use std::collections::BTreeMap;

use andon_model::{
    Alert, AlertRow, AuditEntry, Change, Count, Destination, DuePlace, InboxAppend, InboxEntry,
    Name, OutboxRow, Partition, Record, SendResult, TimerName,
};

use super::tables::{
    InboxBatch, PluginRow, RelayRow, ScheduledRow, SendRow, Tables, WaitingRow, copy_inbound,
};

impl Tables {
    /// Panics where a real store would refuse the commit for ever, since that is a fault in the
    /// engine.
    pub fn apply(&mut self, change: &Change, host_name: &str) {
        match change {
            Change::Park { plugin, jobs } => {
                for job in jobs {
                    let row = WaitingRow {
                        plugin: plugin.clone(),
                        job: job.clone(),
                    };
                    let earlier = self.waiting.insert(job.seq, row);
                    assert!(earlier.is_none(), "job {} is parked twice", job.seq);
                }
            }
            Change::Postpone { job } => {
                if let Some(row) = self.waiting.get_mut(&job.seq) {
                    row.job.progress = job.progress.clone();
                }
            }
            Change::Finish { seq, .. } => {
                self.waiting.remove(seq);
            }
            Change::AddDeadLetter(letter) => {
                let earlier = self.dead.insert(letter.id, (**letter).clone());
                assert!(
                    earlier.is_none(),
                    "dead letter {} is added twice",
                    letter.id
                );
            }
            Change::RemoveDeadLetter { id } => {
                self.dead.remove(id);
            }
            Change::SetState { plugin, key, value } => {
                let key = (plugin.clone(), key.clone());
                match value {
                    Some(value) => self.state.insert(key, value.clone()),
                    None => self.state.remove(&key),
                };
            }
            Change::Schedule {
                due_ms,
                scheduled,
                timer,
            } => {
                if let Some(timer) = timer {
                    self.cancel_timer(timer);
                }
                let place = DuePlace {
                    due_ms: *due_ms,
                    id: self.next_id(),
                };
                let row = ScheduledRow {
                    scheduled: scheduled.clone(),
                    timer: timer.as_deref().cloned(),
                };
                self.scheduled.insert(place, row);
            }
            Change::CancelTimer(timer) => self.cancel_timer(timer),
            Change::Unschedule { id } => self.scheduled.retain(|place, _| place.id != *id),
            Change::Relay {
                destination,
                event,
                partition,
            } => {
                let id = self.next_id();
                let publication = match destination {
                    Destination::Published(publication) => Some(publication.clone()),
                    _ => None,
                };
                let row = OutboxRow {
                    id,
                    event: event.clone(),
                    publication,
                };
                self.outbox.insert(
                    id,
                    RelayRow {
                        line: destination.line(),
                        partition: *partition,
                        row,
                    },
                );
            }
            Change::Relayed { id } => {
                self.outbox.remove(id);
            }
            Change::SaveAlert(alert) => self.save_alert(alert),
            Change::Rechecking { alert_uid, pending } => {
                if let Some(row) = self.alert_with_uid(alert_uid) {
                    row.rechecking = *pending;
                }
            }
            Change::Carry {
                alert_uid,
                timer,
                at_ms,
            } => {
                if let Some(row) = self.alert_with_uid(alert_uid) {
                    let result = SendResult {
                        at_ms: *at_ms,
                        ..SendResult::default()
                    };
                    let send = SendRow {
                        alert: row.id,
                        timer: (**timer).clone(),
                        result,
                    };
                    self.sends.push(send);
                }
            }
            Change::Sent { timer, result } => {
                for send in self.sends.iter_mut().filter(|send| send.timer == **timer) {
                    send.result = (**result).clone();
                }
            }
            Change::Switch { switch, off: true } => {
                self.switches.insert(switch.clone());
            }
            Change::Switch { switch, off: false } => {
                self.switches.remove(switch);
            }
            Change::Audit(entry) => self.save_audit_entry(entry),
            Change::SavePlugin { name, record, wasm } => {
                self.versions.extend(wasm.clone());
                self.plugins
                    .retain(|row| row.name != *name || row.host_name != host_name);
                self.plugins.push(PluginRow {
                    name: name.clone(),
                    host_name: host_name.to_owned(),
                    record: (**record).clone(),
                });
                self.plugin_saves += 1;
            }
            Change::TakeFromInbox { id } => {
                self.inbox.remove(id);
            }
            Change::Answer { host, answer } => {
                self.answers.entry(*host).or_default().push(answer.clone());
            }
            Change::Add { plugin, count, n } => self.add(plugin, *count, *n),
        }
    }

    /// `accepted` are the entries of the append that are not duplicates.
    pub fn append_to_inbox(&mut self, append: &InboxAppend, accepted: &[&InboxEntry]) {
        let duplicates = append.entries.len() - accepted.len();
        self.add("", Count::Duplicates, duplicates as i64);

        let mut by_partition: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for entry in accepted {
            self.record(&entry.received);
            let partition = Partition::of(&entry.inbound.event);
            by_partition
                .entry(partition)
                .or_default()
                .push(copy_inbound(&entry.inbound));
        }
        for (partition, events) in by_partition {
            let id = self.next_id();
            self.inbox.insert(
                id,
                InboxBatch {
                    partition,
                    wait: append.wait.clone(),
                    events,
                },
            );
        }
    }

    pub fn record(&mut self, record: &Record) {
        self.history
            .entry(record.fingerprint.uid)
            .or_default()
            .push(record.clone());
    }

    /// Drops the files that no plugin can serve or roll back to.
    pub fn drop_unused_versions(&mut self) {
        self.versions.retain(|version, _| {
            let mut records = self.plugins.iter().map(|row| &row.record);
            records.any(|record| record.serving == *version || record.previous == Some(*version))
        });
    }

    fn add(&mut self, plugin: &str, count: Count, n: i64) {
        *self.added.entry((plugin.into(), count)).or_default() += n;
    }

    fn cancel_timer(&mut self, timer: &TimerName) {
        self.scheduled
            .retain(|_, row| row.timer.as_ref() != Some(timer));
    }

    fn alert_with_uid(&mut self, uid: &Name) -> Option<&mut AlertRow> {
        self.alerts.values_mut().find(|row| row.alert.uid == *uid)
    }

    fn save_alert(&mut self, alert: &Alert) {
        if let Some(row) = self.alert_with_uid(&alert.uid) {
            row.alert = alert.clone();
        } else {
            let id = self.next_id();
            self.alerts.insert(
                id,
                AlertRow {
                    id,
                    rechecking: false,
                    alert: alert.clone(),
                },
            );
        }
    }

    fn save_audit_entry(&mut self, entry: &AuditEntry) {
        if let Some(known) = self.audit.values_mut().find(|known| known.uid == entry.uid) {
            *known = entry.clone();
        } else {
            let id = self.next_id();
            self.audit.insert(id, entry.clone());
        }
    }
}

//! Turns a call's outcome into the changes and the history that a commit makes of it.

use super::Switches;
use crate::{
    dispatch::{Fate, Outcome},
    event::{Catalogue, Destination, Event, EventId, Name},
    sandbox::{Act, Effects, Emit, timer_cell},
    store::{
        Alert, Change, Commit, DeadLetter, Partition, Payload, Record, Scheduled, SendOutcome,
        SendResult, Source, Step, Target,
    },
};

/// One plugin's place in a commit.
pub(super) struct Entry<'a> {
    pub commit: &'a mut Commit,
    pub plugin: &'a Name,
    /// Whether its timers may carry alerts.
    pub is_channel: bool,
    pub catalogue: &'a Catalogue,
    pub switches: &'a Switches,
}

impl Entry<'_> {
    pub(super) fn add(&mut self, outcome: Outcome, has_row: bool) {
        self.note_for_alerts(&outcome);
        let Outcome {
            job,
            version,
            attempt,
            at_ms,
            fate,
            ..
        } = outcome;
        let (plugin, mut record) = (
            self.plugin.clone(),
            Record::new(&job.event, at_ms, Step::Dropped),
        );
        if has_row && !matches!(fate, Fate::Waiting(_)) {
            self.commit.changes.push(Change::Finish {
                plugin: plugin.clone(),
                seq: job.seq,
            });
        }
        record.step = match fate {
            Fate::Done(effects) => {
                let emitted = effects
                    .emits
                    .iter()
                    .map(|emit| (emit.event.id, emit.event.uid.clone()))
                    .collect();
                self.add_effects(effects, &job.event, at_ms);
                Step::Done {
                    plugin,
                    version,
                    attempt,
                    emitted,
                }
            }
            Fate::Cancelled => Step::Cancelled { plugin },
            Fate::Waiting(failure) => {
                let retry_ms = job.progress.due_ms;
                self.commit.changes.push(if has_row {
                    Change::Postpone { job }
                } else {
                    Change::Park {
                        plugin: plugin.clone(),
                        jobs: vec![job],
                    }
                });
                Step::Failed {
                    plugin,
                    version,
                    attempt,
                    cause: failure.cause,
                    reason: failure.reason,
                    retry_ms,
                }
            }
            Fate::Dead(failure) => {
                let (attempts_ms, payload) = (job.progress.attempts_ms, Payload::Event(job.event));
                let letter = DeadLetter {
                    id: job.seq,
                    plugin: Some(plugin),
                    version,
                    at_ms,
                    attempts_ms,
                    failure,
                    payload,
                };
                let step = Step::from(&letter);
                self.commit.changes.push(Change::Bury(Box::new(letter)));
                step
            }
        };
        self.commit.history.push(record);
    }

    /// Lets an alert be rechecked again, or says how a message about it has fared.
    fn note_for_alerts(
        &mut self,
        Outcome {
            job,
            attempt,
            at_ms,
            fate,
            ..
        }: &Outcome,
    ) {
        if job.event.id == EventId::RECHECK
            && !matches!(fate, Fate::Waiting(_))
            && let Some((_, uid)) = Alert::named_by(&job.event)
        {
            self.commit.changes.push(Change::Rechecking {
                alert_uid: uid.into(),
                pending: false,
            });
        }
        let Some(timer) = self.is_channel.then(|| timer_cell(&job.event)).flatten() else {
            return;
        };
        let (outcome, reason) = match fate {
            Fate::Cancelled => return,
            Fate::Done(_) => (SendOutcome::Sent, None),
            Fate::Waiting(failure) => (SendOutcome::Waiting, Some(failure.reason.clone())),
            Fate::Dead(failure) => (SendOutcome::Dead, Some(failure.reason.clone())),
        };
        let result = SendResult {
            outcome,
            attempt: *attempt,
            reason,
            at_ms: *at_ms,
            uid: Some(job.event.uid.clone()),
        };
        let (plugin, timer, result) = (self.plugin.clone(), Box::new(timer), Box::new(result));
        self.commit.changes.push(Change::Sent {
            plugin,
            timer,
            result,
        });
    }

    fn add_effects(
        &mut self,
        Effects {
            cells, emits, acts, ..
        }: Effects,
        cause: &Event,
        at_ms: i64,
    ) {
        let (plugin, changes) = (|| self.plugin.clone(), &mut self.commit.changes);
        changes.extend(cells.into_iter().map(|(cell, value)| Change::SetCell {
            plugin: plugin(),
            cell,
            value,
        }));
        changes.extend(acts.into_iter().filter_map(|act| match act {
            Act::SetTimer {
                cell,
                due_ms,
                event,
            } => {
                let scheduled = Scheduled {
                    event,
                    target: Target::Plugin(plugin()),
                };
                Some(Change::Schedule {
                    due_ms,
                    scheduled,
                    timer: Some(Box::new((plugin(), cell))),
                })
            }
            Act::CancelTimer(cell) => Some(Change::CancelTimer {
                plugin: plugin(),
                cell,
            }),
            Act::SaveAlert(alert) => Some(Change::SaveAlert(alert)),
            Act::Carry(carried) => Some(Change::Carry {
                plugin: plugin(),
                carried,
                at_ms,
            }),
            Act::Raise(_) | Act::Clear { .. } => None,
        }));
        for Emit { event, due_ms } in emits {
            changes.push(match (self.catalogue.destination(event.id), due_ms) {
                (Some(destination), None)
                    if destination != Destination::Broadcast && !self.switches.stop(&event) =>
                {
                    let step = Step::Received {
                        event: event.clone(),
                        source: Source::Emit,
                    };
                    self.commit
                        .history
                        .push(Record::new(&event, at_ms, step).passing(Some(&destination)));
                    Change::Relay {
                        destination,
                        event,
                        partition: Partition::of(cause),
                    }
                }
                // Anything to be handled here comes back through the scheduler, which bounds how much is in memory.
                (destination, _) => {
                    let scheduled = Scheduled {
                        event,
                        target: destination.map_or(Target::Subscribers, Target::Relay),
                    };
                    Change::Schedule {
                        due_ms: due_ms.unwrap_or(Scheduled::AT_ONCE_MS),
                        scheduled,
                        timer: None,
                    }
                }
            });
        }
    }
}

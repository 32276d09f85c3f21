//! Turns a call's outcome into the changes and the history that a commit makes of it.

use andon_model::{
    Act, Catalogue, Change, Commit, DeadLetter, Destination, Disposition, Effects, Emit, Event,
    Name, Partition, Payload, Record, Scheduled, Source, StateKey, Step, Target, TimerName,
};

use super::switches::Switches;
use crate::{alerts, dispatch::Outcome};

/// Adds one plugin's outcomes to a commit.
pub(super) struct OutcomeWriter<'a> {
    pub commit: &'a mut Commit,
    pub plugin: &'a Name,
    /// Whether its timers may carry alerts.
    pub is_channel: bool,
    pub catalogue: &'a Catalogue,
    pub switches: &'a Switches,
}

impl OutcomeWriter<'_> {
    /// `has_row` says whether the job has a waiting row by this point.
    pub(super) fn add(&mut self, outcome: Outcome, has_row: bool) {
        let Outcome {
            job,
            version,
            attempt,
            at_ms,
            disposition,
            ..
        } = outcome;
        let plugin = self.plugin.clone();
        let changes = &mut self.commit.changes;
        if self.is_channel {
            changes.extend(alerts::send_result(
                &plugin,
                &job.event,
                &disposition,
                attempt,
                at_ms,
            ));
        }
        if !matches!(disposition, Disposition::Waiting(_)) {
            changes.extend(alerts::recheck_ended(&job.event));
            if has_row {
                changes.push(Change::Finish {
                    plugin: plugin.clone(),
                    seq: job.seq,
                });
            }
        }

        let record = match disposition {
            Disposition::Done(effects) => {
                let emitted = effects
                    .emits
                    .iter()
                    .map(|emit| (emit.event.id, emit.event.uid.clone()))
                    .collect();
                self.add_effects(effects, &job.event, at_ms);
                Record::new(
                    &job.event,
                    at_ms,
                    Step::Done {
                        plugin,
                        version,
                        attempt,
                        emitted,
                    },
                )
            }
            Disposition::Cancelled => Record::new(&job.event, at_ms, Step::Cancelled { plugin }),
            Disposition::Waiting(failure) => {
                let step = Step::Failed {
                    plugin: plugin.clone(),
                    version,
                    attempt,
                    cause: failure.cause,
                    reason: failure.reason,
                    retry_ms: job.progress.due_ms,
                };
                let record = Record::new(&job.event, at_ms, step);
                changes.push(if has_row {
                    Change::Postpone { job }
                } else {
                    Change::Park {
                        plugin,
                        jobs: vec![job],
                    }
                });
                record
            }
            Disposition::Dead(failure) => {
                let letter = DeadLetter {
                    id: job.seq,
                    plugin: Some(plugin),
                    version,
                    at_ms,
                    attempts_ms: job.progress.attempts_ms,
                    failure,
                    payload: Payload::Event(job.event.clone()),
                };
                let record = Record::new(&job.event, at_ms, Step::from(&letter));
                changes.push(Change::AddDeadLetter(Box::new(letter)));
                record
            }
        };
        self.commit.history.push(record);
    }

    fn add_effects(&mut self, effects: Effects, cause: &Event, at_ms: i64) {
        for (key, value) in effects.state {
            self.commit.changes.push(Change::SetState {
                plugin: self.plugin.clone(),
                key,
                value,
            });
        }
        for act in effects.acts {
            self.commit.changes.extend(self.change_for(act, at_ms));
        }
        for emit in effects.emits {
            self.add_emit(emit, cause, at_ms);
        }
    }

    fn change_for(&self, act: Act, at_ms: i64) -> Option<Change> {
        let timer = |key: StateKey| {
            Box::new(TimerName {
                plugin: self.plugin.clone(),
                key,
            })
        };
        Some(match act {
            Act::SetTimer { key, due_ms, event } => {
                let scheduled = Scheduled {
                    event,
                    target: Target::Plugin(self.plugin.clone()),
                };
                Change::Schedule {
                    due_ms,
                    scheduled,
                    timer: Some(timer(key)),
                }
            }
            Act::CancelTimer(key) => Change::CancelTimer(timer(key)),
            Act::SaveAlert(alert) => Change::SaveAlert(alert),
            Act::Carry(carried) => Change::Carry {
                alert_uid: carried.alert_uid,
                timer: timer(carried.timer),
                at_ms,
            },
            // These have become `SaveAlert`, or nothing, when the call ended.
            Act::Raise(_) | Act::Clear { .. } => return None,
        })
    }

    fn add_emit(&mut self, Emit { event, due_ms }: Emit, cause: &Event, at_ms: i64) {
        let change = match self.catalogue.destination(event.id) {
            Some(destination)
                if due_ms.is_none()
                    && destination != Destination::Broadcast
                    && !self.switches.stop(&event) =>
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
            // All else comes back through the scheduler, which bounds how much of it is in memory.
            destination => Change::Schedule {
                due_ms: due_ms.unwrap_or(Scheduled::AT_ONCE_MS),
                scheduled: Scheduled {
                    event,
                    target: destination.map_or(Target::Subscribers, Target::Relay),
                },
                timer: None,
            },
        };
        self.commit.changes.push(change);
    }
}

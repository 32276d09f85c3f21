//! Random commits that the engine could have made.

use std::sync::Arc;

use andon_engine::Store;
use andon_model::{
    Alert, AlertLevel, AuditEntry, Body, Change, Commit, Count, DeadFilter, DeadLetter, DuePlace,
    Event, EventId, Failure, Job, Name, Partition, Payload, PluginRecord, Progress, Record,
    Scheduled, SendOutcome, SendResult, Seq, Source, Standing, StateKind, Step, Subscription,
    Switch, Target,
};
use bytes::Bytes;
use fastrand::Rng;

use super::{
    host::Host,
    reads::ALL_ROWS,
    values::{
        ALERT_STATUSES, CAUSES, PLUGINS, VERSIONS, any_destination, any_event, any_key_of_kind,
        any_plugin, any_state_key, any_time_ms, any_timer, any_uid, lines, maybe, pick,
    },
};

pub struct Arrival {
    pub event: Arc<Event>,
    pub is_deduplicated: bool,
}

/// A few batches, in which duplicates are common.
pub fn any_arrivals(rng: &mut Rng) -> Vec<Vec<Arrival>> {
    let mut batches = Vec::new();
    for _ in 0..rng.u8(..3) {
        let mut batch = Vec::new();
        for _ in 0..rng.u8(1..4) {
            batch.push(Arrival {
                event: any_event(rng),
                is_deduplicated: rng.u8(..6) > 0,
            });
        }
        batches.push(batch);
    }
    batches
}

/// It names rows by their ids in memory, and has no number yet.
pub fn any_commit(rng: &mut Rng, host: &mut Host) -> Commit {
    // What only a shared store has draws on numbers of its own, so that one seed gives every store
    // the same commits otherwise.
    let mut inbox_rng = rng.fork();
    let mut builder = Builder::new(rng, host);
    for _ in 0..builder.rng.u8(..30) {
        builder.add_any_change();
    }
    let mut commit = builder.commit;
    if host.is_shared() {
        use_inbox(&mut inbox_rng, host, &mut commit);
    }
    commit
}

fn use_inbox(rng: &mut Rng, host: &Host, commit: &mut Commit) {
    for row in host.model.read_inbox(&[], rng.usize(..8), 0).rows {
        commit.changes.push(Change::TakeFromInbox { id: row.id });
        if let Some(wait) = row.wait {
            commit.changes.push(Change::Answer {
                host: wait.host,
                answer: vec![rng.u8(..)],
            });
        }
    }
}

struct Builder<'a> {
    rng: &'a mut Rng,
    host: &'a mut Host,
    commit: Commit,
    /// The waiting jobs and their plugins, with this commit's changes so far.
    waiting: Vec<(Name, Job)>,
    /// The dead letters of earlier commits that this one has not removed.
    dead: Vec<DeadLetter>,
}

impl<'a> Builder<'a> {
    fn new(rng: &'a mut Rng, host: &'a mut Host) -> Self {
        let store = &host.model;
        let mut waiting = Vec::new();
        for plugin in PLUGINS {
            for job in store.waiting(plugin, ALL_ROWS, false).unwrap() {
                waiting.push((plugin.into(), job));
            }
        }
        let search = store.search_dead(DeadFilter::default()).unwrap();
        let dead = store.dead(&search, ALL_ROWS).unwrap();
        Self {
            rng,
            host,
            commit: Commit::default(),
            waiting,
            dead,
        }
    }

    fn add_any_change(&mut self) {
        // What is listed more than once is chosen more often.
        let choices: &[fn(&mut Self)] = &[
            Self::park,
            Self::postpone,
            Self::finish,
            Self::give_up,
            Self::add_unreadable,
            Self::discard,
            Self::replay,
            Self::set_state,
            Self::set_state,
            Self::set_state,
            Self::schedule,
            Self::schedule,
            Self::cancel_timer,
            Self::unschedule,
            Self::relay,
            Self::remove_relayed,
            Self::save_alert,
            Self::follow_alert,
            Self::follow_alert,
            Self::switch,
            Self::audit,
            Self::save_plugin,
            Self::add_count,
            Self::emit,
        ];
        pick(self.rng, choices)(self);
    }

    fn push(&mut self, change: Change) {
        self.commit.changes.push(change);
    }

    fn record(&mut self, event: &Event, step: Step) {
        let record = Record::new(event, any_time_ms(self.rng), step);
        self.commit.history.push(record);
    }

    /// Some events wait for both plugins, as neighbouring jobs that share one `Arc`.
    fn park(&mut self) {
        let plugins = &PLUGINS[self.rng.usize(..PLUGINS.len())..];
        let mut jobs_by_plugin = vec![Vec::new(); plugins.len()];
        for _ in 0..self.rng.u8(1..4) {
            let event = any_event(self.rng);
            for jobs in &mut jobs_by_plugin {
                let progress = Progress {
                    arrived_ms: event.time_ms,
                    ..Progress::default()
                };
                jobs.push(Job {
                    seq: self.host.next_seq(),
                    event: event.clone(),
                    progress,
                });
            }
        }
        for (plugin, jobs) in plugins.iter().zip(jobs_by_plugin) {
            self.park_jobs((*plugin).into(), jobs);
        }
    }

    fn park_jobs(&mut self, plugin: Name, jobs: Vec<Job>) {
        self.waiting
            .extend(jobs.iter().map(|job| (plugin.clone(), job.clone())));
        self.push(Change::Park { plugin, jobs });
    }

    /// A job that is called at once has no row, and is postponed and finished all the same.
    fn job_without_row(&mut self) -> (Name, Job) {
        let job = Job {
            seq: self.host.next_seq(),
            event: any_event(self.rng),
            progress: Progress::default(),
        };
        (any_plugin(self.rng), job)
    }

    fn postpone(&mut self) {
        let (_, mut job) = match self.rng.choice(&self.waiting) {
            Some(waiting) if self.rng.u8(..8) > 0 => waiting.clone(),
            _ => self.job_without_row(),
        };
        job.progress.attempts_ms.push(any_time_ms(self.rng));
        job.progress.due_ms = any_time_ms(self.rng);
        job.progress.postponed_since_ms = maybe(self.rng, 2, any_time_ms);
        self.push(Change::Postpone { job });
    }

    fn finish_any_job(&mut self) -> (Name, Job) {
        let (plugin, job) = match self.rng.choice(0..self.waiting.len()) {
            Some(index) if self.rng.u8(..8) > 0 => self.waiting.remove(index),
            _ => self.job_without_row(),
        };
        self.push(Change::Finish {
            plugin: plugin.clone(),
            seq: job.seq,
        });
        (plugin, job)
    }

    fn finish(&mut self) {
        let (plugin, job) = self.finish_any_job();
        let step = Step::Done {
            plugin,
            version: None,
            attempt: job.attempt(),
            emitted: Vec::new(),
        };
        self.record(&job.event, step);
    }

    fn give_up(&mut self) {
        let (plugin, job) = self.finish_any_job();
        self.add_dead_letter(job.seq, Some(plugin), Payload::Event(job.event));
    }

    fn add_unreadable(&mut self) {
        let body = Body {
            bytes: Bytes::from(vec![0xFF, self.rng.u8(..)]),
            ..Body::default()
        };
        let id = self.host.next_seq();
        self.add_dead_letter(id, None, Payload::Unreadable(Box::new(body)));
    }

    fn add_dead_letter(&mut self, id: Seq, plugin: Option<Name>, payload: Payload) {
        let at_ms = any_time_ms(self.rng);
        let letter = DeadLetter {
            id,
            plugin,
            version: maybe(self.rng, 2, |rng| pick(rng, &VERSIONS)),
            at_ms,
            attempts_ms: vec![at_ms],
            failure: Failure::new(pick(self.rng, &CAUSES), "it failed"),
            payload,
        };
        self.commit
            .history
            .extend(Record::of_letter(&letter, at_ms, Step::from(&letter)));
        self.push(Change::AddDeadLetter(Box::new(letter)));
    }

    fn remove_any_dead_letter(&mut self) -> Option<DeadLetter> {
        let index = self.rng.choice(0..self.dead.len())?;
        let letter = self.dead.remove(index);
        self.push(Change::RemoveDeadLetter { id: letter.id });
        Some(letter)
    }

    fn discard(&mut self) {
        let Some(letter) = self.remove_any_dead_letter() else {
            let id = self.host.next_seq();
            return self.push(Change::RemoveDeadLetter { id });
        };
        let step = Step::Discarded {
            id: letter.id,
            by: "ann".into(),
            why: "stale".into(),
        };
        self.commit
            .history
            .extend(Record::of_letter(&letter, letter.at_ms, step));
    }

    /// The job gets the letter's id, and may fail again within this commit.
    fn replay(&mut self) {
        if self.rng.bool()
            && let Some(letter) = self.remove_any_dead_letter()
            && let Some(plugin) = letter.plugin
            && let Payload::Event(event) = letter.payload
        {
            let step = Step::Replayed {
                id: letter.id,
                by: "ann".into(),
                why: "fixed".into(),
                corrected_as: None,
            };
            self.record(&event, step);
            self.park_jobs(
                plugin,
                vec![Job {
                    seq: letter.id,
                    event,
                    progress: Progress::default(),
                }],
            );
        }
    }

    fn set_state(&mut self) {
        let plugin = any_plugin(self.rng);
        let key = any_state_key(self.rng);
        let value = Bytes::from(vec![self.rng.u8(..); self.rng.usize(..3)]);
        let is_deleted = self.rng.u8(..3) == 0;
        self.push(Change::SetState {
            plugin,
            key,
            value: (!is_deleted).then_some(value),
        });
    }

    fn schedule(&mut self) {
        let due_ms = maybe(self.rng, 4, |_| Scheduled::AT_ONCE_MS).unwrap_or(any_time_ms(self.rng));
        let target = Target::Plugin(any_plugin(self.rng));
        let scheduled = Scheduled {
            event: any_event(self.rng),
            target,
        };
        let timer = maybe(self.rng, 2, any_timer);
        self.push(Change::Schedule {
            due_ms,
            scheduled,
            timer,
        });
    }

    fn cancel_timer(&mut self) {
        let timer = any_timer(self.rng);
        self.push(Change::CancelTimer(timer));
    }

    /// This commit may already have removed the row, or replaced its timer.
    fn unschedule(&mut self) {
        let due = self
            .host
            .model
            .due(DuePlace::START, i64::MAX, ALL_ROWS.rows)
            .unwrap();
        if let Some((place, _)) = self.rng.choice(due) {
            self.push(Change::Unschedule { id: place.id });
        }
    }

    fn relay(&mut self) {
        let destination = any_destination(self.rng);
        let event = any_event(self.rng);
        let partition = Partition(self.rng.u8(..Partition::COUNT as u8));
        self.push(Change::Relay {
            destination,
            event,
            partition,
        });
    }

    fn remove_relayed(&mut self) {
        let line = pick(self.rng, &lines());
        let rows = self.host.model.outbox(&line, ALL_ROWS).unwrap();
        if let Some(row) = self.rng.choice(rows) {
            self.push(Change::Relayed { id: row.id });
        }
    }

    fn save_alert(&mut self) {
        let uid = any_uid(self.rng);
        // An alert keeps its plugin and key for life.
        let mut rng_of_uid = Rng::with_seed(uid.parse().unwrap());
        let level = pick(self.rng, &[AlertLevel::Warning, AlertLevel::Alarm]);
        let alert = Alert {
            uid,
            plugin: any_plugin(&mut rng_of_uid),
            key: any_key_of_kind(&mut rng_of_uid, StateKind::Alert),
            status: pick(self.rng, &ALERT_STATUSES),
            level,
            peak: level,
            text: self.rng.u32(..).to_string(),
            to: Vec::new(),
            data: "null".into(),
            raised_ms: 0,
            updated_ms: any_time_ms(self.rng),
            cleared_by: None,
        };
        self.push(Change::SaveAlert(Box::new(alert)));
    }

    /// The alert may not exist, as when it has been pruned.
    fn follow_alert(&mut self) {
        let alert_uid = any_uid(self.rng);
        let timer = any_timer(self.rng);
        let at_ms = any_time_ms(self.rng);
        let change = match self.rng.u8(..3) {
            0 => Change::Rechecking {
                alert_uid,
                pending: self.rng.bool(),
            },
            1 => Change::Carry {
                alert_uid,
                timer,
                at_ms,
            },
            _ => {
                let outcome = pick(self.rng, &[SendOutcome::Waiting, SendOutcome::Sent]);
                let result = SendResult {
                    outcome,
                    at_ms,
                    ..SendResult::default()
                };
                Change::Sent {
                    timer,
                    result: Box::new(result),
                }
            }
        };
        self.push(change);
    }

    fn switch(&mut self) {
        let switch = if self.rng.bool() {
            Switch::Plugin(any_plugin(self.rng))
        } else {
            Switch::Event {
                tenant: maybe(self.rng, 2, |_| "acme".into()),
                id: EventId::new(1, 1),
            }
        };
        let off = self.rng.bool();
        self.push(Change::Switch { switch, off });
    }

    fn audit(&mut self) {
        let entry = AuditEntry {
            uid: any_uid(self.rng),
            count: Some(self.rng.u64(..100)),
            ..AuditEntry::new("ann", "stale", "discard", "billing", any_time_ms(self.rng))
        };
        self.push(Change::Audit(Box::new(entry)));
    }

    fn save_plugin(&mut self) {
        let name = any_plugin(self.rng);
        let saved = self.last_saved(&name);
        let serving = pick(self.rng, &VERSIONS);
        let is_new_version = saved.as_ref().is_none_or(|saved| saved.serving != serving);
        let record = PluginRecord {
            serving,
            standing: pick(self.rng, &[Standing::Probation, Standing::Healthy]),
            previous: saved.map(|saved| saved.serving).filter(|_| self.rng.bool()),
            rolled_back: None,
            subscriptions: vec![Subscription::Module(self.rng.u16(..4))],
            retired: self.rng.u8(..6) == 0,
        };
        let wasm = is_new_version.then(|| (serving, Bytes::from(serving.to_string())));
        self.push(Change::SavePlugin {
            name,
            record: Box::new(record),
            wasm,
        });
    }

    fn last_saved(&self, plugin: &Name) -> Option<PluginRecord> {
        let in_this_commit = self
            .commit
            .changes
            .iter()
            .rev()
            .find_map(|change| match change {
                Change::SavePlugin { name, record, .. } if name == plugin => {
                    Some((**record).clone())
                }
                _ => None,
            });
        in_this_commit.or_else(|| self.host.model.plugins().unwrap().remove(plugin))
    }

    fn add_count(&mut self) {
        let plugin = maybe(self.rng, 2, any_plugin).unwrap_or_default();
        let count = pick(self.rng, &[Count::Done, Count::Duplicates, Count::Edits]);
        let n = self.rng.i64(0..4);
        self.push(Change::Add { plugin, count, n });
    }

    /// The engine records the arrival of an emit or a replay without claiming it first.
    fn emit(&mut self) {
        let event = any_event(self.rng);
        self.record(
            &event,
            Step::Received {
                event: event.clone(),
                source: Source::Emit,
            },
        );
    }
}

//! Chooses what goes into the next commit: the batches that are ready, and the outcomes that rest on nothing later.

use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::{
    Receipt, Went,
    sequencer::{Sequencer, Subscriber, Watcher},
};
use crate::{
    dispatch::{Fate, Outcome, Runner},
    event::{Catalogue, Destination, Name},
    sandbox::{Effects, Emit},
    store::{Change, Commit, Count, DeadLetter, Payload, Record, Scheduled, Seq, Source, Step, Target},
};

/// No further batch is added to a commit of this size.
const MAX_COMMIT_BYTES: usize = 16 << 20;

/// A commit, and who must hear once it is durable.
#[derive(Default)]
pub(super) struct Cut {
    pub commit: Commit,
    seq: Seq,
    runners: Vec<(Runner, u64)>,
    updates: Vec<(Watcher, Went, Option<String>)>,
    receipts: Vec<(oneshot::Sender<Receipt>, Receipt)>,
}

impl Cut {
    /// A caller that has gone away is no error.
    pub(super) fn announce(self) {
        self.runners.iter().for_each(|(runner, mark)| runner.committed(self.seq, *mark));
        for (Watcher { index, updates }, went, reason) in self.updates {
            let _ = updates.send((index, went, reason));
        }
        self.receipts.into_iter().for_each(|(reply, receipt)| _ = reply.send(receipt));
    }
}

impl Sequencer {
    pub(super) fn cut(&mut self) -> Option<Cut> {
        let mut cut = Cut::default();
        let settled = self.plugins.iter().filter_map(Subscriber::holds_up_after).min().unwrap_or(Seq::MAX);
        let (now, mut bytes) = (Instant::now(), 0);
        while bytes < MAX_COMMIT_BYTES
            && let Some(mut batch) =
                self.pending.pop_front_if(|batch| batch.last_seq <= settled || batch.deadline <= now)
        {
            cut.commit.changes.append(&mut batch.changes);
            cut.commit.history.append(&mut batch.history);
            cut.receipts.push((batch.reply, batch.receipt));
            (self.cut_seq, bytes) = (batch.last_seq, bytes + batch.bytes);
        }

        (cut.seq, self.pending_bytes) = (self.cut_seq, self.pending_bytes - bytes);
        let catalogue = self.config.borrow().envelope.catalogue.clone();
        for plugin in &mut self.plugins {
            plugin.add_to(&mut cut, &mut self.watchers, &catalogue);
        }
        if cut.receipts.is_empty() && cut.runners.is_empty() && cut.updates.is_empty() {
            return None;
        }
        self.commit_number += 1;
        (cut.commit.number, cut.commit.last_seq) = (self.commit_number, self.last_seq);
        Some(cut)
    }
}

impl Subscriber {
    /// The job after which commits should wait for this plugin. They wait for none that is slow or behind.
    fn holds_up_after(&self) -> Option<Seq> {
        let keeping_up = !self.stalled && self.cut_job <= self.settled;
        let unsettled = self.jobs.get(self.jobs.partition_point(|job| job.seq <= self.settled));
        unsettled.filter(|_| keeping_up).map(|job| job.seq - 1)
    }

    fn add_to(&mut self, cut: &mut Cut, watchers: &mut HashMap<Seq, Watcher>, catalogue: &Catalogue) {
        let last = cut.seq;
        for (seq, reason) in self.waits.extract_if(.., |(seq, _)| *seq <= last) {
            cut.updates.extend(watchers.remove(&seq).map(|watcher| (watcher, Went::Waiting, Some(reason.to_owned()))));
        }
        let new_jobs = self.jobs.partition_point(|job| job.seq <= last);
        if new_jobs == 0 && self.outcomes.front().is_none_or(|outcome| outcome.job.seq > last) {
            return;
        }

        // The new jobs that have had no outcome, and so have no row.
        let mut new: Vec<_> = self.jobs.drain(..new_jobs).map(|job| (job.seq, Some(job))).collect();
        let mut done = 0;
        while let Some(outcome) = self.outcomes.pop_front_if(|outcome| outcome.job.seq <= last) {
            let seq = outcome.job.seq;
            let has_row =
                new.binary_search_by_key(&seq, |(seq, _)| *seq).map_or(true, |index| new[index].1.take().is_none());
            if !watchers.is_empty()
                && let Some(watcher) = watchers.remove(&seq)
            {
                cut.updates.push(match &outcome.fate {
                    Fate::Done(_) | Fate::Cancelled => (watcher, Went::Done, None),
                    Fate::Waiting(failure) => (watcher, Went::Waiting, Some(failure.reason.clone())),
                    Fate::Dead(failure) => (watcher, Went::Dead, Some(failure.reason.clone())),
                });
            }
            done += i64::from(matches!(outcome.fate, Fate::Done(_)));
            self.cut_mark = outcome.mark;
            add_outcome(&mut cut.commit, &self.name, outcome, has_row, catalogue);
        }

        // With many plugins, the room that each keeps from its busiest moment adds up.
        self.jobs.shrink_to(64.max(2 * self.jobs.len()));
        self.outcomes.shrink_to(64.max(2 * self.outcomes.len()));
        self.cut_job = new.last().map_or(self.cut_job, |(seq, _)| *seq);
        let jobs = new.into_iter().filter_map(|(_, job)| job).collect();
        cut.commit.changes.push(Change::Park { plugin: self.name.clone(), jobs });
        cut.commit.changes.push(Change::Add { plugin: self.name.clone(), count: Count::Done, n: done });
        cut.runners.push((self.runner.clone(), self.cut_mark));
    }
}

fn add_outcome(commit: &mut Commit, name: &Name, outcome: Outcome, has_row: bool, catalogue: &Catalogue) {
    let Outcome { job, version, attempt, at_ms, fate, .. } = outcome;
    let (plugin, mut record) = (name.clone(), Record::new(&job.event, at_ms, Step::Dropped));
    if has_row && !matches!(fate, Fate::Waiting(_)) {
        commit.changes.push(Change::Finish { plugin: name.clone(), seq: job.seq });
    }
    record.step = match fate {
        Fate::Done(effects) => {
            let emitted = effects.emits.iter().map(|emit| (emit.event.id, emit.event.uid.clone())).collect();
            add_effects(commit, name, effects, at_ms, catalogue);
            Step::Done { plugin, version, attempt, emitted }
        }
        Fate::Cancelled => Step::Cancelled { plugin },
        Fate::Waiting(failure) => {
            let retry_ms = job.progress.due_ms;
            commit.changes.push(if has_row {
                Change::Postpone { job }
            } else {
                Change::Park { plugin: name.clone(), jobs: vec![job] }
            });
            Step::Failed { plugin, version, attempt, cause: failure.cause, reason: failure.reason, retry_ms }
        }
        Fate::Dead(failure) => {
            let (attempts_ms, payload) = (job.progress.attempts_ms, Payload::Event(job.event));
            let letter =
                DeadLetter { id: job.seq, plugin: Some(plugin), version, at_ms, attempts_ms, failure, payload };
            let step = Step::from(&letter);
            commit.changes.push(Change::Bury(Box::new(letter)));
            step
        }
    };
    commit.history.push(record);
}

fn add_effects(commit: &mut Commit, name: &Name, effects: Effects, at_ms: i64, catalogue: &Catalogue) {
    let Effects { cells, emits, changes, .. } = effects;
    commit.changes.extend(cells.into_iter().map(|(cell, value)| Change::SetCell { plugin: name.clone(), cell, value }));
    commit.changes.extend(changes);
    for Emit { event, due_ms } in emits {
        commit.changes.push(match (catalogue.destination(event.id), due_ms) {
            (Some(destination @ Destination::Queue(_)), None) => {
                let step = Step::Received { event: event.clone(), source: Source::Emit };
                commit.history.push(Record::new(&event, at_ms, step).passing(Some(&destination)));
                Change::Relay { destination, event }
            }
            // Anything to be handled here comes back through the scheduler, which bounds how much is in memory.
            (destination, _) => {
                let scheduled = Scheduled { event, target: destination.map_or(Target::Subscribers, Target::Relay) };
                Change::Schedule { due_ms: due_ms.unwrap_or(at_ms), scheduled, timer: None }
            }
        });
    }
}

//! Chooses what goes into the next commit: the batches that are ready, and the outcomes that rest on nothing later.

use std::time::Instant;

use foldhash::HashMap;
use tokio::sync::oneshot;

use super::{
    Receipt, Switches, Went,
    outcome::Entry,
    sequencer::{Sequencer, Subscriber, Watcher},
};
use crate::{
    dispatch::{Fate, Runner},
    event::{Catalogue, EventId},
    store::{Change, Commit, Count, Seq},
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
    /// For each of the commit's intakes, its place in `receipts`.
    intakes: Vec<usize>,
}

impl Cut {
    /// A caller that has gone away is no error.
    pub(super) fn announce(mut self, duplicates: Vec<usize>) {
        self.intakes
            .iter()
            .zip(duplicates)
            .for_each(|(place, n)| self.receipts[*place].1.duplicates += n);
        self.runners
            .iter()
            .for_each(|(runner, mark)| runner.committed(self.seq, *mark));
        for (Watcher { index, updates }, went, reason) in self.updates {
            let _ = updates.send((index, went, reason));
        }
        self.receipts
            .into_iter()
            .for_each(|(reply, receipt)| _ = reply.send(receipt));
    }
}

impl Sequencer {
    pub(super) fn cut(&mut self) -> Option<Cut> {
        let mut cut = Cut::default();
        let settled = self
            .plugins
            .iter()
            .filter_map(Subscriber::holds_up_after)
            .min()
            .unwrap_or(Seq::MAX);
        let (now, mut bytes) = (Instant::now(), 0);
        while bytes < MAX_COMMIT_BYTES
            && let Some(mut batch) = self
                .pending
                .pop_front_if(|batch| batch.last_seq <= settled || batch.deadline <= now)
        {
            cut.commit.changes.append(&mut batch.changes);
            cut.commit.history.append(&mut batch.history);
            if let Some(intake) = batch.intake {
                cut.commit.intakes.push(intake);
                cut.intakes.push(cut.receipts.len());
            }
            cut.receipts.push((batch.reply, batch.receipt));
            (self.cut_seq, bytes) = (batch.last_seq, bytes + batch.bytes);
        }

        (cut.seq, self.pending_bytes) = (self.cut_seq, self.pending_bytes - bytes);
        let (catalogue, switches) = (
            self.config.borrow().envelope.catalogue.clone(),
            self.signals.switches.borrow().clone(),
        );
        for plugin in &mut self.plugins {
            plugin.add_to(&mut cut, &mut self.watchers, &catalogue, &switches);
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
        let unsettled = self
            .jobs
            .get(self.jobs.partition_point(|job| job.seq <= self.settled));
        unsettled.filter(|_| keeping_up).map(|job| job.seq - 1)
    }

    fn add_to(
        &mut self,
        cut: &mut Cut,
        watchers: &mut HashMap<Seq, Watcher>,
        catalogue: &Catalogue,
        switches: &Switches,
    ) {
        let last = cut.seq;
        for (seq, reason) in self.waits.extract_if(.., |(seq, _)| *seq <= last) {
            cut.updates.extend(
                watchers
                    .remove(&seq)
                    .map(|watcher| (watcher, Went::Waiting, Some(reason.to_owned()))),
            );
        }
        let new_jobs = self.jobs.partition_point(|job| job.seq <= last);
        if new_jobs == 0
            && self
                .outcomes
                .front()
                .is_none_or(|outcome| outcome.job.seq > last)
        {
            return;
        }

        // The new jobs that have had no outcome, and so have no row.
        let mut new: Vec<_> = self
            .jobs
            .drain(..new_jobs)
            .map(|job| (job.seq, Some(job)))
            .collect();
        let (mut done, is_channel) = (
            0,
            self.subscriptions
                .iter()
                .any(|wanted| wanted.covers(EventId::ALERT_CHANGED)),
        );
        while let Some(outcome) = self
            .outcomes
            .pop_front_if(|outcome| outcome.job.seq <= last)
        {
            let seq = outcome.job.seq;
            let has_row = new
                .binary_search_by_key(&seq, |(seq, _)| *seq)
                .map_or(true, |index| new[index].1.take().is_none());
            if !watchers.is_empty()
                && let Some(watcher) = watchers.remove(&seq)
            {
                cut.updates.push(match &outcome.fate {
                    Fate::Done(_) | Fate::Cancelled => (watcher, Went::Done, None),
                    Fate::Waiting(failure) => {
                        (watcher, Went::Waiting, Some(failure.reason.clone()))
                    }
                    Fate::Dead(failure) => (watcher, Went::Dead, Some(failure.reason.clone())),
                });
            }
            done += i64::from(matches!(outcome.fate, Fate::Done(_)));
            self.cut_mark = outcome.mark;
            Entry {
                commit: &mut cut.commit,
                plugin: &self.name,
                is_channel,
                catalogue,
                switches,
            }
            .add(outcome, has_row);
        }

        // With many plugins, the room that each keeps from its busiest moment adds up.
        self.jobs.shrink_to(64.max(2 * self.jobs.len()));
        self.outcomes.shrink_to(64.max(2 * self.outcomes.len()));
        self.cut_job = new.last().map_or(self.cut_job, |(seq, _)| *seq);
        let jobs = new.into_iter().filter_map(|(_, job)| job).collect();
        cut.commit.changes.push(Change::Park {
            plugin: self.name.clone(),
            jobs,
        });
        cut.commit.changes.push(Change::Add {
            plugin: self.name.clone(),
            count: Count::Done,
            n: done,
        });
        cut.runners.push((self.runner.clone(), self.cut_mark));
    }
}

//! Chooses what goes into the next commit: the batches that are ready, and the outcomes that rest
//! on no later batch.

use std::{collections::VecDeque, time::Duration};

use andon_model::{Catalogue, Change, Commit, Count, Disposition, Job, Seq, WaitStatus};
use foldhash::HashMap;
use tokio::sync::oneshot;

use super::{
    admission::Admitted,
    batch::{Receipt, Update, Watcher},
    outcome::OutcomeWriter,
    router::Subscriber,
    switches::Switches,
};
use crate::{
    dispatch::Runner,
    watermarks::{Mark, SequencerMarks},
};

/// No further batch is added to a commit of this size.
const MAX_COMMIT_BYTES: usize = 16 << 20;

/// The batches that are admitted and in no commit yet, oldest first.
#[derive(Default)]
pub(super) struct PendingBatches {
    batches: VecDeque<PendingBatch>,
    bytes: usize,
}

pub(super) struct PendingBatch {
    pub admitted: Admitted,
    /// The highest job number as of its admission.
    pub last_seq: Seq,
    pub bytes: usize,
    /// From this time on the steady clock, its unfinished jobs become waiting rows.
    pub deadline: Duration,
    pub reply: oneshot::Sender<Receipt>,
}

impl PendingBatches {
    pub(super) fn push(&mut self, batch: PendingBatch) {
        self.bytes += batch.bytes;
        self.batches.push_back(batch);
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn next_deadline(&self) -> Option<Duration> {
        self.batches.front().map(|batch| batch.deadline)
    }

    /// A batch is ready once the plugins that keep up have settled its jobs, or at its deadline.
    fn pop_ready(&mut self, settled: Seq, now: Duration) -> Option<PendingBatch> {
        let batch = self
            .batches
            .pop_front_if(|batch| batch.last_seq <= settled || batch.deadline <= now)?;
        self.bytes -= batch.bytes;
        Some(batch)
    }
}

/// A commit, and who must hear once it is durable.
#[derive(Default)]
pub(super) struct PreparedCommit {
    pub commit: Commit,
    /// Every job up to this one is on disk with it.
    assembled_seq: Seq,
    runners: Vec<(Runner, Mark)>,
    updates: Vec<(Watcher, WaitStatus, Option<String>)>,
    receipts: Vec<(oneshot::Sender<Receipt>, Receipt)>,
    /// For each of the commit's inbox appends, its place in `receipts`.
    receipt_of_append: Vec<usize>,
}

impl PreparedCommit {
    /// `duplicates` has a count for each inbox append. A caller that has gone away is no error.
    pub(super) fn announce(mut self, duplicates: Vec<usize>) {
        for (place, count) in self.receipt_of_append.into_iter().zip(duplicates) {
            let (_, receipt) = &mut self.receipts[place];
            receipt.duplicates += count;
        }
        for (runner, mark) in self.runners {
            runner.committed(self.assembled_seq, mark);
        }
        for (Watcher { index, updates }, status, reason) in self.updates {
            let _ = updates.send(Update {
                index,
                status,
                reason,
            });
        }
        for (reply, receipt) in self.receipts {
            let _ = reply.send(receipt);
        }
    }

    fn add_batch(
        &mut self,
        PendingBatch {
            mut admitted,
            reply,
            ..
        }: PendingBatch,
    ) {
        self.commit.changes.append(&mut admitted.changes);
        self.commit.history.append(&mut admitted.history);
        if let Some(append) = admitted.inbox_append {
            self.commit.inbox_appends.push(append);
            self.receipt_of_append.push(self.receipts.len());
        }
        self.receipts.push((reply, admitted.receipt));
    }

    fn is_empty(&self) -> bool {
        self.receipts.is_empty() && self.runners.is_empty() && self.updates.is_empty()
    }
}

/// The assembly of one commit.
pub(super) struct Assembly<'a> {
    pub marks: &'a mut SequencerMarks,
    pub watchers: &'a mut HashMap<Seq, Watcher>,
    pub catalogue: &'a Catalogue,
    pub switches: &'a Switches,
}

impl Assembly<'_> {
    /// `None` if there is nothing to commit. The caller gives the commit its number.
    pub(super) fn assemble(
        mut self,
        pending: &mut PendingBatches,
        subscribers: &mut [Subscriber],
        now: Duration,
    ) -> Option<PreparedCommit> {
        let mut prepared = PreparedCommit::default();
        let settled = subscribers
            .iter()
            .filter_map(settled_through)
            .min()
            .unwrap_or(Seq::MAX);
        let mut bytes = 0;
        while bytes < MAX_COMMIT_BYTES
            && let Some(batch) = pending.pop_ready(settled, now)
        {
            bytes += batch.bytes;
            self.marks.assemble_through(batch.last_seq);
            prepared.add_batch(batch);
        }
        prepared.assembled_seq = self.marks.assembled();
        prepared.commit.last_seq = self.marks.numbered();
        for subscriber in subscribers {
            self.add_subscriber(subscriber, &mut prepared);
        }
        (!prepared.is_empty()).then_some(prepared)
    }

    fn add_subscriber(&mut self, subscriber: &mut Subscriber, prepared: &mut PreparedCommit) {
        let assembled = self.marks.assembled();
        for (seq, reason) in subscriber
            .held_up
            .extract_if(.., |(seq, _)| *seq <= assembled)
        {
            if let Some(watcher) = self.watchers.remove(&seq) {
                prepared
                    .updates
                    .push((watcher, WaitStatus::Waiting, Some(reason.to_owned())));
            }
        }
        let new_jobs = subscriber.jobs.partition_point(|job| job.seq <= assembled);
        if new_jobs == 0
            && subscriber
                .outcomes
                .front()
                .is_none_or(|outcome| outcome.job.seq > assembled)
        {
            return;
        }

        let mut admitted = NewJobs(
            subscriber
                .jobs
                .drain(..new_jobs)
                .map(|job| (job.seq, Some(job)))
                .collect(),
        );
        if let Some((seq, _)) = admitted.0.last() {
            subscriber.marks.assemble_job(*seq);
        }
        let mut writer = OutcomeWriter {
            commit: &mut prepared.commit,
            plugin: &subscriber.name,
            is_channel: subscriber.is_channel(),
            catalogue: self.catalogue,
            switches: self.switches,
        };
        let mut done = 0;
        while let Some(outcome) = subscriber
            .outcomes
            .pop_front_if(|outcome| outcome.job.seq <= assembled)
        {
            let seq = outcome.job.seq;
            subscriber
                .marks
                .assemble_outcome(outcome.mark, seq, self.marks);
            // The table is usually empty, and then the hash is saved.
            let watcher = if self.watchers.is_empty() {
                None
            } else {
                self.watchers.remove(&seq)
            };
            if let Some(watcher) = watcher {
                let reason = outcome
                    .disposition
                    .failure()
                    .map(|failure| failure.reason.clone());
                prepared
                    .updates
                    .push((watcher, WaitStatus::from(&outcome.disposition), reason));
            }
            done += i64::from(matches!(outcome.disposition, Disposition::Done(_)));
            // A job that has its first outcome in the commit that admits it has no waiting row.
            let is_new = admitted.remove(seq);
            writer.add(outcome, !is_new);
        }

        let plugin = &subscriber.name;
        let changes = &mut prepared.commit.changes;
        changes.push(Change::Park {
            plugin: plugin.clone(),
            jobs: admitted.into_rest(),
        });
        changes.push(Change::Add {
            plugin: plugin.clone(),
            count: Count::Done,
            n: done,
        });
        prepared
            .runners
            .push((subscriber.runner.clone(), subscriber.marks.assembled_mark()));
        // With many plugins, the room that each keeps from its busiest moment adds up.
        subscriber.jobs.shrink_to(64.max(2 * subscriber.jobs.len()));
        subscriber
            .outcomes
            .shrink_to(64.max(2 * subscriber.outcomes.len()));
    }
}

/// One plugin's jobs that this commit admits, in order. A job is taken out once it has an outcome.
struct NewJobs(Vec<(Seq, Option<Job>)>);

impl NewJobs {
    /// Returns whether the job was there.
    fn remove(&mut self, seq: Seq) -> bool {
        match self.0.binary_search_by_key(&seq, |(seq, _)| *seq) {
            Ok(index) => self.0[index].1.take().is_some(),
            Err(_) => false,
        }
    }

    fn into_rest(self) -> Vec<Job> {
        self.0.into_iter().filter_map(|(_, job)| job).collect()
    }
}

/// The last job that a commit can take without passing over an outcome that is about to come.
/// `None` if commits do not wait for this plugin, because it is slow, is behind or has settled all.
fn settled_through(subscriber: &Subscriber) -> Option<Seq> {
    if !subscriber.marks.is_keeping_up() {
        return None;
    }
    let settled_jobs = subscriber
        .jobs
        .partition_point(|job| job.seq <= subscriber.marks.settled);
    subscriber
        .jobs
        .get(settled_jobs)
        .map(|unsettled| unsettled.seq - 1)
}

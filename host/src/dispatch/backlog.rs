//! One plugin's unfinished jobs, in order, in bounded memory however many there are.
//!
//! A job comes from the pipeline, and once committed is also a waiting row. So when the plugin falls
//! behind, committed jobs are dropped here, and read back when their turn comes.

use std::{collections::VecDeque, sync::Arc};

use anyhow::Result;
use foldhash::HashMap;

use super::{Committed, lanes::Ticket};
use crate::{
    event::Name,
    store::{Job, Page, Seq, Store},
};

/// For the jobs not yet given out, and again for those in lanes.
const MEMORY_BYTES: usize = 16 << 20;
const PAGE_JOBS: usize = 512;

pub(super) struct Backlog {
    store: Store,
    plugin: Name,
    committed: Arc<Committed>,
    /// The newest jobs, not yet given out.
    tail: VecDeque<Job>,
    tail_bytes: usize,
    /// Whether the store may hold jobs between `cursor` and `tail`.
    behind: bool,
    /// The last job given out.
    cursor: Seq,
    /// Jobs in lanes, each with the mark of the outcome that last changed it.
    loaded: HashMap<Seq, (Job, u64)>,
    loaded_bytes: usize,
    trimmed_at: (Seq, u64),
}

impl Backlog {
    pub(super) fn new(store: Store, plugin: Name, committed: Arc<Committed>) -> Self {
        let (tail, loaded) = Default::default();
        Self {
            store,
            plugin,
            committed,
            tail,
            tail_bytes: 0,
            behind: true,
            cursor: 0,
            loaded,
            loaded_bytes: 0,
            trimmed_at: (0, 0),
        }
    }

    pub(super) fn arrive(&mut self, job: Job) {
        self.tail_bytes += job.event.weight_bytes();
        self.tail.push_back(job);
    }

    /// Gives out the next few jobs, if there are any. With `strict`, dead letters come too, to hold their keys.
    pub(super) fn next_page(&mut self, strict: bool) -> Result<Vec<Ticket>> {
        let mut jobs = Vec::new();
        if self.behind {
            jobs = self.store.waiting(
                &self.plugin,
                Page {
                    after: self.cursor,
                    rows: PAGE_JOBS,
                },
                strict,
            )?;
            self.behind = !jobs.is_empty();
        }
        while !self.behind
            && jobs.len() < PAGE_JOBS
            && let Some(job) = self.pop_tail()
        {
            jobs.extend((job.seq > self.cursor).then_some(job));
        }
        let tickets = jobs.into_iter().map(|job| {
            let ticket = Ticket {
                seq: job.seq,
                lane: job.event.lane(),
            };
            self.cursor = job.seq;
            self.put(job, 0);
            ticket
        });
        Ok(tickets.collect())
    }

    fn pop_tail(&mut self) -> Option<Job> {
        self.tail
            .pop_front()
            .inspect(|job| self.tail_bytes -= job.event.weight_bytes())
    }

    /// A job that was given out. `None` if it is a dead letter.
    pub(super) fn take(&mut self, seq: Seq) -> Result<Option<Job>> {
        let Some((job, _)) = self.loaded.remove(&seq) else {
            return self.store.waiting_job(seq);
        };
        self.loaded_bytes -= job.event.weight_bytes();
        Ok(Some(job))
    }

    /// Keeps a job at least until the outcome with this `mark` is committed.
    pub(super) fn put(&mut self, job: Job, mark: u64) {
        self.loaded_bytes += job.event.weight_bytes();
        self.loaded.insert(job.seq, (job, mark));
    }

    /// Drops what is too much, if the store has it.
    pub(super) fn trim(&mut self) {
        let (seq, mark) = (self.committed.seq(), self.committed.mark());
        while (self.behind || self.tail_bytes > MEMORY_BYTES)
            && self.tail.front().is_some_and(|job| job.seq <= seq)
        {
            self.pop_tail();
            self.behind = true;
        }
        if self.loaded_bytes > MEMORY_BYTES && (self.behind || self.trimmed_at != (seq, mark)) {
            self.loaded
                .retain(|_, (job, changed)| job.seq > seq || *changed > mark);
            self.loaded_bytes = self
                .loaded
                .values()
                .map(|(job, _)| job.event.weight_bytes())
                .sum();
            self.trimmed_at = (seq, mark);
        }
    }

    /// Gives back the room that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.tail.shrink_to_fit();
        self.loaded.shrink_to_fit();
    }

    /// Whether a commit would let [`Self::trim`] free memory.
    pub(super) fn is_heavy(&self) -> bool {
        self.tail_bytes.max(self.loaded_bytes) > MEMORY_BYTES
            || (self.behind && !self.tail.is_empty())
    }

    pub(super) fn is_behind(&self) -> bool {
        self.behind
    }

    /// Whether every job that was given out is on disk.
    pub(super) fn is_committed(&self) -> bool {
        self.cursor <= self.committed.seq()
    }

    /// Forgets the jobs not yet given out too, which must be on disk.
    pub(super) fn clear(&mut self) {
        (self.tail, self.tail_bytes) = (VecDeque::new(), 0);
        self.rewind();
    }

    /// Forgets the jobs that were given out, which must be on disk, so as to read them again.
    pub(super) fn rewind(&mut self) {
        while self.tail.front().is_some_and(|job| job.seq <= self.cursor) {
            self.pop_tail();
        }
        (self.behind, self.cursor, self.loaded, self.loaded_bytes) =
            (true, 0, HashMap::default(), 0);
    }
}

//! One plugin's unfinished jobs, in order, in bounded memory however many there are.
//!
//! A job comes from the sequencer, and once it is committed it is also a waiting row. So when the
//! plugin falls behind, committed jobs are dropped here, and are read back when their turn comes.

use std::{collections::VecDeque, sync::Arc};

use andon_model::{Job, Name, Page, Seq};
use anyhow::Result;
use foldhash::HashMap;

use super::lanes::Ticket;
use crate::{
    store::Store,
    watermarks::{Durable, Mark},
};

/// For the jobs that have not been given out, and as much again for those that are in lanes.
const MEMORY_BYTES: usize = 16 << 20;
const PAGE_JOBS: usize = 512;

pub(super) struct Backlog {
    store: Arc<dyn Store>,
    plugin: Name,
    durable: Arc<Durable>,
    /// The newest jobs, which have not been given out.
    tail: VecDeque<Job>,
    tail_bytes: usize,
    /// Whether the store may hold jobs between `cursor` and `tail`.
    is_behind: bool,
    /// The last job that was given out.
    cursor: Seq,
    /// The last job that was given out from `tail`, and so may not be on disk.
    last_from_tail: Seq,
    in_lanes: HashMap<Seq, KeptJob>,
    in_lanes_bytes: usize,
    /// What was on disk when `in_lanes` was last trimmed. Until more is, trimming frees nothing.
    trimmed_at: (Seq, Mark),
}

struct KeptJob {
    job: Job,
    /// The mark of the outcome that last changed it. Until that is on disk, its row is out of date.
    changed_at: Mark,
}

impl Backlog {
    pub(super) fn new(store: Arc<dyn Store>, plugin: Name, durable: Arc<Durable>) -> Self {
        Self {
            store,
            plugin,
            durable,
            tail: VecDeque::new(),
            tail_bytes: 0,
            is_behind: true,
            cursor: 0,
            last_from_tail: 0,
            in_lanes: HashMap::default(),
            in_lanes_bytes: 0,
            trimmed_at: (0, 0),
        }
    }

    pub(super) fn arrive(&mut self, job: Job) {
        self.tail_bytes += job.event.weight_bytes();
        self.tail.push_back(job);
    }

    /// Gives out the next few jobs, if there are any. Under strict order dead letters come too, so
    /// that they hold their keys.
    pub(super) fn next_page(&mut self, with_dead_letters: bool) -> Result<Vec<Ticket>> {
        let mut jobs = Vec::new();
        if self.is_behind {
            let page = Page {
                after: self.cursor,
                rows: PAGE_JOBS,
            };
            jobs = self.store.waiting(&self.plugin, page, with_dead_letters)?;
            self.is_behind = !jobs.is_empty();
        }
        while !self.is_behind
            && jobs.len() < PAGE_JOBS
            && let Some(job) = self.pop_tail()
        {
            // One that is not past the cursor has been read from the store already.
            if job.seq > self.cursor {
                self.last_from_tail = job.seq;
                jobs.push(job);
            }
        }

        let tickets: Vec<_> = jobs.iter().map(Ticket::of).collect();
        for job in jobs {
            self.cursor = job.seq;
            self.keep(job, 0);
        }
        Ok(tickets)
    }

    fn pop_tail(&mut self) -> Option<Job> {
        let job = self.tail.pop_front()?;
        self.tail_bytes -= job.event.weight_bytes();
        Some(job)
    }

    /// A job that was given out. `None` if it is a dead letter.
    pub(super) fn take(&mut self, seq: Seq) -> Result<Option<Job>> {
        let Some(KeptJob { job, .. }) = self.in_lanes.remove(&seq) else {
            return self.store.waiting_job(seq);
        };
        self.in_lanes_bytes -= job.event.weight_bytes();
        Ok(Some(job))
    }

    /// Keeps a job in memory at least until the outcome with this mark is on disk.
    pub(super) fn keep(&mut self, job: Job, changed_at: Mark) {
        self.in_lanes_bytes += job.event.weight_bytes();
        self.in_lanes.insert(job.seq, KeptJob { job, changed_at });
    }

    /// Drops what is too much, if the store has it.
    pub(super) fn trim(&mut self) {
        let seq = self.durable.seq();
        let mark = self.durable.mark();
        while (self.is_behind || self.tail_bytes > MEMORY_BYTES)
            && self.tail.front().is_some_and(|job| job.seq <= seq)
        {
            self.pop_tail();
            self.is_behind = true;
        }
        if self.in_lanes_bytes > MEMORY_BYTES && (self.is_behind || self.trimmed_at != (seq, mark))
        {
            self.in_lanes
                .retain(|_, kept| kept.job.seq > seq || kept.changed_at > mark);
            self.in_lanes_bytes = self
                .in_lanes
                .values()
                .map(|kept| kept.job.event.weight_bytes())
                .sum();
            self.trimmed_at = (seq, mark);
        }
    }

    /// Gives back the room that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.tail.shrink_to_fit();
        self.in_lanes.shrink_to_fit();
    }

    /// Whether a commit would let [`Self::trim`] free memory.
    pub(super) fn is_heavy(&self) -> bool {
        self.tail_bytes.max(self.in_lanes_bytes) > MEMORY_BYTES
            || (self.is_behind && !self.tail.is_empty())
    }

    pub(super) fn is_behind(&self) -> bool {
        self.is_behind
    }

    /// Whether every job that was given out is on disk. The cursor cannot say: it may be at a dead
    /// letter that never was this runner's job, and the runner hears only of its own jobs' commits.
    pub(super) fn is_durable(&self) -> bool {
        self.last_from_tail <= self.durable.seq()
    }

    /// A job that was given out is on disk once `Durable::seq` has reached this. For one that was
    /// read from the store it may be below the job's own number, which that may never reach.
    pub(super) fn durable_at(&self, seq: Seq) -> Seq {
        seq.min(self.last_from_tail)
    }

    /// Forgets the jobs that have not been given out, which must be on disk.
    pub(super) fn forget_tail(&mut self) {
        self.tail = VecDeque::new();
        self.tail_bytes = 0;
    }

    /// Forgets the jobs that were given out, which must be on disk, so as to read them again.
    pub(super) fn rewind(&mut self) {
        while self.tail.front().is_some_and(|job| job.seq <= self.cursor) {
            self.pop_tail();
        }
        self.is_behind = true;
        self.cursor = 0;
        self.in_lanes = HashMap::default();
        self.in_lanes_bytes = 0;
    }
}

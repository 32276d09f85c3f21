//! The watermarks through which the sequencer and the runners agree, and their rules.
//!
//! There are two scales. **Job numbers** are given out by the sequencer, in order of arrival and
//! across all plugins. **Marks** are each plugin's own: an outcome's mark is the total size of that
//! plugin's outcomes up to and including it, so it both numbers them and measures their memory.
//!
//! | Watermark | Kept by | Everything up to it |
//! |---|---|---|
//! | `numbered` | [`SequencerMarks`] | has been given a job number |
//! | `assembled` | [`SequencerMarks`] | is in a commit, which may not be written yet |
//! | `arrived` | [`JobMarks`] | has reached the runner |
//! | `started` | [`JobMarks`] | may have had its call begun |
//! | `in_doubt` | [`JobMarks`] | may have had a call whose end was never seen |
//! | `settled` | [`JobMarks`], [`SubscriberMarks`] | will have no further outcome soon |
//! | `recorded` | [`OutcomeMarks`] | has happened |
//! | `reported` | [`OutcomeMarks`] | has been sent to the sequencer |
//! | `assembled_job`, `assembled_mark` | [`SubscriberMarks`] | is in a commit |
//! | `seq`, `mark` | [`Durable`] | is on disk |
//!
//! The rules:
//!
//! 1. `Durable::seq <= assembled <= numbered`, and none of them ever falls. When partitions change
//!    hands they all leap to a new epoch, with nothing in flight.
//! 2. Jobs reach a runner in the order of their numbers.
//! 3. `Durable::mark <= assembled_mark <= reported <= recorded`, and none of them ever falls. So a
//!    plugin's outcomes are committed in the order in which they happened, and a call may read
//!    what an uncommitted call wrote.
//! 4. An outcome is in no earlier commit than its job's arrival: its job is `<= assembled`.
//! 5. `settled` and the runner's `stalled` flag are hints. They decide how long a commit waits for
//!    outcomes, and never what is durable.
//!
//! The rules are debug assertions, which every test and the simulation run with. A released host
//! does not check them, since it could only stop, and stop again after each restart.

use std::sync::{
    Arc,
    atomic::{
        AtomicU64,
        Ordering::{Acquire, Relaxed, Release},
    },
};

use andon_model::Seq;
use tokio::sync::Notify;

/// The total size in bytes of one plugin's outcomes, up to and including some outcome.
pub(crate) type Mark = u64;

pub(crate) struct SequencerMarks {
    numbered: Seq,
    assembled: Seq,
}

impl SequencerMarks {
    pub(crate) fn starting_at(last_seq: Seq) -> Self {
        Self {
            numbered: last_seq,
            assembled: last_seq,
        }
    }

    pub(crate) fn numbered(&self) -> Seq {
        self.numbered
    }

    pub(crate) fn assembled(&self) -> Seq {
        self.assembled
    }

    pub(crate) fn next_seq(&mut self) -> Seq {
        self.numbered += 1;
        self.numbered
    }

    pub(crate) fn begin_epoch(&mut self, last_seq: Seq) {
        debug_assert!(
            last_seq >= self.numbered,
            "rule 1: an epoch begins above all earlier jobs"
        );
        self.numbered = last_seq;
    }

    pub(crate) fn assemble_through(&mut self, seq: Seq) {
        debug_assert!(self.assembled <= seq && seq <= self.numbered, "rule 1");
        self.assembled = seq;
    }
}

/// How far the sequencer has got with one plugin.
#[derive(Default)]
pub(crate) struct SubscriberMarks {
    pub settled: Seq,
    pub stalled: bool,
    assembled_job: Seq,
    assembled_mark: Mark,
}

impl SubscriberMarks {
    /// Whether it has dealt with all the jobs of earlier commits, and is not waiting for anything.
    pub(crate) fn is_keeping_up(&self) -> bool {
        !self.stalled && self.assembled_job <= self.settled
    }

    pub(crate) fn assembled_mark(&self) -> Mark {
        self.assembled_mark
    }

    pub(crate) fn assemble_job(&mut self, seq: Seq) {
        debug_assert!(seq > self.assembled_job, "rule 2");
        self.assembled_job = seq;
    }

    pub(crate) fn assemble_outcome(&mut self, mark: Mark, job: Seq, sequencer: &SequencerMarks) {
        debug_assert!(mark > self.assembled_mark, "rule 3");
        debug_assert!(job <= sequencer.assembled, "rule 4");
        self.assembled_mark = mark;
    }
}

/// How far a runner has got with its jobs.
pub(crate) struct JobMarks {
    arrived: Seq,
    started: Seq,
    settled: Seq,
    in_doubt: Seq,
}

impl JobMarks {
    /// Any job that is on disk already may have been running when the last host ended.
    pub(crate) fn new(durable_seq: Seq) -> Self {
        Self {
            arrived: 0,
            started: 0,
            settled: 0,
            in_doubt: durable_seq,
        }
    }

    pub(crate) fn arrive(&mut self, seq: Seq) {
        debug_assert!(seq > self.arrived, "rule 2");
        self.arrived = seq;
    }

    pub(crate) fn start(&mut self, seq: Seq) {
        self.started = self.started.max(seq);
    }

    /// An idle runner has done all that it can for the jobs that have arrived.
    pub(crate) fn settle(&mut self, is_idle: bool) -> Seq {
        self.settled = if is_idle {
            self.arrived
        } else {
            self.settled.max(self.started)
        };
        self.settled
    }

    pub(crate) fn is_in_doubt(&self, seq: Seq) -> bool {
        seq <= self.in_doubt
    }

    pub(crate) fn doubt_through(&mut self, seq: Seq) {
        self.in_doubt = self.in_doubt.max(seq);
    }

    pub(crate) fn doubt_all_started(&mut self) {
        self.doubt_through(self.started);
    }
}

/// How far a runner has got with its outcomes.
#[derive(Default)]
pub(crate) struct OutcomeMarks {
    recorded: Mark,
    reported: Mark,
}

impl OutcomeMarks {
    pub(crate) fn recorded(&self) -> Mark {
        self.recorded
    }

    pub(crate) fn record(&mut self, bytes: usize) -> Mark {
        debug_assert!(bytes > 0, "rule 3: no two outcomes have the same mark");
        self.recorded += bytes as u64;
        self.recorded
    }

    /// Call this before the outcomes are sent, since their commit may follow at once.
    pub(crate) fn report(&mut self, durable: &Durable) {
        durable
            .all_plugins_uncommitted
            .fetch_add(self.recorded - self.reported, Relaxed);
        self.reported = self.recorded;
    }

    /// The size of this plugin's outcomes that are not on disk yet.
    pub(crate) fn uncommitted_bytes(&self, durable: &Durable) -> u64 {
        let on_disk = durable.mark();
        debug_assert!(on_disk <= self.reported, "rule 3");
        self.recorded - on_disk
    }

    /// The same for all plugins, as far as this runner can know.
    pub(crate) fn all_uncommitted_bytes(&self, durable: &Durable) -> u64 {
        durable.all_plugins_uncommitted.load(Relaxed) + self.recorded - self.reported
    }
}

/// How much of one plugin's work is on disk. The writer raises it, and the runner reads it.
pub(crate) struct Durable {
    seq: AtomicU64,
    mark: AtomicU64,
    /// Wakes the calls that wait for their jobs to be on disk.
    seq_raised: Notify,
    /// Wakes the runner, and is remembered if the runner is not waiting.
    raised: Notify,
    /// The size of every plugin's outcomes that are reported and not on disk yet.
    all_plugins_uncommitted: Arc<AtomicU64>,
}

impl Durable {
    pub(crate) fn new(seq: Seq, all_plugins_uncommitted: Arc<AtomicU64>) -> Self {
        Self {
            seq: AtomicU64::new(seq),
            mark: AtomicU64::new(0),
            seq_raised: Notify::new(),
            raised: Notify::new(),
            all_plugins_uncommitted,
        }
    }

    pub(crate) fn seq(&self) -> Seq {
        self.seq.load(Acquire)
    }

    pub(crate) fn mark(&self) -> Mark {
        self.mark.load(Acquire)
    }

    pub(crate) fn raise(&self, seq: Seq, mark: Mark) {
        self.raise_seq(seq);
        let before = self.mark.swap(mark, Release);
        debug_assert!(before <= mark, "rule 3");
        self.all_plugins_uncommitted
            .fetch_sub(mark - before, Relaxed);
        self.raised.notify_one();
    }

    pub(crate) fn raise_seq(&self, seq: Seq) {
        let before = self.seq.swap(seq, Release);
        debug_assert!(before <= seq, "rule 1");
        self.seq_raised.notify_waiters();
    }

    pub(crate) async fn until_raised(&self) {
        self.raised.notified().await;
    }

    pub(crate) async fn until_job_is_on_disk(&self, seq: Seq) {
        loop {
            // Made before the check, so that a raise in between is not missed.
            let raised = self.seq_raised.notified();
            if self.seq() >= seq {
                return;
            }
            raised.await;
        }
    }
}

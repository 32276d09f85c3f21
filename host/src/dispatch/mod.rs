//! Decides which of a plugin's events runs next, and what follows from each call.
//!
//! Every plugin has a runner on a thread of its own. So the operating system shares the CPU between
//! plugins, not between calls, and one plugin's backlog costs the others nothing.

mod backlog;
mod breaker;
mod cascade;
mod judge;
mod lanes;
#[cfg(test)]
mod model;
mod rate;
mod retry;
mod runaway;
mod runner;
mod stats;

use std::{
    collections::BTreeSet,
    sync::{
        Arc,
        atomic::{
            AtomicU64,
            Ordering::{Acquire, Relaxed, Release},
        },
    },
    thread,
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{Notify, mpsc, oneshot, watch};

use self::cascade::Cascades;
pub use self::stats::{BOUNDS_US, Histogram, Stats};
use crate::{
    event::{Name, Subscription},
    sandbox::{Effects, Plugin, lower_thread_priority},
    stalls::Stalls,
    store::{Failure, Job, Seq, Store, Version},
};

/// What a runner tells the pipeline. A plugin's outcomes must be committed in the order reported.
pub struct Report {
    pub outcomes: Vec<Outcome>,
    /// Jobs that a caller is waiting on and that cannot run soon, with the reason.
    pub waits: Vec<(Seq, &'static str)>,
    /// No more outcomes are coming soon for the jobs up to this one.
    pub settled: Seq,
    /// Nor for any jobs that arrive next.
    pub stalled: bool,
}

pub struct Outcome {
    pub job: Job,
    pub version: Option<Version>,
    pub attempt: u32,
    pub at_ms: i64,
    /// The bytes of all this plugin's outcomes so far. It numbers them, and bounds how many await a commit.
    pub mark: u64,
    pub fate: Fate,
}

#[derive(Debug)]
pub enum Fate {
    Done(Effects),
    Cancelled,
    /// Until the job's `due_ms`.
    Waiting(Failure),
    Dead(Failure),
}

/// What a runner is to do with its jobs.
#[derive(Clone, Default)]
pub struct Duty {
    /// Jobs wait while there is none.
    pub plugin: Option<Arc<Plugin>>,
    pub paused: bool,
    /// Every job becomes a dead letter.
    pub retired: bool,
    /// Enough failures before the first success condemn this version.
    pub probation: bool,
}

/// What a runner has learnt about a version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Health {
    Unknown,
    Healthy,
    BreakerOpen,
    /// Nothing more is started until another version is served.
    Condemned,
    /// Its delayed events multiply. Nothing more is started until it has been paused, or another version is served.
    Runaway,
}

enum Command {
    /// Each with whether a caller is waiting on it.
    Jobs(Vec<(Job, bool)>),
    Serve(Duty),
    ExpectElsewhere(BTreeSet<Subscription>),
    Halt(oneshot::Sender<Vec<Seq>>),
    /// While halted: the host holds other partitions now, and every job up to this one is on disk.
    StartOver(Seq),
    Resume,
}

/// How much of one plugin's work is on disk.
#[derive(Default)]
struct Committed {
    seq: watch::Sender<Seq>,
    mark: AtomicU64,
    advanced: Notify,
    /// The bytes of every plugin's outcomes that are reported and not yet on disk.
    all_plugins_owe: Arc<AtomicU64>,
}

impl Committed {
    fn seq(&self) -> Seq {
        *self.seq.borrow()
    }

    async fn reach(&self, seq: Seq) {
        let _ = self
            .seq
            .subscribe()
            .wait_for(|committed| *committed >= seq)
            .await;
    }

    fn mark(&self) -> u64 {
        self.mark.load(Acquire)
    }
}

/// A handle on one plugin's runner, which ends when the last handle is dropped.
#[derive(Clone)]
pub struct Runner {
    commands: mpsc::UnboundedSender<Command>,
    stats: Arc<Mutex<Stats>>,
    committed: Arc<Committed>,
}

/// The limits that all of a host's runners are held to together.
#[derive(Clone, Default)]
pub struct Shared {
    cascades: Arc<Cascades>,
    uncommitted_bytes: Arc<AtomicU64>,
}

/// What a runner is connected to.
pub struct Wiring {
    pub name: Name,
    pub store: Store,
    pub shared: Shared,
    pub stalls: Stalls,
    pub store_limit_bytes: u64,
    /// Every job up to this one is already on disk.
    pub committed_seq: Seq,
    pub report: Box<dyn Fn(Report) + Send>,
    pub health: mpsc::UnboundedSender<(Version, Health)>,
}

impl Runner {
    pub fn spawn(wiring: Wiring) -> Result<Self> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let (seq, all_plugins_owe) = (
            watch::Sender::new(wiring.committed_seq),
            wiring.shared.uncommitted_bytes.clone(),
        );
        let committed = Arc::new(Committed {
            seq,
            all_plugins_owe,
            ..Committed::default()
        });
        let (runtime, shared) = (tokio::runtime::Handle::current(), committed.clone());
        let stats = Arc::new(Mutex::default());
        let noted = stats.clone();
        let run = move || {
            lower_thread_priority(3);
            runtime.block_on(tokio::task::unconstrained(
                runner::Run::new(wiring, shared, noted).run(inbox),
            ));
        };
        thread::Builder::new()
            .name("andon-plugin".into())
            .spawn(run)
            .context("cannot start its thread")?;
        Ok(Self {
            commands,
            stats,
            committed,
        })
    }

    pub fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    /// Jobs must be given in order, each with whether a caller is waiting on it.
    pub fn give(&self, jobs: Vec<(Job, bool)>) {
        self.send(Command::Jobs(jobs));
    }

    /// Calls that have begun end on the version they began with.
    pub fn serve(&self, duty: Duty) {
        self.send(Command::Serve(duty));
    }

    /// Says what other hosts' versions subscribe to. Such a job waits for as long as this host's version does not.
    pub fn expect_elsewhere(&self, subscriptions: BTreeSet<Subscription>) {
        self.send(Command::ExpectElsewhere(subscriptions));
    }

    /// Says that the jobs up to `seq`, and the outcomes up to `mark`, are on disk.
    pub fn committed(&self, seq: Seq, mark: u64) {
        self.committed.seq.send_replace(seq);
        self.committed
            .all_plugins_owe
            .fetch_sub(mark - self.committed.mark.swap(mark, Release), Relaxed);
        self.committed.advanced.notify_one();
    }

    /// Returns once no call is running and the store holds all that the runner knows, so that its rows can be edited.
    pub async fn halt(&self) -> Halted {
        let (reply, halted) = oneshot::channel();
        self.send(Command::Halt(reply));
        let mut guard = Halted {
            runner: self.clone(),
            suspects: Vec::new(),
        };
        guard.suspects = halted.await.unwrap_or_default();
        guard
    }

    fn send(&self, command: Command) {
        // A runner outlives its handles.
        let _ = self.commands.send(command);
    }
}

/// When dropped, the runner reads its jobs from the store afresh.
pub struct Halted {
    runner: Runner,
    /// The jobs that a version on probation has failed or rejected.
    pub suspects: Vec<Seq>,
}

impl Halted {
    /// Makes the runner forget all that it knows, since other hosts have had, or will have, its jobs and state.
    pub fn start_over(&self, seq: Seq) {
        self.runner.committed.seq.send_replace(seq);
        self.runner.send(Command::StartOver(seq));
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        self.runner.send(Command::Resume);
    }
}

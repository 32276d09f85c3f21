//! What passes between a runner and the rest of the engine.

use std::{
    collections::BTreeSet,
    sync::{Arc, atomic::AtomicU64},
};

use andon_model::{Disposition, Job, Name, Seq, Subscription, Version};
use tokio::sync::{mpsc, oneshot};

use crate::{cascade::Cascades, executor::Plugin, services::Services, watermarks::Mark};

/// What a runner is connected to.
pub(crate) struct Wiring {
    pub name: Name,
    pub services: Services,
    pub limits: SharedLimits,
    /// Every job up to this one is already on disk.
    pub durable_seq: Seq,
    pub report: Box<dyn Fn(Report) + Send>,
    pub health: mpsc::UnboundedSender<(Version, Health)>,
}

/// The limits that all of a host's runners are held to together.
#[derive(Clone)]
pub(crate) struct SharedLimits {
    pub cascades: Arc<Cascades>,
    pub uncommitted_bytes: Arc<AtomicU64>,
    pub store_bytes: u64,
}

pub(super) enum Command {
    Jobs(Vec<GivenJob>),
    Assign(Assignment),
    ExpectElsewhere(BTreeSet<Subscription>),
    /// Answered with the jobs that a version on probation has failed or rejected.
    Halt(oneshot::Sender<Vec<Seq>>),
    /// While halted: the host holds other partitions now, and every job up to this one is on disk.
    StartOver(Seq),
    Resume,
}

pub(crate) struct GivenJob {
    pub job: Job,
    /// Whether a caller is waiting to hear how it fares.
    pub is_awaited: bool,
}

/// What a runner is to do with its jobs.
#[derive(Clone, Default)]
pub(crate) struct Assignment {
    /// Jobs wait while there is none.
    pub plugin: Option<Arc<dyn Plugin>>,
    pub paused: bool,
    /// Every job becomes a dead letter.
    pub retired: bool,
    /// Whether enough failures before its first success get this version rolled back.
    pub on_probation: bool,
}

/// What a runner tells the sequencer after a round of calls.
pub(crate) struct Report {
    /// In the order in which they must be committed.
    pub outcomes: Vec<Outcome>,
    /// The jobs that a caller is waiting on and that cannot run soon, each with the reason.
    pub held_up: Vec<(Seq, &'static str)>,
    /// No more outcomes are coming soon for the jobs up to this one.
    pub settled: Seq,
    /// Whether the same is true of any jobs that arrive next.
    pub stalled: bool,
}

/// What became of a job in one turn.
pub(crate) struct Outcome {
    pub job: Job,
    /// `None` if no plugin was called.
    pub version: Option<Version>,
    pub attempt: u32,
    pub at_ms: i64,
    pub mark: Mark,
    pub disposition: Disposition,
}

/// What a runner has learnt about a version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Health {
    Unknown,
    Healthy,
    BreakerOpen,
    /// Nothing more is started until another version is assigned, or the probation is called off.
    FailedProbation,
    /// Its delayed events multiply. Nothing more is started until it has been paused, or another
    /// version is assigned.
    Runaway,
}

//! Collects a runner's outcomes, and tells the sequencer and the supervisor what has changed.

use std::{sync::Arc, time::Duration};

use andon_model::{Disposition, Job, Name, Now, Printable, Seq, Throttle, Version, rfc3339};
use tokio::sync::mpsc;

use super::messages::{Health, Outcome, Report};
use crate::watermarks::{Durable, Mark, OutcomeMarks};

/// How much of one plugin's outcomes, and of all plugins' outcomes, may await a commit. Each
/// outcome counts its event, though plugins share those.
const MAX_UNCOMMITTED_BYTES: u64 = 32 << 20;
const ALL_UNCOMMITTED_BYTES: u64 = 128 << 20;
/// What a plugin may have awaiting a commit, whatever the others have.
const OWN_UNCOMMITTED_BYTES: u64 = 256 << 10;

pub(super) struct Reporter {
    plugin: Name,
    durable: Arc<Durable>,
    marks: OutcomeMarks,
    unreported: Vec<Outcome>,
    to_sequencer: Box<dyn Fn(Report) + Send>,
    to_supervisor: mpsc::UnboundedSender<(Version, Health)>,
    /// What each was last told.
    last_progress: (Seq, bool),
    last_health: Option<(Version, Health)>,
    failure_log: Throttle,
}

impl Reporter {
    pub(super) fn new(
        plugin: Name,
        durable: Arc<Durable>,
        to_sequencer: Box<dyn Fn(Report) + Send>,
        to_supervisor: mpsc::UnboundedSender<(Version, Health)>,
    ) -> Self {
        Self {
            plugin,
            durable,
            marks: OutcomeMarks::default(),
            unreported: Vec::new(),
            to_sequencer,
            to_supervisor,
            last_progress: (0, false),
            last_health: None,
            failure_log: Throttle::new(20, Duration::from_secs(10)),
        }
    }

    /// That of the latest outcome.
    pub(super) fn mark(&self) -> Mark {
        self.marks.recorded()
    }

    /// Returns the mark for an outcome, which must be added next.
    pub(super) fn next_mark(&mut self, job: &Job, disposition: &Disposition) -> Mark {
        self.marks
            .record(job.event.weight_bytes() + disposition.weight_bytes())
    }

    pub(super) fn add(&mut self, outcome: Outcome, now: Now) {
        self.log_failure(&outcome, now);
        self.unreported.push(outcome);
    }

    fn log_failure(
        &mut self,
        Outcome {
            job, disposition, ..
        }: &Outcome,
        now: Now,
    ) {
        let Some(failure) = disposition.failure() else {
            return;
        };
        if !self.failure_log.allows(now.steady) {
            return;
        }
        let next = match disposition {
            Disposition::Dead(_) => format!("it is dead letter {}", job.seq),
            _ => format!("it runs again from {}", rfc3339(job.progress.due_ms)),
        };
        tracing::warn!(
            plugin = self.plugin.as_str(),
            uid = job.event.uid.as_str(),
            trace_id = job.event.trace_parent().map(|parent| parent.trace_id()),
            "{}: {}; {next}",
            failure.cause,
            Printable(&failure.reason),
        );
    }

    pub(super) fn is_all_durable(&self) -> bool {
        self.marks.uncommitted_bytes(&self.durable) == 0
    }

    /// Whether so much awaits a commit that the runner should wake when one is written.
    pub(super) fn is_ahead_of(&self, durable_mark: Mark) -> bool {
        self.marks.recorded() - durable_mark > OWN_UNCOMMITTED_BYTES
    }

    /// Whether so much awaits a commit that no more calls may start.
    pub(super) fn is_far_ahead_of_commits(&self) -> bool {
        let own = self.marks.uncommitted_bytes(&self.durable);
        let all = self.marks.all_uncommitted_bytes(&self.durable);
        own > MAX_UNCOMMITTED_BYTES || (own > OWN_UNCOMMITTED_BYTES && all > ALL_UNCOMMITTED_BYTES)
    }

    pub(super) fn report(
        &mut self,
        held_up: Vec<(Seq, &'static str)>,
        settled: Seq,
        stalled: bool,
    ) {
        if self.unreported.is_empty()
            && held_up.is_empty()
            && self.last_progress == (settled, stalled)
        {
            return;
        }
        self.last_progress = (settled, stalled);
        self.marks.report(&self.durable);
        let outcomes = std::mem::take(&mut self.unreported);
        (self.to_sequencer)(Report {
            outcomes,
            held_up,
            settled,
            stalled,
        });
    }

    pub(super) fn report_health(&mut self, health: Option<(Version, Health)>) {
        if health == self.last_health {
            return;
        }
        self.last_health = health;
        if let Some(health) = health {
            // The supervisor ends only when the plugin is gone.
            let _ = self.to_supervisor.send(health);
        }
    }
}

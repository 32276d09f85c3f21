//! The handle through which the rest of the engine commands one plugin's runner.

use std::{collections::BTreeSet, sync::Arc};

use andon_model::{Seq, Subscription};
use anyhow::{Context, Result};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};

use super::{
    messages::{Assignment, Command, GivenJob, Wiring},
    run_loop::RunLoop,
    stats::Stats,
};
use crate::{
    runtime::{LocalTask, ThreadKind},
    watermarks::{Durable, Mark},
};

/// The runner ends when its last handle is dropped.
#[derive(Clone)]
pub(crate) struct Runner {
    commands: mpsc::UnboundedSender<Command>,
    stats: Arc<Mutex<Stats>>,
    durable: Arc<Durable>,
}

impl Runner {
    pub(crate) fn spawn(wiring: Wiring) -> Result<Self> {
        let (commands, inbox) = mpsc::unbounded_channel();
        let durable = Durable::new(wiring.durable_seq, wiring.limits.uncommitted_bytes.clone());
        let runner = Self {
            commands,
            stats: Arc::default(),
            durable: Arc::new(durable),
        };

        let runtime = wiring.services.runtime.clone();
        let durable = runner.durable.clone();
        let stats = runner.stats.clone();
        let make_task =
            move || -> LocalTask { Box::pin(RunLoop::new(wiring, durable, stats).run(inbox)) };
        runtime
            .spawn_thread(ThreadKind::Plugin, Box::new(make_task))
            .context("cannot start its thread")?;
        Ok(runner)
    }

    pub(crate) fn stats(&self) -> Stats {
        self.stats.lock().clone()
    }

    /// Jobs must be given in the order of their numbers.
    pub(crate) fn give(&self, jobs: Vec<GivenJob>) {
        self.send(Command::Jobs(jobs));
    }

    /// Calls that have begun end on the version that they began with.
    pub(crate) fn assign(&self, assignment: Assignment) {
        self.send(Command::Assign(assignment));
    }

    /// Says what other hosts' versions subscribe to. Such a job waits for as long as this host's
    /// version does not subscribe to it.
    pub(crate) fn expect_elsewhere(&self, subscriptions: BTreeSet<Subscription>) {
        self.send(Command::ExpectElsewhere(subscriptions));
    }

    /// Says that the jobs up to `seq`, and the outcomes up to `mark`, are on disk.
    pub(crate) fn committed(&self, seq: Seq, mark: Mark) {
        self.durable.raise(seq, mark);
    }

    /// Returns once no call is running and the store holds all that the runner knows, so that the
    /// plugin's rows can be changed.
    pub(crate) async fn halt(&self) -> Halted {
        let (reply, halted) = oneshot::channel();
        self.send(Command::Halt(reply));
        // Made before waiting, so that the runner resumes even if this future is dropped.
        let mut guard = Halted {
            runner: self.clone(),
            suspects: Vec::new(),
        };
        guard.suspects = halted.await.unwrap_or_default();
        guard
    }

    fn send(&self, command: Command) {
        // This cannot fail, since a runner outlives its handles.
        let _ = self.commands.send(command);
    }
}

/// When this is dropped, the runner resumes, and reads its jobs from the store afresh.
pub(crate) struct Halted {
    runner: Runner,
    /// The jobs that a version on probation has failed or rejected.
    pub suspects: Vec<Seq>,
}

impl Halted {
    /// Makes the runner forget all that it knows, since other hosts have had, or will have, its
    /// jobs and state. Every job up to `seq` is on disk.
    pub(crate) fn start_over(&self, seq: Seq) {
        self.runner.durable.raise_seq(seq);
        self.runner.send(Command::StartOver(seq));
    }
}

impl Drop for Halted {
    fn drop(&mut self) {
        self.runner.send(Command::Resume);
    }
}

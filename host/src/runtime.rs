//! The engine's runtime in a real host: tokio, threads of the operating system, and the process's
//! clock.

use std::{sync::Arc, thread, time::Duration};

use andon_engine::{LocalTask, Runtime, Task, ThreadKind};
use andon_model::Now;
use anyhow::{Context, Result};
use tokio::{runtime::Handle, task::unconstrained};

use crate::allocator;

/// A plugin's thread yields to the host's own, so that a busy plugin does not delay commits.
const PLUGIN_NICENESS: i32 = 3;

pub struct HostRuntime {
    tokio: Handle,
}

impl HostRuntime {
    /// Call it inside the tokio runtime that the engine's tasks are to run on.
    pub fn current() -> Arc<dyn Runtime> {
        Arc::new(Self {
            tokio: Handle::current(),
        })
    }
}

impl Runtime for HostRuntime {
    fn now(&self) -> Now {
        Now::read()
    }

    fn sleep(&self, duration: Duration) -> Task {
        Box::pin(tokio::time::sleep(duration))
    }

    fn spawn(&self, task: Task) {
        self.tokio.spawn(task);
    }

    fn spawn_thread(
        &self,
        kind: ThreadKind,
        make_task: Box<dyn FnOnce() -> LocalTask + Send>,
    ) -> Result<()> {
        let name = match kind {
            ThreadKind::Sequencer => "andon-sequencer",
            ThreadKind::Writer => "andon-writer",
            ThreadKind::Plugin => "andon-plugin",
        };
        let tokio = self.tokio.clone();
        let run = move || {
            if kind == ThreadKind::Plugin {
                andon_sandbox::lower_thread_priority(PLUGIN_NICENESS);
            }
            // The task has the thread to itself, so tokio need not make it yield to others.
            tokio.block_on(unconstrained(async { make_task().await }));
        };
        thread::Builder::new()
            .name(name.into())
            .spawn(run)
            .context("cannot start its thread")?;
        Ok(())
    }

    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>) {
        self.tokio.spawn_blocking(work);
    }

    fn release_memory(&self) {
        allocator::return_free_memory();
    }
}

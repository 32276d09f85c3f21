//! The clock, and the places where the engine's work runs.

use std::{
    future::poll_fn,
    pin::{Pin, pin},
    task::Poll,
    time::Duration,
};

use andon_model::Now;
use anyhow::{Context, Result};
use tokio::sync::oneshot;

pub type Task = Pin<Box<dyn Future<Output = ()> + Send>>;
/// A task that stays on the thread where it was made.
pub type LocalTask = Pin<Box<dyn Future<Output = ()>>>;

/// The loops that have a thread each, because they compute or block for long stretches.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum ThreadKind {
    Sequencer,
    Writer,
    Plugin,
}

/// The engine reads no clock and starts no task except through this.
pub trait Runtime: Send + Sync {
    fn now(&self) -> Now;

    fn sleep(&self, duration: Duration) -> Task;

    fn spawn(&self, task: Task);

    /// Starts a thread, calls `make_task` on it, and runs that task to its end.
    fn spawn_thread(
        &self,
        kind: ThreadKind,
        make_task: Box<dyn FnOnce() -> LocalTask + Send>,
    ) -> Result<()>;

    /// Runs work that blocks, such as a read of the store, where it holds up no task.
    fn spawn_blocking(&self, work: Box<dyn FnOnce() + Send>);

    /// Gives the memory that the calling thread has freed back to the operating system.
    fn release_memory(&self) {}
}

impl dyn Runtime {
    /// Returns `None` if the future has not finished within `limit`.
    pub async fn timeout<T>(&self, limit: Duration, future: impl Future<Output = T>) -> Option<T> {
        let future = pin!(future);
        tokio::select! {
            biased;
            value = future => Some(value),
            // In a block, so that no timer is made for a future that is ready at once.
            () = async { self.sleep(limit).await } => None,
        }
    }

    /// Runs work that blocks, and returns its result.
    pub async fn blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let (reply, result) = oneshot::channel();
        self.spawn_blocking(Box::new(move || {
            // The caller may have stopped waiting.
            let _ = reply.send(work());
        }));
        result.await.context("the host is stopping")?
    }
}

/// Lets the runtime run something else first. A loop that has a thread to itself goes straight on,
/// and in the simulation this is a point at which the other loops can overtake it.
pub(crate) async fn yield_now() {
    let mut has_yielded = false;
    poll_fn(|context| {
        if has_yielded {
            return Poll::Ready(());
        }
        has_yielded = true;
        context.waker().wake_by_ref();
        Poll::Pending
    })
    .await;
}

//! Holds a call to its time limit.
//!
//! A call is charged for the CPU it uses and for waiting on its own requests, never for waiting for
//! the thread or for a shared resource.

use std::{
    cell::Cell,
    future::poll_fn,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    task::{Context, Poll, Wake, Waker},
    time::{Duration, Instant},
};

use futures_util::task::AtomicWaker;
use parking_lot::Mutex;
use rustix::time::{ClockId, clock_gettime};
use tokio::time::Sleep;
use wasmtime::{Result, UpdateDeadline};

use crate::stop::Stop;

/// Shared by one instance's call, its epoch callback and its memory limiter.
#[derive(Default)]
pub(crate) struct Meter {
    task: AtomicWaker,
    /// When the call's wait ended, which may be long before its thread gets to poll it.
    woken: Mutex<Option<Instant>>,
    /// Whether an epoch tick has landed in this call.
    ticked: AtomicBool,
    /// Whether the call is pending because it has yielded the thread, and not because it waits.
    yielding: AtomicBool,
    /// Whether the next tick is to stop the call.
    expired: AtomicBool,
    /// Whether the call is in a wait that it is not charged for.
    uncharged: AtomicBool,
}

impl Wake for Meter {
    fn wake(self: Arc<Self>) {
        self.woken.lock().get_or_insert_with(Instant::now);
        self.task.wake();
    }
}

impl Meter {
    pub(crate) fn on_tick(&self) -> Result<UpdateDeadline> {
        if self.expired.load(Relaxed) {
            return Err(Stop::Timeout.into());
        }
        // A tick can land in the shortest call. Only the second shows that it is a long one.
        if !self.ticked.swap(true, Relaxed) {
            return Ok(UpdateDeadline::Continue(1));
        }
        self.yielding.store(true, Relaxed);
        Ok(UpdateDeadline::Yield(1))
    }

    /// Waits without being charged.
    pub(crate) async fn wait_uncharged<T>(&self, wait: impl Future<Output = T>) -> T {
        self.uncharged.store(true, Relaxed);
        let value = wait.await;
        self.uncharged.store(false, Relaxed);
        value
    }

    /// Drives the call, and fails it with [`Stop::Timeout`] once it has been charged `limit`.
    pub(crate) async fn run<T>(
        self: &Arc<Self>,
        limit: Duration,
        mut call: Pin<&mut impl Future<Output = Result<T>>>,
    ) -> Result<T> {
        self.ticked.store(false, Relaxed);
        self.expired.store(false, Relaxed);
        let waker = Waker::from(self.clone());
        let mut spent = Duration::ZERO;
        let mut waiting_since: Option<Instant> = None;
        let mut alarm: Option<Pin<Box<Sleep>>> = None;

        poll_fn(|outer| {
            self.task.register(outer.waker());
            let began = Instant::now();
            let woken = self.woken.lock().take();
            match (waiting_since, woken) {
                (Some(_), None) => return Poll::Pending,
                (Some(since), Some(woken)) => spent += woken.saturating_duration_since(since),
                (None, _) => {}
            }
            waiting_since = None;
            let mut context = Context::from_waker(&waker);
            if let Poll::Ready(result) = call.as_mut().poll(&mut context) {
                return Poll::Ready(result);
            }
            spent += began.elapsed().min(cpu_since_last_reading());

            if self.yielding.swap(false, Relaxed) {
                // It is stopped from the next tick, because a guest that traps leaves a backtrace.
                self.expired.store(spent >= limit, Relaxed);
            } else if !self.uncharged.load(Relaxed) {
                waiting_since = Some(Instant::now());
                // An alarm that is set already can only be early, and is set again if it was.
                alarm.take_if(|alarm| alarm.is_elapsed());
                let alarm = alarm.get_or_insert_with(|| {
                    Box::pin(tokio::time::sleep(limit.saturating_sub(spent)))
                });
                if spent >= limit {
                    return Poll::Ready(Err(Stop::Timeout.into()));
                }
                if alarm.as_mut().poll(&mut context).is_ready() {
                    waker.wake_by_ref();
                }
            }
            Poll::Pending
        })
        .await
    }
}

/// A system call, so it is made only for a call that did not end at once.
fn cpu_since_last_reading() -> Duration {
    thread_local!(static LAST: Cell<Duration> = const { Cell::new(Duration::ZERO) });
    let now = clock_gettime(ClockId::ThreadCPUTime)
        .try_into()
        .unwrap_or_default();
    now - LAST.replace(now)
}

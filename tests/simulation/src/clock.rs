//! The simulated clock. It jumps ahead whenever no task is ready, so a wait costs no real time.

use std::{
    collections::BTreeMap,
    pin::Pin,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    task::{Context, Poll, Waker},
    time::Duration,
};

use parking_lot::Mutex;

/// The wall clock when a run begins: 1 January 2027.
const START_MS: i64 = 1_798_761_600_000;

#[derive(Default)]
pub struct Clock {
    elapsed_us: AtomicU64,
    last_sleep: AtomicU64,
    sleepers: Mutex<BTreeMap<SleepId, Waker>>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct SleepId {
    ends_us: u64,
    number: u64,
}

pub struct Sleep {
    clock: Arc<Clock>,
    id: SleepId,
    is_registered: bool,
}

impl Clock {
    pub fn elapsed(&self) -> Duration {
        Duration::from_micros(self.elapsed_us.load(Relaxed))
    }

    pub fn wall_ms(&self) -> i64 {
        START_MS + (self.elapsed_us.load(Relaxed) / 1000).cast_signed()
    }

    /// Lets time pass within a task's step, as if the task were computing.
    pub fn spend_us(&self, micros: u64) {
        self.elapsed_us.fetch_add(micros, Relaxed);
    }

    pub fn sleep(self: &Arc<Self>, duration: Duration) -> Sleep {
        let id = SleepId {
            ends_us: self.elapsed_us.load(Relaxed) + duration.as_nanos().div_ceil(1000) as u64,
            number: self.last_sleep.fetch_add(1, Relaxed),
        };
        Sleep {
            clock: self.clone(),
            id,
            is_registered: false,
        }
    }

    /// Sleeps for a random time of up to `longest`.
    pub fn sleep_up_to(self: &Arc<Self>, longest: Duration) -> Sleep {
        self.sleep(longest.mul_f64(fastrand::f64()))
    }

    pub fn wake_due_sleepers(&self) {
        let now_us = self.elapsed_us.load(Relaxed);
        let mut sleepers = self.sleepers.lock();
        while let Some(first) = sleepers.first_entry()
            && first.key().ends_us <= now_us
        {
            first.remove().wake();
        }
    }

    pub fn jump_to_next_sleeper(&self) {
        let sleepers = self.sleepers.lock();
        let (first, _) = sleepers
            .first_key_value()
            .expect("every task waits for another");
        self.elapsed_us.fetch_max(first.ends_us, Relaxed);
    }
}

impl Future for Sleep {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, context: &mut Context) -> Poll<()> {
        if self.clock.elapsed_us.load(Relaxed) >= self.id.ends_us {
            return Poll::Ready(());
        }
        self.clock
            .sleepers
            .lock()
            .insert(self.id, context.waker().clone());
        self.is_registered = true;
        Poll::Pending
    }
}

impl Drop for Sleep {
    fn drop(&mut self) {
        if self.is_registered {
            self.clock.sleepers.lock().remove(&self.id);
        }
    }
}

//! The host's two clocks.
//!
//! Waits and backoff use the steady clock, which nobody can set. Times that are stored or shown use
//! the wall clock, since they must mean the same after a restart and on another host.
//!
//! The wall clock is the system's, except that it takes a step only once the step has lasted. A
//! system clock that is a day ahead for a moment would otherwise fire a day's timers and prune a
//! day's history, and neither can be undone.

use std::{
    sync::{
        LazyLock,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use jiff::Timestamp;

/// How long the system clock must keep to a new time before the wall clock follows.
const STEP_LASTS: Duration = Duration::from_secs(10);
const COMPARE_EVERY: Duration = Duration::from_millis(250);
/// A smaller difference may be only the time that passes between reading one clock and the other.
const TOLERANCE_US: i64 = 20_000;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);
/// How far the wall clock is ahead of the steady clock.
static OFFSET_US: LazyLock<AtomicI64> = LazyLock::new(|| AtomicI64::new(system_offset_us()));

/// One moment, on both clocks.
#[derive(Clone, Copy, Debug)]
pub struct Now {
    /// Since the Unix epoch.
    pub wall_ms: i64,
    /// Since the process started.
    pub steady: Duration,
}

impl Now {
    pub fn read() -> Self {
        let offset_us = OFFSET_US.load(Relaxed);
        let steady = ORIGIN.elapsed();
        let wall_us = steady.as_micros() as i64 + offset_us;
        Self {
            wall_ms: wall_us.div_euclid(1000),
            steady,
        }
    }

    pub fn steady_ms(self) -> i64 {
        self.steady.as_millis() as i64
    }
}

/// The time on the wall clock. It can be set, so neither waits nor order may rest on it.
pub fn now_ms() -> i64 {
    Now::read().wall_ms
}

/// The system clock is read first, so a delay between the two readings can only make the wall
/// clock late.
fn system_offset_us() -> i64 {
    LazyLock::force(&ORIGIN);
    let system_us = Timestamp::now().as_microsecond();
    system_us - ORIGIN.elapsed().as_micros() as i64
}

/// Makes the wall clock follow the lasting steps of the system clock. Runs until it is dropped.
/// `sleep` is the async runtime's.
pub async fn follow_system_clock<F: Future<Output = ()>>(sleep: impl Fn(Duration) -> F) {
    let mut candidate_us = OFFSET_US.load(Relaxed);
    let mut candidate_since = Instant::now();
    loop {
        sleep(COMPARE_EVERY).await;
        // The highest of a few readings is the one that was delayed least.
        let offset_us = (0..3).map(|_| system_offset_us()).max().unwrap_or_default();
        if (offset_us - candidate_us).abs() > TOLERANCE_US {
            candidate_us = offset_us;
            candidate_since = Instant::now();
        }
        let step_us = offset_us - OFFSET_US.load(Relaxed);
        if step_us.abs() > TOLERANCE_US && candidate_since.elapsed() >= STEP_LASTS {
            OFFSET_US.store(offset_us, Relaxed);
            tracing::warn!(
                "the system clock has been set by {:+.3} s, and the host now follows it",
                step_us as f64 / 1e6
            );
        }
    }
}

//! Spaces a plugin's calls evenly, so that no stretch of time holds more than its `rate` allows.

use std::time::{Duration, Instant};

use crate::config::Rate;

/// Timers wake late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(5);

#[derive(Default)]
pub(super) struct Pacer {
    last: Option<Instant>,
}

impl Pacer {
    /// When the next call may start.
    pub(super) fn next(&self, rate: Option<Rate>) -> Option<Instant> {
        Some(self.last? + rate?.interval)
    }

    pub(super) fn wait(&self, rate: Option<Rate>) -> Duration {
        self.next(rate).map_or(Duration::ZERO, |next| next.saturating_duration_since(Instant::now()))
    }

    pub(super) fn start(&mut self, rate: Option<Rate>) {
        self.last = rate.map(|rate| {
            let now = Instant::now();
            self.last.map_or(now, |last| (last + rate.interval).max(now - CATCH_UP))
        });
    }
}

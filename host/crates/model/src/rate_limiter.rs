//! Spaces things out in time. All times here are on the steady clock.

use std::time::Duration;

/// Keeps the time at which the next turn is free.
#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimiter {
    /// `None` until a turn has been taken.
    next_free: Option<Duration>,
}

impl RateLimiter {
    pub fn free_at(time: Duration) -> Self {
        Self {
            next_free: Some(time),
        }
    }

    pub fn next_free(&self) -> Option<Duration> {
        self.next_free
    }

    /// How long it is until the next turn is free.
    pub fn wait(&self, now: Duration) -> Duration {
        self.next_free.unwrap_or_default().saturating_sub(now)
    }

    /// Takes the next turn. The one after it is free `interval` later.
    pub fn take(&mut self, now: Duration, interval: Duration) {
        self.take_catching_up(now, interval, Duration::ZERO);
    }

    /// As [`Self::take`], but a turn that is taken late counts as up to `catch_up` earlier, so
    /// that timers which wake late do not lower the rate.
    pub fn take_catching_up(&mut self, now: Duration, interval: Duration, catch_up: Duration) {
        let start = match self.next_free {
            Some(next_free) => next_free.max(now.saturating_sub(catch_up)),
            None => now,
        };
        self.next_free = Some(start.saturating_add(interval));
    }
}

/// Keeps a storm of one kind of trouble from flooding the log.
pub struct Throttle {
    max_lines: u32,
    window: Duration,
    windows: RateLimiter,
    lines_in_window: u32,
}

impl Throttle {
    pub fn new(max_lines: u32, window: Duration) -> Self {
        Self {
            max_lines,
            window,
            windows: RateLimiter::default(),
            lines_in_window: 0,
        }
    }

    /// Counts one more line, and returns whether it may be logged.
    pub fn allows(&mut self, now: Duration) -> bool {
        if self.windows.wait(now).is_zero() {
            self.windows.take(now, self.window);
            self.lines_in_window = 0;
        }
        self.lines_in_window = self.lines_in_window.saturating_add(1);
        self.lines_in_window <= self.max_lines
    }
}

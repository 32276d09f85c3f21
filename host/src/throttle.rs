//! Keeps a storm of one kind of trouble from flooding the log.

use std::time::{Duration, Instant};

pub struct Throttle {
    lines: u32,
    per: Duration,
    since: Instant,
    seen: u32,
}

impl Throttle {
    pub fn new(lines: u32, per: Duration) -> Self {
        Self {
            lines,
            per,
            since: Instant::now(),
            seen: 0,
        }
    }

    /// Whether one more line may be logged now.
    pub fn allows(&mut self) -> bool {
        if self.since.elapsed() >= self.per {
            (self.since, self.seen) = (Instant::now(), 0);
        }
        self.seen = self.seen.saturating_add(1);
        self.seen <= self.lines
    }
}

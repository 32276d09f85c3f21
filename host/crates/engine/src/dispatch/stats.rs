//! What one plugin's calls have come to since the host started.

use std::time::Duration;

use andon_model::{Cause, Disposition, EventId, Job};
use serde::{Deserialize, Serialize};

/// The upper bounds of a histogram's buckets, in microseconds.
pub const BOUNDS_US: [u64; 14] = [
    10,
    100,
    1000,
    2500,
    5000,
    10_000,
    25_000,
    100_000,
    250_000,
    1_000_000,
    5_000_000,
    30_000_000,
    300_000_000,
    u64::MAX,
];

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct Histogram {
    /// Each counts what is above the bound before its own.
    pub buckets: [u64; BOUNDS_US.len()],
    pub sum_us: u64,
}

impl Histogram {
    fn observe(&mut self, us: u64) {
        let bucket = BOUNDS_US.iter().take_while(|bound| **bound < us).count();
        self.buckets[bucket] += 1;
        self.sum_us += us;
    }

    pub fn add(&mut self, other: &Self) {
        add_each(&mut self.buckets, &other.buckets);
        self.sum_us += other.sum_us;
    }

    pub fn count(&self) -> u64 {
        self.buckets.iter().sum()
    }
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Stats {
    /// How calls have ended, in the order of [`Self::OUTCOMES`].
    pub calls: [u64; 6],
    pub call_time: Histogram,
    /// From an event's arrival until it is done.
    pub latency: Histogram,
    pub longest_call_us: u64,
    pub largest_instance_bytes: usize,
    pub running: usize,
    /// Whether the last call that failed, and the last call of all, were for a system event.
    pub failed_on_system: bool,
    pub ran_on_system: bool,
}

impl Stats {
    pub const OUTCOMES: [&str; 6] = ["done", "retry", "reject", "trap", "timeout", "limit"];

    /// Adds the same plugin's figures from another host. Of those that are held against a limit,
    /// the highest is kept.
    pub fn add(&mut self, other: &Self) {
        add_each(&mut self.calls, &other.calls);
        self.call_time.add(&other.call_time);
        self.latency.add(&other.latency);
        self.longest_call_us = self.longest_call_us.max(other.longest_call_us);
        self.largest_instance_bytes = self
            .largest_instance_bytes
            .max(other.largest_instance_bytes);
        self.running = self.running.max(other.running);
        self.failed_on_system |= other.failed_on_system;
        self.ran_on_system |= other.ran_on_system;
    }

    pub(super) fn note(
        &mut self,
        job: &Job,
        disposition: &Disposition,
        took: Duration,
        memory_bytes: usize,
        now_ms: i64,
    ) {
        let took_us = took.as_micros() as u64;
        self.ran_on_system = job.event.id == EventId::SYSTEM;
        // Its place in `OUTCOMES`.
        let outcome = match disposition {
            Disposition::Cancelled => return,
            Disposition::Done(_) => 0,
            Disposition::Waiting(failure) | Disposition::Dead(failure) => match failure.cause {
                Cause::Reject => 2,
                Cause::Trap => 3,
                Cause::Timeout => 4,
                Cause::Limit => 5,
                _ => 1,
            },
        };
        self.calls[outcome] += 1;
        if outcome > 0 {
            self.failed_on_system = self.ran_on_system;
        } else if job.progress.arrived_ms > 0 {
            let since_arrival_ms = (now_ms - job.progress.arrived_ms).max(0).cast_unsigned();
            self.latency.observe(took_us.max(since_arrival_ms * 1000));
        }
        self.call_time.observe(took_us);
        self.longest_call_us = self.longest_call_us.max(took_us);
        self.largest_instance_bytes = self.largest_instance_bytes.max(memory_bytes);
    }
}

fn add_each(totals: &mut [u64], others: &[u64]) {
    for (total, other) in totals.iter_mut().zip(others) {
        *total += other;
    }
}

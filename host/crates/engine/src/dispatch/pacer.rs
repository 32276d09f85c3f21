//! Spaces a plugin's calls evenly, so that no stretch of time holds more than its `rate` allows.
//!
//! Hosts that share a store book their time on the rate there, a few milliseconds at once. All
//! times here are on the steady clock.

use std::time::Duration;

use andon_model::{Name, Rate, RateLimiter};
use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{coordinator::Booking, services::Services};

/// Timers wake late. Making up for this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(5);
const BOOK_FOR: Duration = Duration::from_millis(20);

#[derive(Default)]
pub(super) struct Pacer {
    rate: Option<Rate>,
    limiter: RateLimiter,
    booked_until: Duration,
}

impl Pacer {
    /// The gap after the last call becomes that of the new rate.
    pub(super) fn set_rate(&mut self, rate: Option<Rate>) {
        if rate == self.rate {
            return;
        }
        let next = self.next_start().zip(self.rate).zip(rate);
        self.limiter = next.map_or_else(RateLimiter::default, |((next, old), new)| {
            RateLimiter::free_at((next + new.interval).saturating_sub(old.interval))
        });
        self.rate = rate;
        self.booked_until = Duration::ZERO;
    }

    pub(super) fn next_start(&self) -> Option<Duration> {
        self.limiter.next_free()
    }

    /// How long it would be until the last of this many calls could start.
    pub(super) fn wait_for(&self, calls: usize, now: Duration) -> Duration {
        let interval = self.rate.map_or(Duration::ZERO, |rate| rate.interval);
        self.limiter.wait(now) + interval.saturating_mul(calls.saturating_sub(1) as u32)
    }

    pub(super) fn allows_a_call(&self, now: Duration) -> bool {
        self.limiter.wait(now).is_zero()
    }

    /// Returns whether it had to book, after which the next call may have to wait.
    pub(super) fn book(&mut self, services: &Services, plugin: &Name) -> Result<bool> {
        let Some(Rate { interval }) = self.rate else {
            return Ok(false);
        };
        let now = services.now().steady;
        if now + self.limiter.wait(now) < self.booked_until {
            return Ok(false);
        }
        let length = interval * (BOOK_FOR.div_duration_f64(interval) as u32).max(1);
        let rate = xxh3_64_with_seed(plugin.as_bytes(), interval.as_nanos() as u64);
        let Some(wait) = services.coordinator.book(Booking {
            rate,
            length,
            only_if_free: false,
        })?
        else {
            return Ok(false);
        };
        let begins = services.now().steady + wait;
        self.limiter = RateLimiter::free_at(begins);
        self.booked_until = begins + length;
        Ok(true)
    }

    pub(super) fn start_call(&mut self, now: Duration) {
        if let Some(rate) = self.rate {
            self.limiter.take_catching_up(now, rate.interval, CATCH_UP);
        }
    }
}

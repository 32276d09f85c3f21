//! Spaces a plugin's calls evenly, so that no stretch of time holds more than its `rate` allows.
//!
//! Hosts that share a store book their turns in it, a few milliseconds' worth at a time.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::{config::Rate, event::Name, store::Postgres};

/// Timers wake late. Making up this much keeps a high rate from falling short.
const CATCH_UP: Duration = Duration::from_millis(5);
const BOOK_FOR: Duration = Duration::from_millis(20);

pub(super) struct Pacer {
    /// When the next call may start, at the rate that the last one started under.
    next: Option<(Instant, Rate)>,
    shared: Option<(Arc<Postgres>, Name)>,
    booked_until: Option<Instant>,
}

impl Pacer {
    pub(super) fn new(shared: Option<Arc<Postgres>>, plugin: &Name) -> Self {
        Self {
            next: None,
            shared: shared.map(|store| (store, plugin.clone())),
            booked_until: None,
        }
    }

    pub(super) fn next(&self, rate: Option<Rate>) -> Option<Instant> {
        let ((next, then), now) = (self.next?, rate?);
        (next + now.interval).checked_sub(then.interval)
    }

    pub(super) fn wait(&self, rate: Option<Rate>) -> Duration {
        self.next(rate).map_or(Duration::ZERO, |next| {
            next.saturating_duration_since(Instant::now())
        })
    }

    /// Returns whether it had to book, after which the next call may have to wait.
    pub(super) fn book(&mut self, rate: Option<Rate>) -> Result<bool> {
        let (Some((store, plugin)), Some(rate)) = (&self.shared, rate) else {
            return Ok(false);
        };
        if self
            .next
            .zip(self.booked_until)
            .is_some_and(|((next, then), until)| then == rate && next.max(Instant::now()) < until)
        {
            return Ok(false);
        }
        let stretch = rate.interval * (BOOK_FOR.div_duration_f64(rate.interval) as u32).max(1);
        let name = xxh3_64_with_seed(plugin.as_bytes(), rate.interval.as_nanos() as u64);
        let wait = store.wait(store.book(name, stretch, false))?;
        let begins = Instant::now() + wait;
        (self.next, self.booked_until) = (Some((begins, rate)), Some(begins + stretch));
        Ok(true)
    }

    pub(super) fn start(&mut self, rate: Option<Rate>) {
        self.next = rate.map(|rate| {
            let now = Instant::now();
            (
                self.next(Some(rate))
                    .map_or(now, |next| next.max(now - CATCH_UP))
                    + rate.interval,
                rate,
            )
        });
    }
}

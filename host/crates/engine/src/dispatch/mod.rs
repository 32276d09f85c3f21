//! Decides which of a plugin's events runs next, and what follows from each call.
//!
//! Every plugin has a runner on a thread of its own. So the operating system shares the CPU between
//! plugins, not between calls, and one plugin's backlog costs the others nothing.

mod backlog;
mod breaker;
mod call;
mod halt;
mod health;
mod host_failure;
mod lanes;
mod messages;
mod pacer;
#[cfg(test)]
mod properties;
mod queue;
mod reporter;
mod retry;
mod run_loop;
mod runaway;
mod runner;
mod serving;
mod stats;
mod waiters;

pub use self::stats::{BOUNDS_US, Histogram, Stats};
pub(crate) use self::{
    messages::{Assignment, GivenJob, Health, Outcome, Report, SharedLimits, Wiring},
    runner::{Halted, Runner},
};

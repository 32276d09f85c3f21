//! A seeded simulation of the real engine.
//!
//! One seed decides a workload, its faults, and the order in which every task of every host runs.
//! The store is in memory, the plugins are scripted and the clock is simulated, so a run takes
//! milliseconds and can be repeated exactly. See `docs/simulation.md`.

mod clock;
#[cfg(test)]
mod conformance;
mod coordinator;
mod deployment;
mod faulty_store;
mod host;
mod ledger;
pub mod memory_store;
mod operator;
mod producer;
mod run;
mod scenario;
mod scheduler;
mod script;
#[cfg(test)]
mod seeds;
mod service;
mod trace;
mod world;

pub use self::{
    run::{RunReport, run_seed},
    trace::Tally,
};

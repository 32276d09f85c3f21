//! What all parts of one run share, and what outlives every host.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering::Relaxed},
};

use parking_lot::Mutex;

use crate::{
    clock::Clock,
    ledger::Ledger,
    scenario::{Scenario, chance},
    trace::Trace,
};

pub struct World {
    pub scenario: Arc<Scenario>,
    pub clock: Arc<Clock>,
    pub trace: Arc<Trace>,
    pub ledger: Mutex<Ledger>,
    have_faults_stopped: AtomicBool,
}

impl World {
    pub fn new(scenario: Scenario, keeps_trace: bool) -> Self {
        let scenario = Arc::new(scenario);
        let clock = Arc::new(Clock::default());
        let trace = Arc::new(Trace::new(clock.clone(), keeps_trace));
        let ledger = Mutex::new(Ledger::new(scenario.clone(), trace.clone()));
        Self {
            scenario,
            clock,
            trace,
            ledger,
            have_faults_stopped: AtomicBool::new(false),
        }
    }

    /// Whether a fault with these odds happens now.
    pub fn strikes(&self, odds: f64) -> bool {
        odds > 0.0 && !self.have_faults_stopped.load(Relaxed) && chance(odds)
    }

    pub fn stop_faults(&self) {
        self.have_faults_stopped.store(true, Relaxed);
        self.trace.note("faults stop", "");
    }
}

//! One plugin's idle instances. An instance is reused within its tenant only, and only by its own version.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use foldhash::HashMap;

use super::{Cells, Grants, Instance};
use crate::event::Name;

/// Each holds a few memory mappings, of which Linux allows a process 65,530.
const MAX_IDLE: usize = 2048;
/// An instance that goes unused from one sweep to the next is dropped.
const SWEEP: Duration = Duration::from_secs(30);

type Idle = HashMap<Name, Vec<Box<Instance>>>;

pub struct Pool {
    grants: Arc<Grants>,
    cells: Arc<Cells>,
    /// Used since the last sweep, and not used since.
    idle: [Idle; 2],
    count: usize,
    swept: Instant,
}

impl Pool {
    pub fn new(grants: Arc<Grants>, cells: Arc<Cells>) -> Self {
        Self {
            grants,
            cells,
            idle: Default::default(),
            count: 0,
            swept: Instant::now(),
        }
    }

    pub fn take(&mut self, tenant: &Name) -> Box<Instance> {
        let idle = self
            .idle
            .iter_mut()
            .find_map(|idle| idle.get_mut(tenant)?.pop());
        self.count -= usize::from(idle.is_some());
        idle.unwrap_or_else(|| {
            Instance::new(self.grants.clone(), self.cells.clone(), tenant.clone())
        })
    }

    pub fn put(&mut self, instance: Box<Instance>) {
        let kept = (instance.is_reusable() && Arc::ptr_eq(instance.grants(), &self.grants))
            .then_some(instance);
        // Others make way for the one just used, which is the likeliest to be needed next.
        while self.count >= MAX_IDLE || (self.count > 0 && self.grants.account.is_tight()) {
            let evicted = self
                .idle
                .iter_mut()
                .rev()
                .find_map(|idle| idle.extract_if(|_, _| true).next());
            self.count -= evicted.map_or(0, |(_, instances)| instances.len());
        }
        if let Some(instance) = kept {
            self.idle[0]
                .entry(instance.tenant().clone())
                .or_default()
                .push(instance);
            self.count += 1;
        }
    }

    /// Sweeps if it is time. Returns when to call again, if there is anything left to sweep.
    pub fn sweep(&mut self) -> Option<Duration> {
        if self.swept.elapsed() >= SWEEP {
            self.idle[1] = std::mem::take(&mut self.idle[0]);
            self.count = self.idle[1].values().map(Vec::len).sum();
            self.swept = Instant::now();
        }
        (self.count > 0).then(|| SWEEP.saturating_sub(self.swept.elapsed()))
    }
}

//! One version's idle instances. An instance is reused only within its tenant.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::StateCache;
use andon_model::Name;
use foldhash::HashMap;

use crate::{compile::Code, grants::Grants, instance::Instance};

/// Each instance holds a few memory mappings, of which Linux allows a process 65,530.
const MAX_IDLE: usize = 2048;
/// An instance that goes unused from one sweep to the next is dropped.
const SWEEP_EVERY: Duration = Duration::from_secs(30);

type ByTenant = HashMap<Name, Vec<Box<Instance>>>;

pub(crate) struct Pool {
    code: Code,
    grants: Arc<Grants>,
    state: Arc<StateCache>,
    /// Used since the last sweep.
    recent: ByTenant,
    /// Not used since the last sweep.
    stale: ByTenant,
    idle_count: usize,
    swept_at: Instant,
    is_closed: bool,
}

impl Pool {
    pub(crate) fn new(code: Code, grants: Arc<Grants>, state: Arc<StateCache>) -> Self {
        Self {
            code,
            grants,
            state,
            recent: ByTenant::default(),
            stale: ByTenant::default(),
            idle_count: 0,
            swept_at: Instant::now(),
            is_closed: false,
        }
    }

    pub(crate) fn take(&mut self, tenant: &Name) -> Box<Instance> {
        let pop = |idle: &mut ByTenant| idle.get_mut(tenant)?.pop();
        if let Some(instance) = pop(&mut self.recent).or_else(|| pop(&mut self.stale)) {
            self.idle_count -= 1;
            return instance;
        }
        Box::new(Instance::new(
            self.code.clone(),
            self.grants.clone(),
            self.state.clone(),
            tenant.clone(),
        ))
    }

    pub(crate) fn put(&mut self, instance: Box<Instance>) {
        // One that is not kept is dropped first, as that may free memory enough.
        let kept = (!self.is_closed && instance.is_reusable()).then_some(instance);
        // Others make way for the one just used, which is the likeliest to be needed next.
        while self.idle_count >= MAX_IDLE || (self.idle_count > 0 && self.grants.account.is_tight())
        {
            self.evict_one_tenant();
        }
        if let Some(instance) = kept {
            self.recent
                .entry(instance.tenant().clone())
                .or_default()
                .push(instance);
            self.idle_count += 1;
        }
    }

    /// Frees the idle instances, and keeps none from now on, so that the next version has their
    /// memory even while a call on this one goes on.
    pub(crate) fn close(&mut self) {
        self.is_closed = true;
        self.recent.clear();
        self.stale.clear();
        self.idle_count = 0;
    }

    fn evict_one_tenant(&mut self) {
        let idle = if self.stale.is_empty() {
            &mut self.recent
        } else {
            &mut self.stale
        };
        if let Some((_, instances)) = idle.extract_if(|_, _| true).next() {
            self.idle_count -= instances.len();
        }
    }

    /// Sweeps if it is time. Returns when to call again, if there is anything left to sweep.
    pub(crate) fn sweep(&mut self) -> Option<Duration> {
        if self.swept_at.elapsed() >= SWEEP_EVERY {
            self.stale = std::mem::take(&mut self.recent);
            self.idle_count = self.stale.values().map(Vec::len).sum();
            self.swept_at = Instant::now();
        }
        (self.idle_count > 0).then(|| SWEEP_EVERY.saturating_sub(self.swept_at.elapsed()))
    }
}

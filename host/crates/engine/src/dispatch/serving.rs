//! The version that a runner serves, and all that is known of it.

use std::{collections::BTreeSet, rc::Rc, sync::Arc};

use andon_model::{EventId, Policy, Subscription, Version};

use super::{
    health::VersionHealth,
    messages::{Assignment, Health},
    pacer::Pacer,
    runaway::RunawayGuard,
};
use crate::{
    executor::{Executor, Plugin},
    state_cache::StateCache,
};

pub(super) struct Serving {
    assignment: Assignment,
    /// That of the assignment's plugin.
    executor: Option<Rc<dyn Executor>>,
    pub subscriptions_elsewhere: BTreeSet<Subscription>,
    pub health: VersionHealth,
    pub runaway: RunawayGuard,
    pub pacer: Pacer,
}

/// What becomes of a job whose turn it is.
pub(super) enum Handling {
    Call(Arc<dyn Plugin>, Rc<dyn Executor>),
    /// Only another host's version subscribes to it.
    AwaitOtherVersion,
    Retired,
    NotSubscribed,
}

impl Serving {
    pub(super) fn new(store_limit_bytes: u64) -> Self {
        Self {
            assignment: Assignment::default(),
            executor: None,
            subscriptions_elsewhere: BTreeSet::new(),
            health: VersionHealth::default(),
            runaway: RunawayGuard::new(store_limit_bytes),
            pacer: Pacer::default(),
        }
    }

    /// Returns whether the code or the config has changed.
    pub(super) fn assign(&mut self, new: Assignment, state: &Arc<StateCache>) -> bool {
        let old_version = self.version();
        let old = std::mem::replace(&mut self.assignment, new);
        let new = &self.assignment;

        if old_version != self.version() {
            self.health = VersionHealth::new(new.on_probation);
            self.runaway.reset();
        } else if !new.on_probation {
            self.health.end_probation();
        }
        if new.paused {
            self.runaway.reset();
        }
        let is_resumed = old.paused && !new.paused;
        if is_resumed || self.policy().is_some_and(|policy| policy.breaker == 0) {
            self.health.breaker.close();
        }
        if let Some(plugin) = &new.plugin {
            self.pacer.set_rate(plugin.info().policy.rate);
        }

        let address = |plugin: &Arc<dyn Plugin>| Arc::as_ptr(plugin).cast::<()>();
        let has_changed = old.plugin.as_ref().map(address) != new.plugin.as_ref().map(address);
        if has_changed {
            if let Some(replaced) = &self.executor {
                replaced.retire();
            }
            self.executor = new
                .plugin
                .as_ref()
                .map(|plugin| plugin.executor(state.clone()));
        }
        has_changed
    }

    pub(super) fn version(&self) -> Option<Version> {
        self.assignment
            .plugin
            .as_ref()
            .map(|plugin| plugin.info().version)
    }

    pub(super) fn policy(&self) -> Option<&Policy> {
        self.assignment
            .plugin
            .as_ref()
            .map(|plugin| &plugin.info().policy)
    }

    pub(super) fn executor(&self) -> Option<&dyn Executor> {
        self.executor.as_deref()
    }

    pub(super) fn current_health(&self) -> Health {
        if self.runaway.has_tripped() {
            Health::Runaway
        } else {
            self.health.health()
        }
    }

    /// Why no job may start, in words for a caller who waits.
    pub(super) fn obstacle(&self) -> Option<&'static str> {
        if self.health.health() == Health::FailedProbation {
            Some("the plugin is stopping")
        } else if self.assignment.retired {
            None
        } else if self.assignment.plugin.is_none() {
            Some("the plugin's file is missing")
        } else if self.assignment.paused || self.runaway.has_tripped() {
            Some("the plugin is paused")
        } else {
            None
        }
    }

    /// Whether another call may begin beside those that are running.
    pub(super) fn has_slot(&self, running: usize, steady_ms: i64) -> bool {
        match (self.policy(), self.health.breaker.probe_ms()) {
            (None, _) => true,
            (Some(_), Some(probe_ms)) => running == 0 && probe_ms <= steady_ms,
            (Some(policy), None) => running < policy.concurrency,
        }
    }

    pub(super) fn handling(&self, id: EventId) -> Handling {
        if let (Some(plugin), Some(executor)) = (&self.assignment.plugin, &self.executor)
            && plugin.info().handles(id)
        {
            Handling::Call(plugin.clone(), executor.clone())
        } else if self.assignment.retired {
            Handling::Retired
        } else if self
            .subscriptions_elsewhere
            .iter()
            .any(|wanted| wanted.covers(id))
        {
            Handling::AwaitOtherVersion
        } else {
            Handling::NotSubscribed
        }
    }
}

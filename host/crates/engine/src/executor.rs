//! What the engine needs of a plugin's code, and what it offers that code during a call.

use std::{any::Any, rc::Rc, sync::Arc, time::Duration};

use andon_model::{CallLimits, Catalogue, EventId, Job, Policy, Subscription, Verdict, Version};
use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use crate::{
    alerts,
    cascade::Cascades,
    services::Services,
    state_cache::StateCache,
    timers::{is_stale_timer, spend_timer},
};

/// One version of a plugin, with its config, ready to be called.
pub trait Plugin: Any + Send + Sync {
    fn info(&self) -> &PluginInfo;

    /// Called on the runner's thread, where the executor then stays.
    fn executor(&self, state: Arc<StateCache>) -> Rc<dyn Executor>;
}

pub struct PluginInfo {
    pub version: Version,
    /// The version as its author names it.
    pub label: String,
    pub subscriptions: Vec<Subscription>,
    pub policy: Policy,
    pub limits: CallLimits,
    /// Whether its calls commit in other databases, before the engine commits their outcomes.
    pub uses_sql: bool,
    /// The modules as they were configured when it was loaded.
    pub catalogue: Arc<Catalogue>,
}

impl PluginInfo {
    pub fn handles(&self, id: EventId) -> bool {
        id == EventId::TIMER || self.subscriptions.iter().any(|wanted| wanted.covers(id))
    }
}

/// Runs one version's calls. Several may be under way at once, all on one thread.
pub trait Executor {
    /// It must get the data from [`Call::input`], and pass the verdict through [`Call::conclude`]
    /// before it commits anything elsewhere. The future may be dropped at any point.
    fn call<'a>(&'a self, call: &'a Call) -> LocalBoxFuture<'a, CallReport>;

    /// Frees what has long gone unused. Returns when to call it again, if anything is left.
    fn drop_idle(&self) -> Option<Duration> {
        None
    }

    /// Says that another version has taken over. Calls that are running go on, and no more begin.
    fn retire(&self) {}
}

pub struct CallReport {
    /// `Err` means that the host failed, and not the plugin. It is then not known what the call
    /// did outside, and the job spends no attempt.
    pub verdict: Result<Verdict>,
    /// What the instance that ran the call holds.
    pub memory_bytes: usize,
}

/// One job's call.
pub struct Call {
    pub job: Job,
    /// Whether the job may have had a call before whose end was never seen, as before a crash.
    pub is_in_doubt: bool,
    pub(crate) context: Rc<CallContext>,
}

/// What all of a runner's calls share.
pub(crate) struct CallContext {
    pub services: Services,
    pub state: Arc<StateCache>,
    pub cascades: Arc<Cascades>,
}

impl Call {
    /// The data to call the plugin with. `None` if there is nothing left to call it for: the event
    /// is a timer that was cancelled, or the recheck of an alert that is no longer open.
    pub fn input(&self) -> Result<Option<String>> {
        let event = &self.job.event;
        let state = &self.context.state;
        if event.id == EventId::RECHECK {
            return alerts::recheck_data(state, event);
        }
        Ok((!is_stale_timer(state, event)?).then(|| event.data.clone()))
    }

    /// Applies the engine's own rules to what the plugin has answered.
    pub fn conclude(&self, verdict: Verdict) -> Result<Verdict> {
        let Verdict::Done(mut effects) = verdict else {
            return Ok(verdict);
        };
        let event = &self.job.event;
        spend_timer(&self.context.state, event, &mut effects)?;
        Ok(
            match self
                .context
                .cascades
                .admit(event, effects.undelayed_emits())
            {
                Ok(()) => Verdict::Done(effects),
                Err(failure) => Verdict::Reject(failure),
            },
        )
    }

    /// Whether it is certain that no other host has been given this job since the call began.
    pub fn is_leased(&self) -> bool {
        self.context.services.coordinator.is_leased()
    }

    pub fn store_id(&self) -> u64 {
        self.context.services.store.id()
    }
}

//! A plugin that has been compiled and has described itself.

use std::{rc::Rc, sync::Arc};

use andon_engine::{Executor, Plugin, PluginInfo, StateCache};
use andon_model::{CallLimits, EventId, Subscription};
use anyhow::{Result, bail};

use crate::{
    bindings as wit, compile::Code, config::PluginConfig, executor::WasmExecutor, grants::Grants,
    instance::Instance, log::truncate, pool::Pool,
};

const MAX_LABEL_BYTES: usize = 100;

/// One version of a plugin, with its config, ready to be called.
pub struct WasmPlugin {
    info: PluginInfo,
    code: Code,
    grants: Arc<Grants>,
}

impl WasmPlugin {
    /// Asks the code for its manifest. An error says what is wrong in the author's terms.
    pub(crate) async fn describe(code: Code, grants: Grants) -> Result<Self> {
        let grants = Arc::new(grants);
        let manifest = match Instance::describe(code.clone(), grants.clone()).await? {
            Ok(manifest) => manifest,
            Err(failure) => bail!("it failed while describing itself: {}", failure.reason),
        };
        let mut subscriptions: Vec<_> = manifest
            .subscriptions
            .into_iter()
            .map(Subscription::from)
            .collect();
        subscriptions.sort_unstable();
        subscriptions.dedup();
        let config = &grants.config;
        let policy = config.policy(&manifest.defaults)?;
        let limits = CallLimits {
            timeout_ms: config.timeout.ms(),
            memory_bytes: config.memory.0,
            concurrency: policy.concurrency,
        };
        let info = PluginInfo {
            version: code.version,
            label: truncate(manifest.version, MAX_LABEL_BYTES),
            subscriptions,
            policy,
            limits,
            uses_sql: grants.uses_sql(),
            catalogue: grants.envelope.catalogue.clone(),
        };
        Ok(Self { info, code, grants })
    }

    /// The config that it was loaded with.
    pub fn config(&self) -> &PluginConfig {
        &self.grants.config
    }

    pub(crate) fn code(&self) -> &Code {
        &self.code
    }

    pub(crate) fn new_pool(&self, state: Arc<StateCache>) -> Pool {
        Pool::new(self.code.clone(), self.grants.clone(), state)
    }
}

impl Plugin for WasmPlugin {
    fn info(&self) -> &PluginInfo {
        &self.info
    }

    fn executor(&self, state: Arc<StateCache>) -> Rc<dyn Executor> {
        Rc::new(WasmExecutor::new(self.grants.clone(), self.new_pool(state)))
    }
}

impl From<wit::types::Subscription> for Subscription {
    fn from(subscription: wit::types::Subscription) -> Self {
        match subscription {
            wit::types::Subscription::Event(id) => Self::Event(EventId(id)),
            wit::types::Subscription::Module(module) => Self::Module(module),
        }
    }
}

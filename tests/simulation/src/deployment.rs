//! The plugins folder. A file is a few bytes that say how its version behaves.

use std::{
    any::Any,
    collections::{BTreeMap, BTreeSet},
    rc::Rc,
    sync::Arc,
    time::Duration,
};

use andon_engine::{
    Deployment, Executor, Plugin, PluginFile, PluginInfo, PluginSource, SourceSummary, StateCache,
};
use andon_model::{CallLimits, Name, Order, Policy, Version};
use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use bytes::Bytes;

use crate::{
    scenario::{ORDERS, PluginPlan},
    script::{Behaviour, Script},
    world::World,
};

const BEHAVIOURS: [Behaviour; 3] = [Behaviour::Works, Behaviour::FailsAll, Behaviour::RejectsAll];
const LONGEST_LOAD: Duration = Duration::from_millis(5);

/// What an operator puts in the place of a plugin's file.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Release {
    Loads(Behaviour, Order),
    Corrupt,
    Missing,
}

#[derive(Clone)]
pub struct Folder {
    world: Arc<World>,
    files: BTreeMap<Name, PluginFile>,
    last_version: u64,
}

impl Folder {
    pub fn new(world: Arc<World>) -> Self {
        let mut folder = Self {
            world: world.clone(),
            files: BTreeMap::new(),
            last_version: 0,
        };
        for plugin in &world.scenario.plugins {
            folder.put(
                &plugin.name,
                Release::Loads(Behaviour::Works, plugin.policy.order),
            );
        }
        folder
    }

    pub fn put(&mut self, plugin: &Name, release: Release) {
        self.last_version += 1;
        let bytes = match release {
            Release::Loads(behaviour, order) => {
                self.world.ledger.lock().allow_order(plugin, order);
                Bytes::from(vec![behaviour as u8, order as u8])
            }
            Release::Corrupt => Bytes::new(),
            Release::Missing => {
                self.files.remove(plugin);
                return;
            }
        };
        self.files.insert(
            plugin.clone(),
            PluginFile {
                version: Version(self.last_version),
                bytes,
            },
        );
    }

    pub fn has_file(&self, plugin: &Name) -> bool {
        self.files.contains_key(plugin)
    }
}

impl Deployment for Folder {
    fn plugins(&self) -> BTreeSet<Name> {
        self.files.keys().cloned().collect()
    }

    fn source(&self, name: &Name) -> Arc<dyn PluginSource> {
        let plan = self
            .world
            .scenario
            .plugins
            .iter()
            .find(|plan| plan.name == name);
        Arc::new(Source {
            world: self.world.clone(),
            plan: plan.expect("every plugin is in the scenario").clone(),
            file: self.files.get(name).cloned(),
        })
    }
}

struct Source {
    world: Arc<World>,
    plan: PluginPlan,
    file: Option<PluginFile>,
}

impl Source {
    fn version(&self) -> Option<Version> {
        self.file.as_ref().map(|file| file.version)
    }
}

#[async_trait]
impl PluginSource for Source {
    fn summary(&self) -> SourceSummary {
        SourceSummary {
            file_name: self.plan.name.to_string(),
            has_file: self.file.is_some(),
            version: self.version(),
            is_configured: true,
        }
    }

    fn is_same_as(&self, other: &dyn PluginSource) -> bool {
        (other as &dyn Any)
            .downcast_ref::<Self>()
            .is_some_and(|other| other.version() == self.version())
    }

    async fn read_file(&self) -> Result<PluginFile> {
        self.file.clone().context("the file is gone")
    }

    async fn load(
        &self,
        file: PluginFile,
        _serving: Option<Arc<dyn Plugin>>,
    ) -> Result<Arc<dyn Plugin>> {
        self.world.clock.sleep_up_to(LONGEST_LOAD).await;
        let [behaviour, order] = file.bytes[..] else {
            bail!("the file is corrupt");
        };
        let plan = &self.plan;
        self.world.trace.note(
            "load",
            format_args!("{} version {}", plan.name, file.version.0),
        );
        let info = PluginInfo {
            version: file.version,
            label: String::new(),
            subscriptions: plan.subscriptions.clone(),
            policy: Policy {
                order: ORDERS[usize::from(order)],
                ..plan.policy.clone()
            },
            limits: CallLimits {
                timeout_ms: 10_000,
                memory_bytes: 0,
                concurrency: plan.policy.concurrency,
            },
            uses_sql: plan.uses_sql,
            catalogue: Arc::default(),
        };
        Ok(Arc::new(ScriptedPlugin {
            world: self.world.clone(),
            name: plan.name.clone(),
            behaviour: BEHAVIOURS[usize::from(behaviour)],
            info,
        }))
    }
}

struct ScriptedPlugin {
    world: Arc<World>,
    name: Name,
    behaviour: Behaviour,
    info: PluginInfo,
}

impl Plugin for ScriptedPlugin {
    fn info(&self) -> &PluginInfo {
        &self.info
    }

    fn executor(&self, state: Arc<StateCache>) -> Rc<dyn Executor> {
        Rc::new(Script {
            world: self.world.clone(),
            plugin: self.name.clone(),
            behaviour: self.behaviour,
            uses_sql: self.info.uses_sql,
            state,
        })
    }
}

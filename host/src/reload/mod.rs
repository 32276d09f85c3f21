//! Replaces plugins while events flow. The only notify.
//!
//! The folder's contents decide, by hash. A call ends on the version it began with, and a file that
//! fails to load never displaces one that works.

mod config_file;
mod folder;
mod keeper;
mod load;
mod orders;
mod prompt;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::sync::{mpsc, oneshot, watch};

pub use self::{
    config_file::ConfigFile,
    folder::{Folder, Wanted},
    load::load_file,
    orders::PluginOrder,
};
use self::{keeper::Keeper, prompt::Prompt};
use crate::{
    config::{Config, Order},
    dispatch::{Halted, Runner, Stats},
    event::{EventId, Name, Subscription},
    pipeline::Pipeline,
    sandbox::Sandbox,
    store::{Deed, PluginRecord, Version},
};

const PRUNE_CACHE_EVERY: Duration = Duration::from_secs(60);

/// A plugin as operators see it.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub status: Status,
    pub version: Option<Version>,
    pub previous: Option<Version>,
    pub label: Option<String>,
    /// Why the file is not the version that serves.
    pub error: Option<String>,
    /// Whether that is a rollback.
    pub rolled_back: bool,
    pub subscriptions: Vec<Subscription>,
    pub order: Order,
    pub limits: Option<CallLimits>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct CallLimits {
    pub timeout_ms: i64,
    pub memory_bytes: u64,
    pub concurrency: usize,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Loading,
    Serving,
    Paused,
    BreakerOpen,
    Missing,
    Refused,
    Retired,
}

impl View {
    pub fn subscribes_to(&self, id: EventId) -> bool {
        self.subscriptions.iter().any(|wanted| wanted.covers(id))
    }
}

type OrderWithReply = (PluginOrder, Deed, oneshot::Sender<Result<()>>);

/// The ends of one plugin's keeper.
#[derive(Clone)]
struct Slot {
    wanted: watch::Sender<Wanted>,
    /// The plugin as any host of the service last saved it.
    elsewhere: watch::Sender<Option<PluginRecord>>,
    orders: mpsc::UnboundedSender<OrderWithReply>,
    view: watch::Receiver<View>,
    runner: Runner,
}

/// Every plugin that has a file, or once had one that loaded.
pub struct Plugins {
    pipeline: Arc<Pipeline>,
    sandbox: Arc<Sandbox>,
    slots: Mutex<BTreeMap<Name, Slot>>,
    /// Held while runners may be started.
    rescanning: tokio::sync::Mutex<()>,
}

impl Plugins {
    pub fn new(pipeline: Arc<Pipeline>, sandbox: Sandbox) -> Arc<Self> {
        Arc::new(Self { pipeline, sandbox: Arc::new(sandbox), slots: Mutex::default(), rescanning: Default::default() })
    }

    /// Returns once every file has loaded or been refused, and goes on following the folder and the config.
    pub async fn start(self: &Arc<Self>, mut config_file: ConfigFile) -> Result<()> {
        let config = config_file.current();
        let mut folder = Folder::new(config.plugins_dir.clone());
        let mut prompt = Prompt::new(config.plugins_dir.clone());
        let records = self.pipeline.store.blocking(|store| store.plugins()).await?;
        self.rescan(&mut folder, &config, records)?;
        for name in config.plugins.keys().filter(|name| !self.slots.lock().contains_key(*name)) {
            tracing::warn!("[plugins.{name}] has no file in {} yet", config.plugins_dir.display());
        }

        let plugins = self.clone();
        tokio::spawn(async move {
            let mut pruned = Instant::now();
            let mut stall = plugins.pipeline.stalls().watch("reloading plugins");
            loop {
                prompt.next().await;
                let config = config_file.refresh();
                let (records, turn) = (plugins.elsewhere().await, plugins.rescanning.lock().await);
                stall.check(plugins.rescan(&mut folder, &config, records));
                drop(turn);
                if pruned.elapsed() > PRUNE_CACHE_EVERY {
                    let views = plugins.views().into_values();
                    plugins
                        .sandbox
                        .retain_cached(&views.flat_map(|view| [view.version, view.previous]).flatten().collect());
                    pruned = Instant::now();
                }
            }
        });

        let views: Vec<_> = self.slots.lock().values().map(|slot| slot.view.clone()).collect();
        for mut view in views {
            let _ = view.wait_for(|view| view.status != Status::Loading).await;
        }
        Ok(())
    }

    /// Empty unless the store is shared, and answers at once.
    async fn elsewhere(&self) -> BTreeMap<Name, PluginRecord> {
        let Some(store) = self.pipeline.store.shared() else { return BTreeMap::new() };
        tokio::time::timeout(Duration::from_secs(1), store.newest_plugins())
            .await
            .ok()
            .and_then(Result::ok)
            .unwrap_or_default()
    }

    /// Tells each keeper what is wanted of it, starting those that are new.
    fn rescan(&self, folder: &mut Folder, config: &Config, mut records: BTreeMap<Name, PluginRecord>) -> Result<()> {
        tokio::task::block_in_place(|| folder.scan())?;
        let mut slots = self.slots.lock();
        let names: BTreeSet<Name> = folder.plugins(config).chain(slots.keys().chain(records.keys()).cloned()).collect();
        for name in names {
            let (wanted, record) = (folder.wanted(&name, config), records.remove(&name));
            let Some(slot) = slots.get(&name) else {
                if wanted.file.is_some() || record.is_some() {
                    let slot = Keeper::spawn(name.clone(), wanted, record, self.pipeline.clone(), self.sandbox.clone());
                    slots.insert(name.clone(), slot.with_context(|| format!("plugin {name}"))?);
                }
                continue;
            };
            if record.is_some() && *slot.elsewhere.borrow() != record {
                slot.elsewhere.send_replace(record);
            }
            let never_loaded = slot.elsewhere.borrow().is_none()
                && matches!(*slot.view.borrow(), View { status: Status::Missing, version: None, .. });
            if never_loaded && wanted.file.is_none() && slot.wanted.borrow().file.is_none() {
                slots.remove(&name);
            } else if *slot.wanted.borrow() != wanted {
                slot.wanted.send_replace(wanted);
            }
        }
        Ok(())
    }

    pub fn views(&self) -> BTreeMap<Name, View> {
        self.slots.lock().iter().map(|(name, slot)| (name.clone(), slot.view.borrow().clone())).collect()
    }

    pub fn stats(&self) -> BTreeMap<Name, Stats> {
        self.slots.lock().iter().map(|(name, slot)| (name.clone(), slot.runner.stats())).collect()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.slots.lock().contains_key(name)
    }

    /// Returns once the order has been carried out and committed.
    pub async fn order(&self, name: &str, order: PluginOrder, deed: Deed) -> Result<()> {
        let (reply, done) = oneshot::channel();
        if let Some(slot) = self.slots.lock().get(name) {
            let _ = slot.orders.send((order, deed, reply));
        } else {
            drop(reply);
        }
        done.await.with_context(|| format!("there is no plugin named {name}"))?
    }

    /// Stops every plugin, and lets no new one start, until the guards are dropped.
    pub async fn halt_all(&self) -> (Vec<Halted>, tokio::sync::MutexGuard<'_, ()>) {
        let turn = self.rescanning.lock().await;
        (self.halt(|_| true).await, turn)
    }

    /// Stops the plugins that `chosen` picks, until the guards are dropped.
    pub async fn halt(&self, chosen: impl Fn(&Name) -> bool) -> Vec<Halted> {
        let runners: Vec<_> =
            self.slots.lock().iter().filter(|(name, _)| chosen(name)).map(|(_, slot)| slot.runner.clone()).collect();
        futures_util::future::join_all(runners.iter().map(Runner::halt)).await
    }
}

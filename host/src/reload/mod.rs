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
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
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
use self::{
    keeper::{Keeper, Past},
    prompt::Prompt,
};
use crate::{
    config::{Config, Order},
    dispatch::{Halted, Runner, Stats},
    event::{EventId, Name, Subscription},
    pipeline::{Interest, Pipeline},
    sandbox::Sandbox,
    store::{Count, Deed, PluginRecord, ServicePlugin, Version},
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
    /// Whether events have been kept for it though it has never loaded.
    #[serde(default)]
    pub has_kept_events: bool,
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
    /// Held, since its delayed events multiply without end.
    Runaway,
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
    subscriptions_elsewhere: BTreeSet<Subscription>,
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
    scan: tokio::sync::Mutex<Scan>,
    /// What a shared store's `plugins_stamp` was before this host last read the other hosts' plugins.
    followed_stamp: AtomicI64,
}

/// The plugins folder and the config, as they were last seen.
pub struct Scan {
    folder: Folder,
    config: Arc<Config>,
}

impl Plugins {
    pub fn new(pipeline: Arc<Pipeline>, sandbox: Sandbox, config: Arc<Config>) -> Arc<Self> {
        Arc::new(Self {
            pipeline,
            sandbox: Arc::new(sandbox),
            slots: Mutex::default(),
            scan: Scan {
                folder: Folder::new(config.plugins_dir.clone()),
                config,
            }
            .into(),
            followed_stamp: AtomicI64::new(0),
        })
    }

    /// Returns once every file has loaded or been refused, and goes on following the folder and the config.
    pub async fn start(self: &Arc<Self>, mut config_file: ConfigFile) -> Result<()> {
        let config = config_file.current();
        let mut prompt = Prompt::new(config.plugins_dir.clone());
        self.start_remembered().await?;
        self.rescan(config.clone()).await?;
        self.read_other_hosts().await?;
        for name in config
            .plugins
            .keys()
            .filter(|name| !self.slots.lock().contains_key(*name))
        {
            tracing::warn!(
                "[plugins.{name}] has no file in {} yet",
                config.plugins_dir.display()
            );
        }

        let plugins = self.clone();
        tokio::spawn(async move {
            let mut pruned = Instant::now();
            let mut stall = plugins.pipeline.stalls().watch("reloading plugins");
            let mut config_stall = plugins.pipeline.stalls().watch("reloading the config");
            loop {
                prompt.next().await;
                // While the store is down the folder is still followed, and the gate reports the store.
                let _ =
                    tokio::time::timeout(Duration::from_secs(1), plugins.read_other_hosts()).await;
                stall.check(plugins.rescan(config_file.refresh(&mut config_stall)).await);
                if pruned.elapsed() > PRUNE_CACHE_EVERY {
                    let views = plugins.views().into_values();
                    plugins.sandbox.retain_cached(
                        &views
                            .flat_map(|view| [view.version, view.previous])
                            .flatten()
                            .collect(),
                    );
                    pruned = Instant::now();
                }
            }
        });

        let views: Vec<_> = self
            .slots
            .lock()
            .values()
            .map(|slot| slot.view.clone())
            .collect();
        for mut view in views {
            let _ = view.wait_for(|view| view.status != Status::Loading).await;
        }
        Ok(())
    }

    /// Starts a keeper for each plugin that the store has a record of, or has kept events for.
    async fn start_remembered(&self) -> Result<()> {
        let (mut records, counts) = self
            .pipeline
            .store
            .blocking(|store| Ok((store.plugins()?, store.counts()?)))
            .await?;
        let mut scan = self.scan.lock().await;
        tokio::task::block_in_place(|| scan.folder.scan())?;
        let names: BTreeSet<Name> = records
            .keys()
            .chain(counts.plugins_with(Count::Waiting))
            .cloned()
            .collect();
        for name in names {
            let past = records.remove(&name).map_or(Past::KeptEvents, Past::Loaded);
            self.start_keeper(&scan, &name, past)?;
        }
        Ok(())
    }

    fn start_keeper(&self, scan: &Scan, name: &Name, past: Past) -> Result<()> {
        let wanted = scan.folder.wanted(name, &scan.config);
        let slot = Keeper::spawn(
            name.clone(),
            wanted,
            past,
            self.pipeline.clone(),
            self.sandbox.clone(),
        );
        self.slots.lock().insert(
            name.clone(),
            slot.with_context(|| format!("plugin {name}"))?,
        );
        Ok(())
    }

    /// Tells each keeper what is wanted of it, starting those that are new.
    async fn rescan(&self, config: Arc<Config>) -> Result<()> {
        let mut scan = self.scan.lock().await;
        scan.config = config;
        tokio::task::block_in_place(|| scan.folder.scan())?;
        let known: BTreeSet<Name> = self.slots.lock().keys().cloned().collect();
        for name in scan.folder.plugins(&scan.config) {
            if !self.exists(&name) && scan.folder.wanted(&name, &scan.config).file.is_some() {
                self.start_keeper(&scan, &name, Past::Nothing)?;
            }
        }
        let mut slots = self.slots.lock();
        for name in known {
            let wanted = scan.folder.wanted(&name, &scan.config);
            let slot = &slots[&name];
            let has_no_past = slot.elsewhere.borrow().is_none()
                && matches!(
                    *slot.view.borrow(),
                    View {
                        status: Status::Missing,
                        version: None,
                        has_kept_events: false,
                        ..
                    }
                );
            if has_no_past && wanted.file.is_none() && slot.wanted.borrow().file.is_none() {
                slots.remove(&name);
            } else if *slot.wanted.borrow() != wanted {
                slot.wanted.send_replace(wanted);
            }
        }
        Ok(())
    }

    /// Returns once events are routed by all that any host had subscribed to when it was called.
    ///
    /// A host saves a version before it serves it. So if this is called between reading an event from a shared store
    /// and routing it, no plugin misses an event that was sent after it had loaded on some host.
    pub async fn follow_other_hosts(&self) -> Result<()> {
        let Some(store) = self.pipeline.store.shared() else {
            return Ok(());
        };
        if store.plugins_stamp().await? != self.followed_stamp.load(Relaxed) {
            self.read_other_hosts().await?;
        }
        Ok(())
    }

    async fn read_other_hosts(&self) -> Result<()> {
        let Some(store) = self.pipeline.store.shared() else {
            return Ok(());
        };
        // Locked before reading, so that an older reading is never applied after a newer one.
        let scan = self.scan.lock().await;
        let stamp = store.plugins_stamp().await?;
        for (
            name,
            ServicePlugin {
                newest,
                subscriptions_elsewhere,
            },
        ) in store.service_plugins().await?
        {
            if !self.exists(&name) {
                self.start_keeper(&scan, &name, Past::Loaded(newest.clone()))?;
            }
            let mut slots = self.slots.lock();
            let slot = slots.get_mut(&name).context("the plugin has gone")?;
            if slot.elsewhere.borrow().as_ref() != Some(&newest) {
                slot.elsewhere.send_replace(Some(newest));
            }
            if slot.subscriptions_elsewhere != subscriptions_elsewhere {
                slot.subscriptions_elsewhere
                    .clone_from(&subscriptions_elsewhere);
                // The runner first, so that it knows why such events come.
                slot.runner
                    .expect_elsewhere(subscriptions_elsewhere.clone());
                self.pipeline.subscribe(
                    name,
                    slot.runner.clone(),
                    Interest::Elsewhere(subscriptions_elsewhere),
                );
            }
        }
        self.followed_stamp.store(stamp, Relaxed);
        Ok(())
    }

    pub fn views(&self) -> BTreeMap<Name, View> {
        self.slots
            .lock()
            .iter()
            .map(|(name, slot)| (name.clone(), slot.view.borrow().clone()))
            .collect()
    }

    pub fn stats(&self) -> BTreeMap<Name, Stats> {
        self.slots
            .lock()
            .iter()
            .map(|(name, slot)| (name.clone(), slot.runner.stats()))
            .collect()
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
        done.await
            .with_context(|| format!("there is no plugin named {name}"))?
    }

    /// Stops every plugin, and lets no new one start, until the guards are dropped.
    pub async fn halt_all(&self) -> (Vec<Halted>, tokio::sync::MutexGuard<'_, Scan>) {
        let turn = self.scan.lock().await;
        (self.halt(|_| true).await, turn)
    }

    /// Stops the plugins that `chosen` picks, until the guards are dropped.
    pub async fn halt(&self, chosen: impl Fn(&Name) -> bool) -> Vec<Halted> {
        let runners: Vec<_> = self
            .slots
            .lock()
            .iter()
            .filter(|(name, _)| chosen(name))
            .map(|(_, slot)| slot.runner.clone())
            .collect();
        futures_util::future::join_all(runners.iter().map(Runner::halt)).await
    }
}

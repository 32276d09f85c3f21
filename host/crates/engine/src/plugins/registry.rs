//! Every plugin that has a file, or that the store knows of, each with its supervisor.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicI64, Ordering::Relaxed},
    },
};

use andon_model::{AuditEntry, Count, Name, PluginCommand, PluginStatus, Subscription};
use anyhow::{Context, Result};
use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::{Mutex as AsyncMutex, MutexGuard, oneshot};

use super::{
    source::Deployment,
    supervisor::{CommandRequest, Handles, Past, Supervisor, SupervisorHandle},
    view::PluginView,
};
use crate::{
    coordinator::ServicePlugin,
    dispatch::{Halted, Runner, Stats},
    pipeline::{DeadLetterLock, Interest, Pipeline, Switchboard},
};

pub struct Plugins {
    handles: Handles,
    entries: Mutex<BTreeMap<Name, Entry>>,
    /// The lock is held while runners may be started.
    deployment: AsyncMutex<Arc<dyn Deployment>>,
    /// What the coordinator's `plugins_stamp` was before the other hosts' plugins were last read.
    followed_stamp: AtomicI64,
}

struct Entry {
    supervisor: SupervisorHandle,
    subscriptions_elsewhere: BTreeSet<Subscription>,
}

/// Every plugin stands still, and no new one starts, until this is dropped.
pub(crate) struct AllHalted<'a> {
    pub runners: Vec<Halted>,
    _deployment: MutexGuard<'a, Arc<dyn Deployment>>,
}

impl Plugins {
    pub(crate) fn new(
        pipeline: Arc<Pipeline>,
        switches: Arc<Switchboard>,
        dead_letter_lock: DeadLetterLock,
        deployment: Arc<dyn Deployment>,
    ) -> Self {
        Self {
            handles: Handles {
                pipeline,
                switches,
                dead_letter_lock,
            },
            entries: Mutex::default(),
            deployment: AsyncMutex::new(deployment),
            followed_stamp: AtomicI64::new(0),
        }
    }

    /// Starts to load the plugins that the store knows of, and those that are deployed.
    pub async fn start(&self) -> Result<()> {
        let services = &self.handles.pipeline.services;
        let (mut records, counts) = services
            .read(|store| Ok((store.plugins()?, store.counts()?)))
            .await?;
        let deployment = self.deployment.lock().await.clone();
        let remembered: BTreeSet<Name> = records
            .keys()
            .chain(counts.plugins_with(Count::Waiting))
            .cloned()
            .collect();
        for name in remembered {
            let past = records.remove(&name).map_or(Past::KeptEvents, Past::Loaded);
            self.start_supervisor(&*deployment, &name, past)?;
        }
        self.deploy(deployment).await?;
        self.read_other_hosts().await
    }

    /// Returns once every plugin that is known now has loaded or been refused.
    pub async fn until_loaded(&self) {
        let views: Vec<_> = self
            .entries
            .lock()
            .values()
            .map(|entry| entry.supervisor.view.clone())
            .collect();
        for mut view in views {
            // An error means that the plugin has gone meanwhile.
            let _ = view
                .wait_for(|view| view.status != PluginStatus::Loading)
                .await;
        }
    }

    fn start_supervisor(&self, deployment: &dyn Deployment, name: &Name, past: Past) -> Result<()> {
        let supervisor = Supervisor::spawn(
            name.clone(),
            deployment.source(name),
            past,
            self.handles.clone(),
        );
        let supervisor = supervisor.with_context(|| format!("plugin {name}"))?;
        self.entries.lock().insert(
            name.clone(),
            Entry {
                supervisor,
                subscriptions_elsewhere: BTreeSet::new(),
            },
        );
        Ok(())
    }

    /// Tells each supervisor what is deployed now, and starts those of the plugins that are new.
    pub async fn deploy(&self, deployment: Arc<dyn Deployment>) -> Result<()> {
        let mut current = self.deployment.lock().await;
        *current = deployment;
        let known: BTreeSet<Name> = self.entries.lock().keys().cloned().collect();
        for name in current.plugins().difference(&known) {
            self.start_supervisor(&**current, name, Past::Nothing)?;
        }

        let mut entries = self.entries.lock();
        for name in known {
            let source = current.source(&name);
            let supervisor = &entries[&name].supervisor;
            if !source.summary().has_file && has_left_no_trace(supervisor) {
                entries.remove(&name);
            } else if !supervisor.source.borrow().is_same_as(&*source) {
                supervisor.source.send_replace(source);
            }
        }
        Ok(())
    }

    /// Returns once events are routed by all that any host had subscribed to when it was called.
    ///
    /// A host saves a version before it serves it. So if this is called between reading an event
    /// from a shared store and routing it, no plugin misses an event that was sent after it had
    /// loaded on some host.
    pub(crate) async fn follow_other_hosts(&self) -> Result<()> {
        let stamp = self
            .handles
            .pipeline
            .services
            .coordinator
            .plugins_stamp()
            .await?;
        if stamp != self.followed_stamp.load(Relaxed) {
            self.read_other_hosts().await?;
        }
        Ok(())
    }

    /// Call it now and then, since the stamp does not change when a host leaves.
    pub async fn read_other_hosts(&self) -> Result<()> {
        let pipeline = &self.handles.pipeline;
        // Locked before reading, so that an older reading is never applied after a newer one.
        let deployment = self.deployment.lock().await;
        let stamp = pipeline.services.coordinator.plugins_stamp().await?;
        for (name, plugin) in pipeline.services.coordinator.service_plugins().await? {
            let ServicePlugin {
                newest,
                subscriptions_elsewhere,
            } = plugin;
            if !self.exists(&name) {
                self.start_supervisor(&**deployment, &name, Past::Loaded(newest.clone()))?;
            }
            let mut entries = self.entries.lock();
            let entry = entries.get_mut(&name).context("the plugin has gone")?;
            let supervisor = &entry.supervisor;
            if supervisor.newest_record.borrow().as_ref() != Some(&newest) {
                supervisor.newest_record.send_replace(Some(newest));
            }
            if entry.subscriptions_elsewhere != subscriptions_elsewhere {
                entry
                    .subscriptions_elsewhere
                    .clone_from(&subscriptions_elsewhere);
                // The runner first, so that it knows why such events come.
                supervisor
                    .runner
                    .expect_elsewhere(subscriptions_elsewhere.clone());
                pipeline.subscribe(
                    &name,
                    &supervisor.runner,
                    Interest::Elsewhere(subscriptions_elsewhere),
                );
            }
        }
        self.followed_stamp.store(stamp, Relaxed);
        Ok(())
    }

    pub fn views(&self) -> BTreeMap<Name, PluginView> {
        let entries = self.entries.lock();
        entries
            .iter()
            .map(|(name, entry)| (name.clone(), entry.supervisor.view.borrow().clone()))
            .collect()
    }

    pub fn stats(&self) -> BTreeMap<Name, Stats> {
        let entries = self.entries.lock();
        entries
            .iter()
            .map(|(name, entry)| (name.clone(), entry.supervisor.runner.stats()))
            .collect()
    }

    pub fn exists(&self, name: &str) -> bool {
        self.entries.lock().contains_key(name)
    }

    /// Returns once the command has been carried out on this host, and committed.
    pub async fn command(
        &self,
        name: &str,
        command: PluginCommand,
        audit: AuditEntry,
    ) -> Result<()> {
        let (reply, done) = oneshot::channel();
        let request = CommandRequest {
            command,
            audit,
            reply,
        };
        // If the request is dropped here, so is its reply, and that is the error.
        match self.entries.lock().get(name) {
            Some(entry) => drop(entry.supervisor.commands.send(request)),
            None => drop(request),
        }
        done.await
            .with_context(|| format!("there is no plugin named {name}"))?
    }

    pub(crate) async fn halt_all(&self) -> AllHalted<'_> {
        let deployment = self.deployment.lock().await;
        AllHalted {
            runners: self.halt(|_| true).await,
            _deployment: deployment,
        }
    }

    /// Stops the plugins that `is_chosen` picks, until the guards are dropped.
    pub(crate) async fn halt(&self, is_chosen: impl Fn(&Name) -> bool) -> Vec<Halted> {
        let runners: Vec<Runner> = {
            let entries = self.entries.lock();
            let chosen = entries.iter().filter(|(name, _)| is_chosen(name));
            chosen
                .map(|(_, entry)| entry.supervisor.runner.clone())
                .collect()
        };
        join_all(runners.iter().map(Runner::halt)).await
    }
}

/// Whether the plugin has never loaded on any host, has had no events, and is known to have no file.
fn has_left_no_trace(supervisor: &SupervisorHandle) -> bool {
    let view = supervisor.view.borrow();
    view.status == PluginStatus::Missing
        && view.version.is_none()
        && !view.has_kept_events
        && supervisor.newest_record.borrow().is_none()
        && !supervisor.source.borrow().summary().has_file
}

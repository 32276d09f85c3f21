//! Looks after one plugin: which version serves, what the store remembers of it, and what its runner is told.
//!
//! A change is committed before it takes effect.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use futures_util::{
    FutureExt,
    future::{Fuse, FusedFuture},
};
use tokio::sync::{mpsc, watch};

use super::{
    CallLimits, OrderWithReply, Slot, Status, View, Wanted,
    folder::Wasm,
    load::{Load, Loaded},
};
use crate::{
    config::Order,
    dispatch::{Duty, Health, Runner},
    event::Name,
    pipeline::{Batch, Interest, Pipeline},
    printable::Printable,
    sandbox::{Account, Plugin, Sandbox},
    store::{Change, PluginRecord, Standing, Version},
};

/// What the store knows of a plugin when its keeper starts.
pub(super) enum Past {
    Nothing,
    /// It has never loaded, and events have been kept for it.
    KeptEvents,
    Loaded(PluginRecord),
}

/// What is done with events while a plugin has never loaded.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Keeping {
    /// Nobody is known to count on it.
    None,
    /// Its file has been refused though the config names it. Every event is kept for as long as the config does.
    All,
    /// An operator has retired it, so what was kept is dropped.
    GivenUp,
}

pub(super) struct Keeper {
    pub name: Name,
    pub pipeline: Arc<Pipeline>,
    sandbox: Arc<Sandbox>,
    account: Arc<Account>,
    pub runner: Runner,
    pub wanted: watch::Receiver<Wanted>,
    view: watch::Sender<View>,
    /// `None` until a file has loaded.
    pub record: Option<PluginRecord>,
    /// Whether `record` was taken over from another host, so that what this host last saved may be older.
    record_is_borrowed: bool,
    pub keeping: Keeping,
    pub serving: Option<Arc<Plugin>>,
    /// The order under which the runner has filled its lanes.
    order: Option<Order>,
    error: Option<String>,
    breaker_open: bool,
}

impl Keeper {
    pub(super) fn spawn(
        name: Name,
        wanted: Wanted,
        past: Past,
        pipeline: Arc<Pipeline>,
        sandbox: Arc<Sandbox>,
    ) -> Result<Slot> {
        let (reports, health) = mpsc::unbounded_channel();
        let (orders, inbox) = mpsc::unbounded_channel();
        let (runner, view) = (
            pipeline.runner(name.clone(), reports)?,
            watch::Sender::new(View::default()),
        );
        let keeping = if matches!(past, Past::KeptEvents) {
            Keeping::All
        } else {
            Keeping::None
        };
        let record = if let Past::Loaded(record) = past {
            Some(record)
        } else {
            None
        };
        if let Some(record) = &record {
            pipeline.subscribe(
                name.clone(),
                runner.clone(),
                Interest::Own(record.subscriptions.clone()),
            );
        }
        let slot = Slot {
            wanted: watch::Sender::new(wanted),
            elsewhere: watch::Sender::default(),
            subscriptions_elsewhere: BTreeSet::new(),
            orders,
            view: view.subscribe(),
            runner: runner.clone(),
        };
        let (account, wanted) = (sandbox.account(), slot.wanted.subscribe());
        let (serving, order, error, breaker_open) = Default::default();
        let keeper = Self {
            name,
            pipeline,
            sandbox,
            account,
            runner,
            wanted,
            view,
            record,
            record_is_borrowed: false,
            keeping,
            serving,
            order,
            error,
            breaker_open,
        };
        tokio::spawn(keeper.run(health, inbox, slot.elsewhere.subscribe()));
        Ok(slot)
    }

    async fn run(
        mut self,
        mut health: mpsc::UnboundedReceiver<(Version, Health)>,
        mut orders: mpsc::UnboundedReceiver<OrderWithReply>,
        mut elsewhere: watch::Receiver<Option<PluginRecord>>,
    ) {
        let (mut loading, mut switches) =
            (Box::pin(self.load().run().fuse()), self.pipeline.switches());
        loop {
            let result = tokio::select! {
                biased;
                Some((version, health)) = health.recv() => {
                    if health == Health::Condemned {
                        loading.set(Fuse::terminated());
                        self.wanted.mark_changed();
                    }
                    self.learn(version, health).await
                }
                changed = self.wanted.changed() => match changed {
                    Ok(()) => {
                        loading.set(self.load().run().fuse());
                        Ok(())
                    }
                    Err(_) => return,
                },
                loaded = &mut loading => self.adopt(loaded, true).await,
                Ok(()) = switches.changed(), if self.view.borrow().status != Status::Loading => {
                    self.publish().await;
                    Ok(())
                }
                // A host that cannot serve a plugin keeps its events waiting for as long as any other subscribes to them.
                Ok(()) = elsewhere.changed(), if self.serving.is_none() && loading.is_terminated() => {
                    self.record = elsewhere.borrow_and_update().clone();
                    self.record_is_borrowed = true;
                    self.publish().await;
                    Ok(())
                }
                Some((order, deed, reply)) = orders.recv() => {
                    let _ = reply.send(self.obey(order, deed).await);
                    // What it set out from may no longer hold.
                    if !loading.is_terminated() && order.changes_version() {
                        self.wanted.mark_changed();
                    }
                    Ok(())
                }
            };
            if let Err(error) = result {
                tracing::error!(plugin = self.name.as_str(), "{error:#}");
            }
        }
    }

    pub(super) fn load(&self) -> Load {
        Load {
            name: self.name.clone(),
            wanted: self.wanted.borrow().clone(),
            record: self.record.clone(),
            serving: self.serving.clone(),
            sandbox: self.sandbox.clone(),
            account: self.account.clone(),
            store: self.pipeline.store.clone(),
        }
    }

    /// With `wary`, a version that follows a healthy one is on probation.
    pub(super) async fn adopt(&mut self, loaded: Loaded, wary: bool) -> Result<()> {
        let file = self.wanted.borrow().file_name.clone();
        let (file, plugin) = (Printable(&file), self.name.clone());
        let (plugin, before) = (
            plugin.as_str(),
            self.serving
                .as_ref()
                .map(|plugin| plugin.grants.code.version),
        );
        let (serving, error) = match loaded {
            Loaded::File(loaded, wasm) => {
                let record = successor(self.record.as_ref(), &loaded, wary);
                let new = self
                    .record
                    .as_ref()
                    .is_none_or(|old| old.serving != wasm.version);
                self.save(record, new.then_some(wasm), Batch::default())
                    .await?;
                (Some(loaded), None)
            }
            Loaded::Refused(error, last_good) => {
                let next = match &last_good {
                    Some(last_good) => {
                        format!("version {} keeps serving", last_good.grants.code.version)
                    }
                    None if self.record.is_none() && self.wanted.borrow().is_configured => {
                        self.keeping = Keeping::All;
                        "every event is kept for it until it loads".to_owned()
                    }
                    None => "no version of it is serving".to_owned(),
                };
                if self.error.as_ref() != Some(&error) {
                    tracing::error!(plugin, "{file} is refused: {}; {next}", Printable(&error));
                }
                (last_good, Some(error))
            }
            Loaded::Missing => {
                if self.record.as_ref().is_some_and(|record| !record.retired)
                    && self.view.borrow().status != Status::Missing
                {
                    tracing::warn!(
                        plugin,
                        "{file} is gone; its events wait until it returns or is retired"
                    );
                }
                (None, None)
            }
        };
        (self.serving, self.error) = (serving, error);
        self.publish().await;
        if let Some(now) = self
            .serving
            .as_ref()
            .filter(|now| Some(now.grants.code.version) != before)
        {
            tracing::info!(
                plugin,
                "loaded version {} ({})",
                now.grants.code.version,
                Printable(&now.label)
            );
        }
        Ok(())
    }

    async fn learn(&mut self, version: Version, health: Health) -> Result<()> {
        let Some(mut record) = self
            .record
            .clone()
            .filter(|record| record.serving == version)
        else {
            return Ok(());
        };
        let (plugin, open) = (self.name.as_str(), health == Health::BreakerOpen);
        match (
            std::mem::replace(&mut self.breaker_open, open),
            health,
            record.standing,
        ) {
            (_, Health::Condemned, Standing::Probation) => return self.roll_back_condemned().await,
            (_, Health::Runaway, _) => return self.hold_as_runaway(version).await,
            (false, Health::BreakerOpen, _) => {
                tracing::error!(
                    plugin,
                    "its events keep failing, so the breaker is open; they wait while it is probed"
                )
            }
            (true, Health::Healthy, _) => tracing::info!(plugin, "the breaker is closed"),
            _ => {}
        }
        record.standing = match (health, record.standing) {
            (Health::Healthy, _) => Standing::Healthy,
            (Health::BreakerOpen, Standing::Healthy) => Standing::Unproven,
            (_, standing) => standing,
        };
        self.save(record, None, Batch::default()).await?;
        self.publish().await;
        Ok(())
    }

    /// Commits the record, if it has changed, together with `batch`.
    pub(super) async fn save(
        &mut self,
        record: PluginRecord,
        wasm: Option<Wasm>,
        mut batch: Batch,
    ) -> Result<()> {
        if self.record.as_ref() != Some(&record) || self.record_is_borrowed {
            let wasm = wasm.map(|wasm| (wasm.version, wasm.bytes));
            batch.changes.push(Change::SavePlugin {
                name: self.name.clone(),
                record: Box::new(record.clone()),
                wasm,
            });
            self.pipeline.submit(batch).await?;
            self.record = Some(record);
            self.record_is_borrowed = false;
        }
        Ok(())
    }

    /// Brings the runner, the routes and the view into line with what is now so.
    pub(super) async fn publish(&mut self) {
        let order = self
            .serving
            .as_ref()
            .map(|plugin| plugin.policy.order)
            .or(self.order);
        let reordered =
            std::mem::replace(&mut self.order, order).is_some_and(|before| Some(before) != order);
        let _halted = if reordered {
            Some(self.runner.halt().await)
        } else {
            None
        };

        let mut view = View {
            error: self.error.clone(),
            order: order.unwrap_or_default(),
            ..View::default()
        };
        view.label = self.serving.as_ref().map(|plugin| plugin.label.clone());
        view.limits = self.serving.as_ref().map(|plugin| CallLimits {
            timeout_ms: plugin.grants.config.timeout.ms(),
            memory_bytes: plugin.grants.config.memory.0,
            concurrency: plugin.policy.concurrency,
        });
        view.status = if self.error.is_some() {
            Status::Refused
        } else {
            Status::Missing
        };
        if let Some(record) = &self.record {
            let switches = self.pipeline.switches().borrow().clone();
            let is_runaway = switches.hold_as_runaway(&self.name, record.serving);
            let paused = is_runaway || switches.pause(&self.name);
            let retired = record.retired;
            view.rolled_back = record
                .rolled_back
                .is_some_and(|version| self.wanted.borrow().version() == Some(version));
            let plugin = self.serving.clone().filter(|_| !retired);
            view.status = match plugin {
                _ if retired => Status::Retired,
                None => view.status,
                Some(_) if is_runaway => Status::Runaway,
                Some(_) if paused => Status::Paused,
                Some(_) if self.breaker_open => Status::BreakerOpen,
                Some(_) => Status::Serving,
            };
            (view.version, view.previous, view.subscriptions) = (
                Some(record.serving),
                record.previous,
                record.subscriptions.clone(),
            );
            // The runner first, so that no event for a new subscription meets the old version.
            self.runner.serve(Duty {
                plugin,
                paused,
                retired,
                probation: record.standing == Standing::Probation,
            });
            self.pipeline.subscribe(
                self.name.clone(),
                self.runner.clone(),
                Interest::Own(record.subscriptions.clone()),
            );
        } else if self.keeping != Keeping::None {
            let retired = self.keeping == Keeping::GivenUp;
            let keeps_all = !retired && self.wanted.borrow().is_configured;
            view.has_kept_events = true;
            if retired {
                view.status = Status::Retired;
            }
            self.runner.serve(Duty {
                retired,
                ..Duty::default()
            });
            self.pipeline.subscribe(
                self.name.clone(),
                self.runner.clone(),
                Interest::Undeclared(keeps_all),
            );
        }
        self.view.send_replace(view);
    }
}

/// The record of a plugin once `plugin` has loaded from its file.
fn successor(old: Option<&PluginRecord>, plugin: &Plugin, wary: bool) -> PluginRecord {
    let serving = plugin.grants.code.version;
    let (standing, previous) = match old.map(|old| (old, old.standing)) {
        None => (Standing::Unproven, None),
        Some((old, standing)) if old.serving == serving => (standing, old.previous),
        Some((old, Standing::Probation)) if old.previous == Some(serving) => {
            (Standing::Healthy, None)
        }
        Some((old, Standing::Probation)) if wary => (Standing::Probation, old.previous),
        Some((old, Standing::Healthy)) if wary => (Standing::Probation, Some(old.serving)),
        Some((old, _)) => (Standing::Unproven, Some(old.serving)),
    };
    let subscriptions = plugin.subscriptions.clone();
    PluginRecord {
        serving,
        standing,
        previous,
        rolled_back: None,
        subscriptions,
        retired: false,
    }
}

//! Looks after one plugin: which version serves, what the store remembers of it, and what its runner
//! is told. A change is committed before it takes effect.

use std::sync::Arc;

use andon_model::{
    AuditEntry, Change, Count, Name, Order, PluginCommand, PluginRecord, PluginStatus, Printable,
    Standing, Switch, Version,
};
use anyhow::{Context, Result, ensure};
use futures_util::{
    FutureExt,
    future::{Fuse, FusedFuture},
};
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    load::{Load, Loaded, next_record},
    rollback::requeue,
    source::{PluginFile, PluginSource, SourceSummary},
    view::PluginView,
};
use crate::{
    dispatch::{Assignment, Health, Runner},
    executor::Plugin,
    pipeline::{Batch, DeadLetterLock, Interest, Pipeline, Switchboard},
};

/// What the store knows of a plugin when its supervisor starts.
pub(super) enum Past {
    Nothing,
    /// It has never loaded, and events have been kept for it.
    KeptEvents,
    Loaded(PluginRecord),
}

/// What is done with events while a plugin has never loaded.
#[derive(Clone, Copy, PartialEq)]
enum Keeping {
    /// Nobody is known to count on it.
    None,
    /// Its file has been refused though the config names it. Every event is kept for as long as
    /// the config does.
    All,
    /// An operator has retired it, so what was kept is dropped.
    GivenUp,
}

pub(super) struct CommandRequest {
    pub command: PluginCommand,
    pub audit: AuditEntry,
    pub reply: oneshot::Sender<Result<()>>,
}

/// The parts of the engine that every supervisor uses.
#[derive(Clone)]
pub(super) struct Handles {
    pub pipeline: Arc<Pipeline>,
    pub switches: Arc<Switchboard>,
    pub dead_letter_lock: DeadLetterLock,
}

/// The registry's ends of one supervisor's channels. The supervisor ends when this is dropped.
pub(super) struct SupervisorHandle {
    pub source: watch::Sender<Arc<dyn PluginSource>>,
    /// The plugin's record as any host of the service last saved it.
    pub newest_record: watch::Sender<Option<PluginRecord>>,
    pub commands: mpsc::UnboundedSender<CommandRequest>,
    pub view: watch::Receiver<PluginView>,
    pub runner: Runner,
}

pub(super) struct Supervisor {
    name: Name,
    handles: Handles,
    runner: Runner,
    source: watch::Receiver<Arc<dyn PluginSource>>,
    view: watch::Sender<PluginView>,
    /// `None` until a file has loaded.
    record: Option<PluginRecord>,
    /// Whether `record` was taken over from another host, so that what this host last saved may be
    /// older.
    record_is_borrowed: bool,
    keeping: Keeping,
    serving: Option<Arc<dyn Plugin>>,
    /// The order under which the runner has filled its lanes.
    order: Option<Order>,
    refusal: Option<String>,
    breaker_open: bool,
}

impl Supervisor {
    pub(super) fn spawn(
        name: Name,
        source: Arc<dyn PluginSource>,
        past: Past,
        handles: Handles,
    ) -> Result<SupervisorHandle> {
        let (health_sender, health) = mpsc::unbounded_channel();
        let (command_sender, commands) = mpsc::unbounded_channel();
        let runner = handles.pipeline.start_runner(name.clone(), health_sender)?;
        let view = watch::Sender::new(PluginView::default());
        let handle = SupervisorHandle {
            source: watch::Sender::new(source),
            newest_record: watch::Sender::default(),
            commands: command_sender,
            view: view.subscribe(),
            runner: runner.clone(),
        };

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
            handles
                .pipeline
                .subscribe(&name, &runner, Interest::Own(record.subscriptions.clone()));
        }
        let runtime = handles.pipeline.services.runtime.clone();
        let supervisor = Self {
            name,
            handles,
            runner,
            source: handle.source.subscribe(),
            view,
            record,
            record_is_borrowed: false,
            keeping,
            serving: None,
            order: None,
            refusal: None,
            breaker_open: false,
        };
        runtime.spawn(Box::pin(supervisor.run(
            health,
            commands,
            handle.newest_record.subscribe(),
        )));
        Ok(handle)
    }

    async fn run(
        mut self,
        mut health: mpsc::UnboundedReceiver<(Version, Health)>,
        mut commands: mpsc::UnboundedReceiver<CommandRequest>,
        mut newest_record: watch::Receiver<Option<PluginRecord>>,
    ) {
        let mut loading = Box::pin(self.load().run().fuse());
        let mut switches = self.handles.switches.watch();
        loop {
            let result = tokio::select! {
                biased;
                Some((version, health)) = health.recv() => {
                    // A rollback changes what a load must find, so that begins again afterwards.
                    if health == Health::FailedProbation {
                        loading.set(Fuse::terminated());
                        self.source.mark_changed();
                    }
                    self.learn(version, health).await
                }
                changed = self.source.changed() => {
                    if changed.is_err() {
                        return;
                    }
                    loading.set(self.load().run().fuse());
                    Ok(())
                }
                loaded = &mut loading => self.adopt(loaded, true).await,
                Ok(()) = switches.changed(), if self.view.borrow().status != PluginStatus::Loading => {
                    self.publish().await;
                    Ok(())
                }
                // A host that cannot serve a plugin keeps its events waiting for as long as any
                // other subscribes to them.
                Ok(()) = newest_record.changed(), if self.serving.is_none() && loading.is_terminated() => {
                    self.record = newest_record.borrow_and_update().clone();
                    self.record_is_borrowed = true;
                    self.publish().await;
                    Ok(())
                }
                Some(CommandRequest { command, audit, reply }) = commands.recv() => {
                    let _ = reply.send(self.apply(command, audit).await);
                    // The record that a running load set out from may no longer hold.
                    if !loading.is_terminated() && command.changes_version() {
                        self.source.mark_changed();
                    }
                    Ok(())
                }
            };
            if let Err(error) = result {
                tracing::error!(plugin = self.name.as_str(), "{error:#}");
            }
        }
    }

    fn summary(&self) -> SourceSummary {
        self.source.borrow().summary()
    }

    fn load(&self) -> Load {
        Load {
            services: self.handles.pipeline.services.clone(),
            source: self.source.borrow().clone(),
            record: self.record.clone(),
            serving: self.serving.clone(),
        }
    }

    fn own_audit_entry(&self, action: &str, why: &str) -> AuditEntry {
        AuditEntry::new(
            "andon",
            why,
            action,
            &self.name,
            self.handles.pipeline.services.now().wall_ms,
        )
    }

    async fn adopt(&mut self, loaded: Loaded, may_put_on_probation: bool) -> Result<()> {
        let before = self.serving.as_ref().map(|plugin| plugin.info().version);
        match loaded {
            Loaded::File(plugin, file) => {
                let record = next_record(self.record.as_ref(), plugin.info(), may_put_on_probation);
                let is_new = self
                    .record
                    .as_ref()
                    .is_none_or(|old| old.serving != file.version);
                self.save(record, is_new.then_some(file), Batch::default())
                    .await?;
                self.serving = Some(plugin);
                self.refusal = None;
            }
            Loaded::Refused { reason, last_good } => self.refuse(reason, last_good),
            Loaded::Missing => {
                let is_expected = self.record.as_ref().is_some_and(|record| !record.retired);
                if is_expected && self.view.borrow().status != PluginStatus::Missing {
                    tracing::warn!(
                        plugin = self.name.as_str(),
                        "{} is gone; its events wait until it returns or is retired",
                        Printable(&self.summary().file_name)
                    );
                }
                self.serving = None;
                self.refusal = None;
            }
        }
        self.publish().await;
        if let Some(info) = self.serving.as_ref().map(|plugin| plugin.info())
            && Some(info.version) != before
        {
            tracing::info!(
                plugin = self.name.as_str(),
                "loaded version {} ({})",
                info.version,
                Printable(&info.label)
            );
        }
        Ok(())
    }

    fn refuse(&mut self, reason: String, last_good: Option<Arc<dyn Plugin>>) {
        let summary = self.summary();
        let consequence = match &last_good {
            Some(plugin) => format!("version {} keeps serving", plugin.info().version),
            None if self.record.is_none() && summary.is_configured => {
                self.keeping = Keeping::All;
                "every event is kept for it until it loads".to_owned()
            }
            None => "no version of it is serving".to_owned(),
        };
        if self.refusal.as_ref() != Some(&reason) {
            tracing::error!(
                plugin = self.name.as_str(),
                "{} is refused: {}; {consequence}",
                Printable(&summary.file_name),
                Printable(&reason)
            );
        }
        self.serving = last_good;
        self.refusal = Some(reason);
    }

    /// Acts on what the runner has found out about a version.
    async fn learn(&mut self, version: Version, health: Health) -> Result<()> {
        let Some(mut record) = self
            .record
            .clone()
            .filter(|record| record.serving == version)
        else {
            return Ok(());
        };
        let was_open = self.breaker_open;
        self.breaker_open = health == Health::BreakerOpen;
        let plugin = self.name.as_str();
        match health {
            Health::FailedProbation if record.standing == Standing::Probation => {
                return self.roll_back_failed_probation(record).await;
            }
            Health::Runaway => return self.hold_as_runaway(version).await,
            Health::BreakerOpen if !was_open => {
                tracing::error!(
                    plugin,
                    "its events keep failing, so the breaker is open; they wait while it is probed"
                );
            }
            Health::Healthy if was_open => tracing::info!(plugin, "the breaker is closed"),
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

    async fn apply(&mut self, command: PluginCommand, audit: AuditEntry) -> Result<()> {
        if command == PluginCommand::Retire {
            return self.retire(audit).await;
        }
        let record = self.loaded_record()?;
        let switches = self.handles.switches.clone();
        match command {
            PluginCommand::Rollback => {
                self.roll_back(record, audit).await?;
                return self.adopt(self.load().run().await, true).await;
            }
            PluginCommand::Accept => {
                ensure!(
                    record.rolled_back.is_some(),
                    "no version of {} is held back by a rollback",
                    self.name
                );
                self.save(
                    PluginRecord {
                        rolled_back: None,
                        ..record
                    },
                    None,
                    audited(audit),
                )
                .await?;
                return self.adopt(self.load().run().await, false).await;
            }
            PluginCommand::Resume => {
                for hold in switches.current().runaway_holds(&self.name) {
                    switches.set(hold, false, None).await?;
                }
            }
            PluginCommand::Pause | PluginCommand::Retire => {}
        }
        switches
            .set(
                Switch::Plugin(self.name.clone()),
                command == PluginCommand::Pause,
                Some(audit),
            )
            .await?;
        self.publish().await;
        Ok(())
    }

    fn loaded_record(&self) -> Result<PluginRecord> {
        self.record
            .clone()
            .with_context(|| format!("no version of {} has ever loaded", self.name))
    }

    async fn retire(&mut self, audit: AuditEntry) -> Result<()> {
        let summary = self.summary();
        ensure!(
            !summary.has_file,
            "{} is still in the plugins folder: remove it first",
            summary.file_name
        );
        if self.record.is_none() && self.keeping != Keeping::None {
            self.handles.pipeline.submit(audited(audit)).await?;
            self.keeping = Keeping::GivenUp;
            self.publish().await;
            return Ok(());
        }
        let record = PluginRecord {
            retired: true,
            subscriptions: Vec::new(),
            ..self.loaded_record()?
        };
        let _halted = self.runner.halt().await;
        self.save(record, None, audited(audit)).await?;
        self.handles
            .switches
            .set(Switch::Plugin(self.name.clone()), false, None)
            .await?;
        self.publish().await;
        Ok(())
    }

    /// The hold is stored, so it outlasts a restart and covers every host that serves this version.
    async fn hold_as_runaway(&mut self, version: Version) -> Result<()> {
        let why = "its delayed emits or timers multiply without end";
        tracing::error!(
            plugin = self.name.as_str(),
            "{why}, so it is held until it is replaced or resumed"
        );
        let hold = Switch::Runaway {
            plugin: self.name.clone(),
            version,
        };
        self.handles
            .switches
            .set(hold, true, Some(self.own_audit_entry("pause", why)))
            .await?;
        self.publish().await;
        Ok(())
    }

    async fn roll_back_failed_probation(&mut self, record: PluginRecord) -> Result<()> {
        let version = record.serving;
        tracing::error!(
            plugin = self.name.as_str(),
            "version {version} fails every event, so it is being rolled back"
        );
        let audit =
            self.own_audit_entry("rollback", &format!("version {version} failed every event"));
        let result = self.roll_back(record.clone(), audit).await;
        if result.is_err() {
            // Off probation, so that the runner goes on with it.
            self.save(
                PluginRecord {
                    standing: Standing::Unproven,
                    ..record
                },
                None,
                Batch::default(),
            )
            .await?;
            self.publish().await;
        }
        result.context("it cannot be rolled back, and keeps serving")
    }

    async fn roll_back(&mut self, record: PluginRecord, audit: AuditEntry) -> Result<()> {
        let previous = record
            .previous
            .with_context(|| format!("{} has no earlier version", self.name))?;
        ensure!(
            self.serving.is_some(),
            "{} is not serving; put its file back first",
            self.name
        );
        let restored = self
            .load()
            .stored(previous)
            .await
            .with_context(|| format!("version {previous} does not load"))?;

        let _dead_letters = self.handles.dead_letter_lock.lock().await?;
        let halted = self.runner.halt().await;
        let services = &self.handles.pipeline.services;
        let suspects = halted.suspects.clone();
        let why = format!("version {} was rolled back", record.serving);
        let now_ms = services.now().wall_ms;
        let mut batch = services
            .read(move |store| requeue(store, &suspects, &why, now_ms))
            .await?;
        batch.changes.push(Change::Audit(Box::new(audit)));
        batch.changes.push(Change::Add {
            plugin: self.name.clone(),
            count: Count::Edits,
            n: 1,
        });
        let record = PluginRecord {
            serving: previous,
            standing: Standing::Healthy,
            previous: None,
            rolled_back: Some(record.serving),
            subscriptions: restored.info().subscriptions.clone(),
            ..record
        };
        self.save(record, None, batch).await?;
        self.serving = Some(restored);
        self.publish().await;
        Ok(())
    }

    /// Commits the record together with `batch`, unless the record is unchanged.
    async fn save(
        &mut self,
        record: PluginRecord,
        file: Option<PluginFile>,
        mut batch: Batch,
    ) -> Result<()> {
        if self.record.as_ref() == Some(&record) && !self.record_is_borrowed {
            return Ok(());
        }
        batch.changes.push(Change::SavePlugin {
            name: self.name.clone(),
            record: Box::new(record.clone()),
            wasm: file.map(|file| (file.version, file.bytes)),
        });
        self.handles.pipeline.submit(batch).await?;
        self.record = Some(record);
        self.record_is_borrowed = false;
        Ok(())
    }

    /// Brings the runner, the routes and the view into line with what is now so.
    async fn publish(&mut self) {
        let info = self.serving.as_ref().map(|plugin| plugin.info());
        let order = info.map(|info| info.policy.order).or(self.order);
        // Lanes that were filled under another order must be filled anew.
        let is_reordered = self.order.is_some() && self.order != order;
        let _halted = if is_reordered {
            Some(self.runner.halt().await)
        } else {
            None
        };
        self.order = order;

        let summary = self.summary();
        let mut view = PluginView {
            status: if self.refusal.is_some() {
                PluginStatus::Refused
            } else {
                PluginStatus::Missing
            },
            label: info.map(|info| info.label.clone()),
            error: self.refusal.clone(),
            order: order.unwrap_or_default(),
            limits: info.map(|info| info.limits),
            ..PluginView::default()
        };
        if let Some(record) = &self.record {
            self.publish_loaded(record, &mut view);
            view.rolled_back =
                record.rolled_back.is_some() && record.rolled_back == summary.version;
        } else if self.keeping != Keeping::None {
            let retired = self.keeping == Keeping::GivenUp;
            view.has_kept_events = true;
            if retired {
                view.status = PluginStatus::Retired;
            }
            self.runner.assign(Assignment {
                retired,
                ..Assignment::default()
            });
            let keeps_all = summary.is_configured && !retired;
            self.handles.pipeline.subscribe(
                &self.name,
                &self.runner,
                Interest::Undeclared(keeps_all),
            );
        }
        self.view.send_replace(view);
    }

    fn publish_loaded(&self, record: &PluginRecord, view: &mut PluginView) {
        let switches = self.handles.switches.current();
        let is_runaway = switches.hold_as_runaway(&self.name, record.serving);
        let assignment = Assignment {
            plugin: self.serving.clone().filter(|_| !record.retired),
            paused: is_runaway || switches.pause(&self.name),
            retired: record.retired,
            on_probation: record.standing == Standing::Probation,
        };
        view.status = match assignment.plugin {
            _ if record.retired => PluginStatus::Retired,
            None => view.status,
            Some(_) if is_runaway => PluginStatus::Runaway,
            Some(_) if assignment.paused => PluginStatus::Paused,
            Some(_) if self.breaker_open => PluginStatus::BreakerOpen,
            Some(_) => PluginStatus::Serving,
        };
        view.version = Some(record.serving);
        view.previous = record.previous;
        view.subscriptions.clone_from(&record.subscriptions);
        // The runner first, so that no event for a new subscription meets the old version.
        self.runner.assign(assignment);
        self.handles.pipeline.subscribe(
            &self.name,
            &self.runner,
            Interest::Own(record.subscriptions.clone()),
        );
    }
}

fn audited(entry: AuditEntry) -> Batch {
    vec![Change::Audit(Box::new(entry))].into()
}

//! Puts the engine's parts together, and has the steps that involve all of them.

use std::{
    collections::{BTreeMap, BTreeSet},
    mem::ManuallyDrop,
    sync::Arc,
    time::Duration,
};

use andon_model::{Count, Counts, Name};
use anyhow::Result;
use tokio::sync::watch;

use crate::{
    pipeline::{
        DeadLetterLock, Intake, Pipeline, Settings, Switchboard, Switches, Waits, run_inbox,
        run_scheduler,
    },
    plugins::{Deployment, PluginView, Plugins},
    replay::Replayer,
    services::Services,
    store::Writer,
};

/// How soon what an operator has done on another host is seen here.
const FOLLOW_EVERY: Duration = Duration::from_millis(250);
const CHANGE_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// The handles on one host's engine. Give a task only those that it needs.
#[derive(Clone)]
pub struct Engine {
    pub services: Services,
    pub pipeline: Arc<Pipeline>,
    pub intake: Intake,
    pub waits: Arc<Waits>,
    pub switches: Arc<Switchboard>,
    pub dead_letter_lock: DeadLetterLock,
    pub plugins: Arc<Plugins>,
    pub replayer: Replayer,
}

impl Engine {
    /// Starts the sequencer and the writer. Call [`Plugins::start`] next. It blocks briefly.
    pub fn start(
        services: Services,
        writer: Box<dyn Writer>,
        settings: Settings,
        deployment: Arc<dyn Deployment>,
    ) -> Result<Self> {
        let current_switches = watch::Sender::new(Switches(Arc::new(services.store.switches()?)));
        let pipeline = Pipeline::start(
            services.clone(),
            writer,
            settings,
            current_switches.subscribe(),
        )?;
        let switches = Arc::new(Switchboard::new(pipeline.clone(), current_switches));
        let dead_letter_lock = DeadLetterLock::new(services.clone());
        let plugins = Arc::new(Plugins::new(
            pipeline.clone(),
            switches.clone(),
            dead_letter_lock.clone(),
            deployment,
        ));
        let replayer = Replayer {
            pipeline: pipeline.clone(),
            plugins: plugins.clone(),
            switches: switches.clone(),
            lock: dead_letter_lock.clone(),
        };
        Ok(Self {
            intake: Intake::new(pipeline.clone()),
            waits: Arc::new(Waits::new(pipeline.clone())),
            services,
            pipeline,
            switches,
            dead_letter_lock,
            plugins,
            replayer,
        })
    }

    /// Takes what is due, and what the inbox holds, for this host's partitions. It runs until it is
    /// dropped, which it must be before those change. `held_plugins` says whose timers must wait.
    pub async fn run_partitions(&self, held_plugins: impl FnMut() -> BTreeSet<Name>) {
        let update_routes = async || self.plugins.follow_other_hosts().await;
        tokio::join!(
            biased;
            run_scheduler(&self.pipeline, held_plugins, update_routes),
            run_inbox(&self.pipeline, update_routes),
        );
    }

    /// Follows what operators do on other hosts, and brings those hosts' answers. It runs until it
    /// is dropped, and is needed only where a store is shared.
    pub async fn follow_other_hosts(&self) {
        tokio::join!(biased; self.follow_switches(), self.follow_edits(), self.waits.collect_answers());
    }

    async fn follow_switches(&self) {
        let mut stall = self
            .services
            .stalls
            .watch("following other hosts' switches");
        loop {
            self.services.runtime.sleep(FOLLOW_EVERY).await;
            stall.check(self.switches.refresh().await);
        }
    }

    /// A replay or a discard on another host may have freed a key that is held here.
    async fn follow_edits(&self) {
        let mut stall = self.services.stalls.watch("following other hosts' replays");
        let mut known = Counts(BTreeMap::new());
        loop {
            self.services.runtime.sleep(FOLLOW_EVERY).await;
            let Some(counts) = stall.check(self.services.read(|store| store.counts()).await) else {
                continue;
            };
            let views = self.plugins.views();
            let is_out_of_date = |name: &Name| {
                let has_changed = |count| counts.of(name, count) != known.of(name, count);
                let may_be_strict = views.get(name).is_none_or(PluginView::may_be_strict);
                has_changed(Count::Edits) || (may_be_strict && has_changed(Count::Removals))
            };
            // A runner that is halted and let go reads its held keys from the store again.
            drop(self.plugins.halt(is_out_of_date).await);
            known = counts;
        }
    }

    /// Comes to hold `share` partitions. [`Self::run_partitions`] must have been dropped, and
    /// `wind_down` must end whatever else works on them.
    ///
    /// All that this host has begun is committed first, so the next holder goes on from exactly there.
    pub async fn change_partitions(
        &self,
        share: usize,
        wind_down: impl Future<Output = ()>,
    ) -> Result<()> {
        self.pipeline.flush().await?;
        let (mut halted, ()) = tokio::join!(biased; self.plugins.halt_all(), wind_down);
        self.pipeline.flush().await?;

        // If this future is dropped from here on, it is not known what the host holds, and so the
        // runners must stay halted.
        let runners = ManuallyDrop::new(std::mem::take(&mut halted.runners));
        let mut stall = self.services.stalls.watch("sharing out the partitions");
        let epoch = loop {
            match stall.check(self.services.coordinator.change_partitions(share).await) {
                Some(epoch) => break epoch,
                None => self.services.runtime.sleep(CHANGE_AGAIN_AFTER).await,
            }
        };
        self.pipeline.begin_epoch(epoch).await?;
        // If this fails, they are read again within a moment anyway.
        let _ = self.switches.refresh().await;
        for runner in ManuallyDrop::into_inner(runners) {
            runner.start_over(epoch);
        }
        Ok(())
    }

    /// Stops the plugins for good, and commits all that they have done. [`Self::run_partitions`]
    /// must have been dropped, and `wind_down` must end the intakes.
    pub async fn stop(&self, wind_down: impl Future<Output = ()>) -> Result<()> {
        self.pipeline.flush().await?;
        // Dropping the guards would set the plugins going again.
        let halt = async { std::mem::forget(self.plugins.halt_all().await) };
        tokio::join!(biased; halt, wind_down);
        self.pipeline.flush().await
    }
}

//! Wires the parts into one running host, and stops it in good order.

use std::{os::unix::process::CommandExt, process::Command, sync::Arc, time::Duration};

use anyhow::{Context, Result, ensure};
use futures_util::future::OptionFuture;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    task::{JoinHandle, JoinSet},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    broker::Broker,
    clock,
    cluster::Cluster,
    config::{Config, Source},
    databases,
    pipeline::{Batch, Pipeline},
    reload::{ConfigFile, Plugins},
    sandbox::Sandbox,
    schedules, spans,
    store::Store,
    timer_hold::TimerHold,
    troubles,
};

/// How long a stop waits for clients and the broker, and for the last commit.
const STOP_WITHIN: Duration = Duration::from_secs(8);
const LINKS_END_WITHIN: Duration = Duration::from_secs(2);
const CHECK_OUTBOX_EVERY: Duration = Duration::from_secs(5);

pub struct Host {
    config: watch::Receiver<Arc<Config>>,
    pub pipeline: Arc<Pipeline>,
    pub plugins: Arc<Plugins>,
    pub broker: Option<Arc<Broker>>,
    /// `Some` if the store is shared.
    pub cluster: Option<Cluster>,
    /// Cancelled once every plugin has loaded or been refused.
    pub loaded: CancellationToken,
    pub stopping: CancellationToken,
}

impl Host {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    pub fn watch_config(&self) -> watch::Receiver<Arc<Config>> {
        self.config.clone()
    }
}

/// Serves until SIGTERM or SIGINT. `take_over` is for queues that a host with another store has been reading.
pub async fn run(source: Source, take_over: bool) -> Result<()> {
    let stopping = stop_on_signal()?;
    tokio::spawn(clock::follow_system_clock());
    let config_file = ConfigFile::open(source)?;
    let config = config_file.current();
    let name = format!("{}/{}", hostname::get()?.display(), config.listen);
    let Some(opened) = stopping
        .run_until_cancelled(Store::open(&config, &name))
        .await
    else {
        return Ok(());
    };
    let (store, writer) = opened?;
    let listener = TcpListener::bind(config.listen)
        .await
        .with_context(|| format!("cannot listen on {}", config.listen))?;

    let pipeline = Pipeline::start(store.clone(), writer, config_file.subscribe())?;
    spans::export(
        &config.telemetry,
        &config.service,
        pipeline.stalls().watch("exporting spans"),
    )?;
    let sandbox = Sandbox::new(config.limits.memory.0 as usize, config.cache_folder())?;
    let host = Arc::new(Host {
        config: config_file.subscribe(),
        plugins: Plugins::new(pipeline.clone(), sandbox, config.clone()),
        broker: Broker::new(config_file.subscribe(), pipeline.clone(), take_over)?,
        cluster: store.shared().cloned().map(Cluster::new),
        pipeline,
        loaded: CancellationToken::new(),
        stopping,
    });
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let serving = host.serve(
        config_file,
        tokio::spawn(api::serve(listener, host.clone())),
    );
    let Some(store) = store.shared() else {
        return serving.await;
    };

    let among_others = host.clone();
    tokio::spawn(async move {
        OptionFuture::from(
            among_others
                .cluster
                .as_ref()
                .map(|cluster| cluster.run(&among_others)),
        )
        .await
    });
    match store.fenced.run_until_cancelled(serving).await {
        Some(served) => served,
        None if host.stopping.is_cancelled() => Ok(()),
        None => start_afresh(),
    }
}

impl Host {
    async fn serve(&self, config_file: ConfigFile, api: JoinHandle<()>) -> Result<()> {
        let mut links = JoinSet::new();
        if let Some(started) = self
            .stopping
            .run_until_cancelled(self.plugins.start(config_file))
            .await
        {
            started?;
            self.loaded.cancel();
            self.pipeline.set_intake_up(self.broker.is_none());
            self.stopping
                .run_until_cancelled(self.work(&mut links))
                .await
                .transpose()?;
        }

        tracing::info!("stopping: what is in flight is finished or parked");
        let hand_over = async {
            self.pipeline.submit(Batch::default()).await?;
            // Dropping the guards would set the plugins going again.
            let halt = async { std::mem::forget(self.plugins.halt_all().await) };
            tokio::join!(halt, links.join_all());
            self.pipeline.submit(Batch::default()).await?;
            // Callers may still be waiting on events that only another host can now run.
            OptionFuture::from(self.pipeline.store.shared().map(|store| store.hold(0)))
                .await
                .transpose()
        };
        let _ = timeout(STOP_WITHIN, async { tokio::join!(hand_over, api) }).await;
        let last_commit = timeout(STOP_WITHIN, self.pipeline.submit(Batch::default())).await;
        last_commit.context(
            "the last commit could not be written; none of its events was acknowledged",
        )??;
        OptionFuture::from(self.pipeline.store.shared().map(|store| store.leave()))
            .await
            .transpose()?;
        if let Err(error) = self.pipeline.close_store().await {
            tracing::warn!(
                "the store is not closed as one file: {error:#}. Nothing is lost, but copy its whole folder"
            );
        }
        tracing::info!("stopped");
        Ok(())
    }

    /// Runs until it is dropped. Whenever the host's partitions change, its duties begin anew.
    async fn work(&self, links: &mut JoinSet<()>) -> Result<()> {
        if let Some(cluster) = &self.cluster {
            cluster
                .rebalance(self, cluster.until_due().await, async {})
                .await?;
        }
        tracing::info!(
            "ready; plugins are loaded from {}",
            self.config().plugins_dir.display()
        );
        loop {
            let term = self.stopping.child_token();
            links.extend(self.broker.clone().map(|broker| broker.run(term.clone())));
            let Some(cluster) = &self.cluster else {
                return self.duties().await;
            };
            let share = tokio::select! {
                ended = self.duties() => return ended,
                share = cluster.until_due() => share,
            };
            term.cancel();
            let ended = async {
                // What a link that hangs has not had acked or confirmed is delivered or sent again.
                let _ = timeout(LINKS_END_WITHIN, links.join_next()).await;
                links.shutdown().await;
            };
            cluster.rebalance(self, share, ended).await?;
        }
    }

    /// Runs until it is dropped.
    async fn duties(&self) -> Result<()> {
        let mut timer_hold = TimerHold::new();
        let update_routes = async || self.plugins.follow_other_hosts().await;
        tokio::join!(
            self.pipeline
                .run_scheduler(|| timer_hold.held_plugins(self), update_routes),
            self.pipeline.run_inbox(update_routes),
            schedules::run(self),
            troubles::run(self),
            databases::run(self),
            self.watch_stranded_outbox(),
            OptionFuture::from(self.cluster.as_ref().map(|cluster| cluster.tidy(self))),
        );
        std::future::pending().await
    }

    /// The outbox may hold events from when the config had a broker. Nothing sends them while it has none.
    async fn watch_stranded_outbox(&self) {
        let mut stall = self.pipeline.stalls().watch("the outbox");
        let mut outbox = self.pipeline.outbox();
        while self.broker.is_none() {
            let destinations = self
                .pipeline
                .store
                .blocking(|store| store.destinations())
                .await;
            stall.check(destinations.and_then(|destinations| {
                ensure!(
                    destinations.is_empty(),
                    "it holds events for RabbitMQ, and the config has no [broker]"
                );
                Ok(())
            }));
            let _ = timeout(CHECK_OUTBOX_EVERY, outbox.changed()).await;
        }
    }
}

/// All that a host has in memory rests on its lease, so one that has lost it becomes a new process.
fn start_afresh() -> Result<()> {
    tracing::error!(
        "the other hosts have given this one up, and nothing more of its work counts; starting afresh"
    );
    let mut arguments = std::env::args_os();
    Err(Command::new(arguments.next().unwrap_or_default())
        .args(arguments)
        .exec())
    .context("cannot start afresh")
}

/// A second signal ends the process at once, which loses nothing either.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (
        signal(SignalKind::terminate())?,
        signal(SignalKind::interrupt())?,
    );
    // A write past `ulimit -f` should fail like one to a full disk, and not kill the host.
    let _ignored = signal(SignalKind::from_raw(rustix::process::Signal::XFSZ.as_raw()))?;
    let stopping = CancellationToken::new();
    let stop = stopping.clone();
    tokio::spawn(async move {
        loop {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            if stop.is_cancelled() {
                std::process::exit(1);
            }
            stop.cancel();
        }
    });
    Ok(stopping)
}

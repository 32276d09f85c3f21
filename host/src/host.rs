//! Wires the parts into one running host, and stops it in good order.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::watch,
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    broker::Broker,
    config::{Config, Source},
    databases,
    pipeline::{Batch, Pipeline},
    reload::{ConfigFile, Plugins},
    sandbox::Sandbox,
    schedules, spans,
    store::Store,
    troubles,
};

/// How long a stop waits for clients and the broker, and for the last commit.
const STOP_WITHIN: Duration = Duration::from_secs(8);

pub struct Host {
    config: watch::Receiver<Arc<Config>>,
    pub pipeline: Arc<Pipeline>,
    pub plugins: Arc<Plugins>,
    pub broker: Option<Arc<Broker>>,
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

/// Serves until SIGTERM or SIGINT.
pub async fn run(source: Source) -> Result<()> {
    let stopping = stop_on_signal()?;
    let config_file = ConfigFile::open(source)?;
    let config = config_file.current();
    let (store, writer) = Store::open(&config.store, config.retention, config.limits.store.0)
        .with_context(|| format!("cannot open the store in {}", config.store.display()))?;
    let listener =
        TcpListener::bind(config.listen).await.with_context(|| format!("cannot listen on {}", config.listen))?;

    spans::export(&config.telemetry, &config.service)?;
    let pipeline = Pipeline::start(store, writer, config_file.subscribe())?;
    let sandbox = Sandbox::new(config.limits.memory.0 as usize, Some(config.store.join("cache")))?;
    let host = Arc::new(Host {
        config: config_file.subscribe(),
        plugins: Plugins::new(pipeline.clone(), sandbox),
        broker: Broker::new(config_file.subscribe(), pipeline.clone())?,
        pipeline,
        loaded: CancellationToken::new(),
        stopping: stopping.clone(),
    });
    tracing::info!("listening on http://{}", listener.local_addr()?);
    let api = tokio::spawn(api::serve(listener, host.clone()));

    let mut broker = None;
    if stopping.run_until_cancelled(host.plugins.start(config_file)).await.transpose()?.is_some() {
        host.loaded.cancel();
        host.pipeline.set_intake_up(host.broker.is_none());
        broker = host.broker.clone().map(|broker| tokio::spawn(broker.run(stopping.clone())));
        tracing::info!("ready; plugins are loaded from {}", config.plugins_dir.display());
        let duties = async {
            tokio::join!(
                host.pipeline.run_scheduler(),
                schedules::run(&host),
                troubles::run(&host),
                databases::run(&host)
            )
        };
        stopping.run_until_cancelled(duties).await;
    }

    tracing::info!("stopping: what is in flight is finished or parked");
    let intake = timeout(STOP_WITHIN, futures_util::future::join_all(broker.into_iter().chain([api])));
    let (_, halted) = tokio::join!(intake, timeout(STOP_WITHIN, host.plugins.halt(|_| true)));
    let last_commit = timeout(STOP_WITHIN, host.pipeline.submit(Batch::default())).await;
    last_commit.context("the last commit could not be written; none of its events was acknowledged")??;
    // Dropping the guards would set the plugins going again.
    std::mem::forget(halted);
    tracing::info!("stopped");
    Ok(())
}

/// A second signal ends the process at once, which loses nothing either.
fn stop_on_signal() -> Result<CancellationToken> {
    let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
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

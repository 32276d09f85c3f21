//! Wires the parts into one running host, and stops it in good order.

use std::{os::unix::process::CommandExt, process::Command, sync::Arc, time::Duration};

use andon_amqp::{Broker, SystemRoutes};
use andon_engine::{Engine, Pipeline, Services};
use andon_model::clock;
use andon_store::{OpenStore, StoreSettings};
use anyhow::{Context, Result};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::{JoinHandle, JoinSet},
    time::timeout,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    cluster::Cluster,
    config::{Config, ConfigFile, Source, StorePlace},
    duties,
    node::Node,
    plugin_folder::PluginFolder,
    runtime::HostRuntime,
    span_export,
};

/// How long a stop waits for clients and the broker, and for the last commit.
const STOP_WITHIN: Duration = Duration::from_secs(8);

/// Serves until SIGTERM or SIGINT. `take_over` is for queues that a host with another store has
/// been reading.
pub async fn run(source: Source, take_over: bool) -> Result<()> {
    let stopping = stop_on_signal()?;
    tokio::spawn(clock::follow_system_clock(tokio::time::sleep));
    let mut config_file = ConfigFile::open(source)?;
    let config = config_file.current();
    let Some(opened) = stopping.run_until_cancelled(open_store(&config)).await else {
        return Ok(());
    };
    let OpenStore {
        store,
        writer,
        coordinator,
        shared,
    } = opened?;
    let listener = TcpListener::bind(config.listen)
        .await
        .with_context(|| format!("cannot listen on {}", config.listen))?;

    let services = Services::new(HostRuntime::current(), store, coordinator);
    span_export::start(
        &config.telemetry,
        &config.service,
        services.stalls.watch("exporting spans"),
    )?;
    let folder = PluginFolder::open(config.clone())?;
    let settings = andon_engine::Settings {
        envelope: config_file.subscribe_to(|config| config.envelope.clone()),
        dedup_window: config.retention.dedup.0,
        store_limit_bytes: config.limits.store.0,
    };
    let engine = Engine::start(services, writer, settings, folder.deployment())?;
    let broker = new_broker(&mut config_file, &engine.pipeline, take_over)?;
    let cluster = shared.map(|store| Arc::new(Cluster::new(store, engine.clone(), broker.clone())));
    let node = Arc::new(Node {
        config: config_file.subscribe(),
        engine,
        broker,
        cluster,
        loaded: CancellationToken::new(),
        stopping,
    });

    tracing::info!("listening on http://{}", listener.local_addr()?);
    let api = tokio::spawn(api::serve(listener, node.clone()));
    let serving = serve(&node, folder, config_file, api);
    let Some(cluster) = &node.cluster else {
        return serving.await;
    };

    tokio::spawn(
        cluster
            .clone()
            .run(node.loaded.clone(), node.stopping.clone()),
    );
    match cluster.fenced().run_until_cancelled(serving).await {
        Some(served) => served,
        None if node.stopping.is_cancelled() => Ok(()),
        None => start_afresh(),
    }
}

async fn open_store(config: &Config) -> Result<OpenStore> {
    let host = format!("{}/{}", hostname::get()?.display(), config.listen);
    let settings = match &config.store {
        StorePlace::Folder(folder) => StoreSettings::Sqlite {
            folder,
            retention: config.retention,
            budget_bytes: config.limits.store.0,
        },
        StorePlace::Postgres(url) => StoreSettings::Postgres {
            url,
            service: &config.service,
            host: &host,
        },
    };
    andon_store::open(settings).await
}

/// `None` if the config has no broker.
fn new_broker(
    config_file: &mut ConfigFile,
    pipeline: &Arc<Pipeline>,
    take_over: bool,
) -> Result<Option<Arc<Broker>>> {
    let config = config_file.current();
    let Some(broker) = &config.broker else {
        return Ok(None);
    };
    let settings = andon_amqp::Settings {
        config: broker.clone(),
        service: config.service.to_string(),
        system_routes: config_file.subscribe_to(|config| SystemRoutes {
            exchange: config.catalogue().system_exchange.clone(),
            keys: config.system.bind.0.clone(),
        }),
        take_over,
    };
    Broker::new(settings, pipeline.clone()).map(Some)
}

async fn serve(
    node: &Node,
    folder: PluginFolder,
    config_file: ConfigFile,
    api: JoinHandle<()>,
) -> Result<()> {
    let engine = &node.engine;
    let mut links = JoinSet::new();
    let work = async {
        folder
            .start(config_file, &engine.plugins, &engine.services.stalls)
            .await?;
        node.loaded.cancel();
        engine.pipeline.set_all_queues_up(node.broker.is_none());
        duties::run(node, &mut links).await
    };
    node.stopping.run_until_cancelled(work).await.transpose()?;
    stop(engine, node.cluster.as_deref(), links, api).await
}

async fn stop(
    engine: &Engine,
    cluster: Option<&Cluster>,
    links: JoinSet<()>,
    api: JoinHandle<()>,
) -> Result<()> {
    tracing::info!("stopping: what is in flight is finished or parked");
    let hand_over = async {
        engine.stop(async { drop(links.join_all().await) }).await?;
        if let Some(cluster) = cluster {
            // Callers may still be waiting on events that only another host can now run.
            cluster.release_partitions().await?;
        }
        anyhow::Ok(())
    };
    // Whatever does not end in time is safe in the store or the broker, so the stop goes on.
    let _ = timeout(STOP_WITHIN, async { tokio::join!(hand_over, api) }).await;

    let last_commit = timeout(STOP_WITHIN, engine.pipeline.flush()).await;
    last_commit
        .context("the last commit could not be written; none of its events was acknowledged")??;
    if let Some(cluster) = cluster {
        cluster.leave().await?;
    }
    if let Err(error) = engine.pipeline.close_store().await {
        tracing::warn!(
            "the store is not closed as one file: {error:#}. Nothing is lost, but copy its whole folder"
        );
    }
    tracing::info!("stopped");
    Ok(())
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
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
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

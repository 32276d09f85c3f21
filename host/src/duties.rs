//! The work that a host does for the partitions that it holds. One that is alone holds them all.

use std::time::Duration;

use andon_engine::Pipeline;
use anyhow::{Result, ensure};
use futures_util::future::OptionFuture;
use tokio::{task::JoinSet, time::timeout};

use crate::{databases, node::Node, schedules, self_monitor, timer_hold::TimerHold};

const LINKS_END_WITHIN: Duration = Duration::from_secs(2);
const CHECK_OUTBOX_EVERY: Duration = Duration::from_secs(5);

/// Runs until it is dropped. Whenever the host's partitions change, its duties begin anew.
///
/// The broker's task goes into `links`, so that a stop can wait for its last acks.
pub async fn run(node: &Node, links: &mut JoinSet<()>) -> Result<()> {
    if let Some(cluster) = &node.cluster {
        cluster
            .rebalance(cluster.until_due().await, async {})
            .await?;
    }
    tracing::info!(
        "ready; plugins are loaded from {}",
        node.config().plugins_dir.display()
    );
    loop {
        let stop_links = node.stopping.child_token();
        if let Some(broker) = &node.broker {
            links.spawn(broker.clone().run(stop_links.clone()));
        }
        let Some(cluster) = &node.cluster else {
            return run_all(node).await;
        };
        let share = tokio::select! {
            ended = run_all(node) => return ended,
            share = cluster.until_due() => share,
        };
        stop_links.cancel();
        let wind_down = async {
            // What a link that hangs has not had acked or confirmed is delivered or sent again.
            let _ = timeout(LINKS_END_WITHIN, links.join_next()).await;
            links.shutdown().await;
        };
        cluster.rebalance(share, wind_down).await?;
    }
}

/// Gives each duty the parts that it needs. Runs until it is dropped.
async fn run_all(node: &Node) -> Result<()> {
    let engine = &node.engine;
    let cluster = node.cluster.as_deref();
    let mut timer_hold = TimerHold::new(&engine.pipeline, node.broker.as_deref(), cluster);
    let stranded_outbox = node
        .broker
        .is_none()
        .then(|| watch_stranded_outbox(&engine.pipeline));
    let maintenance = cluster.map(|cluster| cluster.maintain_store(node.config().retention));
    tokio::join!(
        engine.run_partitions(|| timer_hold.held_plugins()),
        schedules::run(&engine.services, &engine.intake, &node.config),
        self_monitor::run(&engine.pipeline, &node.config, || node.service_report()),
        databases::run(
            &engine.services,
            &engine.intake,
            &engine.dead_letter_lock,
            &node.config
        ),
        OptionFuture::from(stranded_outbox),
        OptionFuture::from(maintenance),
    );
    std::future::pending().await
}

/// The outbox may hold events from when the config had a broker. Nothing sends them while it has
/// none.
async fn watch_stranded_outbox(pipeline: &Pipeline) {
    let mut stall = pipeline.services.stalls.watch("the outbox");
    let mut outbox = pipeline.outbox();
    loop {
        let destinations = pipeline.services.read(|store| store.destinations()).await;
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

//! `/v1/status` and `/readyz`: how the service is doing, and whether this host takes events.

use std::mem::take;

use andon_amqp::LinkReport;
use andon_engine::{BOUNDS_US, Histogram};
use andon_model::{Count, Name, Stall};
use axum::{Json, extract::State};
use serde::Serialize;

use super::{
    error::{ApiError, JsonResult},
    extract::NodeState,
    plugins::{self, PluginItem},
};
use crate::report::{HostItem, HostReport};

#[derive(Serialize)]
pub(super) struct Status {
    service: Name,
    waiting: i64,
    dead: i64,
    scheduled: i64,
    outbox: i64,
    duplicates: i64,
    without_uid: i64,
    /// Why no new events are taken.
    intake_stopped: Option<String>,
    stalled: Vec<Stall>,
    plugins: Vec<PluginItem>,
    broker: Option<Vec<LinkReport>>,
    hosts: Option<Vec<HostItem>>,
    latency: Vec<Bucket>,
}

/// How many events were done within this long of their arrival, and in no earlier bucket.
#[derive(Serialize)]
struct Bucket {
    /// `None` for the last bucket, which has no bound.
    within_ms: Option<f64>,
    count: u64,
}

pub(super) async fn show(State(node): NodeState) -> JsonResult<Status> {
    let counts = node.engine.services.read(|store| store.counts()).await?;
    let mut report = node.service_report();
    let latency = latency_of_all_plugins(&report);
    let intake_stopped = report.intake_stopped.take();
    let stalled = take(&mut report.stalled);
    let links = take(&mut report.links);
    Ok(Json(Status {
        service: node.config().service.clone(),
        waiting: counts.total(Count::Waiting),
        dead: counts.dead_groups().map(|(_, _, count)| count).sum(),
        scheduled: counts.total(Count::Scheduled),
        outbox: counts.total(Count::Outbox),
        duplicates: counts.total(Count::Duplicates),
        without_uid: counts.total(Count::Anonymous),
        intake_stopped,
        stalled,
        plugins: plugins::items(report, &counts),
        broker: node.broker.is_some().then_some(links),
        hosts: node.hosts(),
        latency,
    }))
}

fn latency_of_all_plugins(report: &HostReport) -> Vec<Bucket> {
    let mut total = Histogram::default();
    for (_, stats) in report.plugins.values() {
        total.add(&stats.latency);
    }
    let bucket = |(bound_us, count)| Bucket {
        within_ms: (bound_us < u64::MAX).then_some(bound_us as f64 / 1000.0),
        count,
    };
    BOUNDS_US
        .into_iter()
        .zip(total.buckets)
        .map(bucket)
        .collect()
}

pub(super) async fn ready(State(node): NodeState) -> Result<&'static str, ApiError> {
    if let Some(reason) = node.engine.pipeline.intake_stopped() {
        return Err(ApiError::unavailable(reason));
    }
    if !node.loaded.is_cancelled() {
        return Err(ApiError::unavailable("plugins are still loading"));
    }
    Ok("ready\n")
}

//! `/v1/status`, `/healthz` and `/readyz`: how the service is doing, and whether this host takes
//! events.

use std::mem::take;

use andon_engine::{BOUNDS_US, Histogram};
use andon_model::Count;
use axum::{Json, extract::State};

use super::{
    error::{ApiError, JsonResult},
    extract::NodeState,
    plugins,
    types::{Bucket, LinkItem, StallItem, Status},
};
use crate::report::HostReport;

#[utoipa::path(
    get,
    path = "/v1/status",
    summary = "What the service is doing",
    responses((status = 200, description = "The status", body = Status)),
)]
pub(super) async fn show(State(node): NodeState) -> JsonResult<Status> {
    let counts = node.engine.services.read(|store| store.counts()).await?;
    let mut report = node.service_report();
    let latency = latency_of_all_plugins(&report);
    let intake_stopped = report.intake_stopped.take();
    let stalled = take(&mut report.stalled);
    let links = take(&mut report.links).into_iter().map(LinkItem::from);
    Ok(Json(Status {
        service: node.config().service.to_string(),
        waiting: counts.total(Count::Waiting),
        dead: counts.dead_groups().map(|(_, _, count)| count).sum(),
        scheduled: counts.total(Count::Scheduled),
        outbox: counts.total(Count::Outbox),
        duplicates: counts.total(Count::Duplicates),
        without_uid: counts.total(Count::Anonymous),
        intake_stopped,
        stalled: stalled.into_iter().map(StallItem::from).collect(),
        plugins: plugins::items(report, &counts),
        broker: node.broker.is_some().then(|| links.collect()),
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

#[utoipa::path(
    get,
    path = "/healthz",
    summary = "The process is alive",
    security(),
    responses((status = 200, description = "Text", body = String)),
)]
pub(super) async fn alive() -> &'static str {
    "ok\n"
}

#[utoipa::path(
    get,
    path = "/readyz",
    summary = "Plugins are loaded and the store takes events",
    security(),
    responses((status = 200, description = "Text", body = String)),
)]
pub(super) async fn ready(State(node): NodeState) -> Result<&'static str, ApiError> {
    if let Some(reason) = node.engine.pipeline.intake_stopped() {
        return Err(ApiError::unavailable(reason));
    }
    if !node.loaded.is_cancelled() {
        return Err(ApiError::unavailable("plugins are still loading"));
    }
    Ok("ready\n")
}

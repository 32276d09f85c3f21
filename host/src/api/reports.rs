//! Status, readiness and state.

use axum::{Json, extract::State};
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    App, Refusal,
    plugins::{self, PluginItem},
    reply::{Answer, List, Query, page, shown},
};
use crate::{
    broker::LinkReport,
    dispatch::{BOUNDS_US, Histogram},
    event::Name,
    report::HostItem,
    stalls::Stall,
    store::{Cell, Count, StateFilter},
};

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
    within_ms: Option<f64>,
    count: u64,
}

pub(super) async fn status(State(host): App) -> Answer<Status> {
    let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
    let (mut report, mut latency) = (host.service_report(), Histogram::default());
    report
        .plugins
        .values()
        .for_each(|(_, stats)| latency.add(&stats.latency));
    let bucket = |(us, count)| Bucket {
        within_ms: (us < u64::MAX).then_some(us as f64 / 1000.0),
        count,
    };
    Ok(Json(Status {
        service: host.config().service.clone(),
        waiting: counts.total(Count::Waiting),
        dead: counts.dead_groups().map(|(_, _, n)| n).sum(),
        scheduled: counts.total(Count::Scheduled),
        outbox: counts.total(Count::Outbox),
        duplicates: counts.total(Count::Duplicates),
        without_uid: counts.total(Count::Anonymous),
        intake_stopped: report.intake_stopped.take(),
        stalled: std::mem::take(&mut report.stalled),
        broker: host
            .broker
            .is_some()
            .then(|| std::mem::take(&mut report.links)),
        plugins: plugins::items(report, &counts),
        hosts: host.hosts(),
        latency: BOUNDS_US
            .into_iter()
            .zip(latency.buckets)
            .map(bucket)
            .collect(),
    }))
}

pub(super) async fn ready(State(host): App) -> Result<&'static str, Refusal> {
    match host.pipeline.intake_stopped() {
        Some(reason) => Err(Refusal::unavailable(reason)),
        None if !host.loaded.is_cancelled() => {
            Err(Refusal::unavailable("plugins are still loading"))
        }
        None => Ok("ready\n"),
    }
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct StateQuery {
    plugin: Name,
    tenant: Option<Name>,
    key: Option<Name>,
    after: Option<String>,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct StateItem {
    tenant: Name,
    key: Name,
    name: Name,
    value: Box<RawValue>,
}

pub(super) async fn state(
    State(host): App,
    Query(query): Query<StateQuery>,
) -> Answer<List<StateItem>> {
    let StateQuery {
        plugin,
        tenant,
        key,
        after,
        limit,
    } = query;
    if !host.plugins.exists(&plugin) {
        return Err(Refusal::no_plugin(&plugin));
    }
    let cell =
        |cursor| postcard::from_bytes::<Cell>(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
    let after = after
        .map(|cursor| cell(cursor).ok_or(Refusal::bad("after is not a cursor from this list")))
        .transpose()?;
    let filter = StateFilter {
        plugin,
        tenant,
        key,
    };
    let list = host.pipeline.store.blocking(move |store| {
        page(
            limit,
            |last: Option<&(Cell, _)>, rows| {
                store.state(&filter, last.map(|(cell, _)| cell).or(after.as_ref()), rows)
            },
            |(cell, _)| {
                BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(cell).unwrap_or_default())
            },
            |(
                Cell {
                    tenant, key, name, ..
                },
                value,
            )| StateItem {
                tenant,
                key,
                name,
                value: shown(&value),
            },
        )
    });
    Ok(Json(list.await?))
}

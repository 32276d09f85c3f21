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
    broker::{LinkState, Role},
    event::Name,
    store::{Cell, Count},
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
    plugins: Vec<PluginItem>,
    broker: Option<Vec<LinkItem>>,
}

#[derive(Serialize)]
struct LinkItem {
    role: Role,
    name: String,
    #[serde(flatten)]
    state: LinkState,
}

pub(super) async fn status(State(host): App) -> Answer<Status> {
    let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
    let links = host.broker.as_ref().map(|broker| broker.links().into_iter());
    Ok(Json(Status {
        service: host.config().service.clone(),
        waiting: counts.total(Count::Waiting),
        dead: counts.total(Count::Dead),
        scheduled: counts.total(Count::Scheduled),
        outbox: counts.total(Count::Outbox),
        duplicates: counts.total(Count::Duplicates),
        without_uid: counts.total(Count::Anonymous),
        intake_stopped: host.pipeline.gate().borrow().reason().map(str::to_owned),
        plugins: plugins::items(&host, &counts),
        broker: links.map(|links| links.map(|((role, name), state)| LinkItem { role, name, state }).collect()),
    }))
}

pub(super) async fn ready(State(host): App) -> Result<&'static str, Refusal> {
    match host.pipeline.gate().borrow().reason() {
        Some(reason) => Err(Refusal::unavailable(reason)),
        None if !host.loaded.is_cancelled() => Err(Refusal::unavailable("plugins are still loading")),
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

pub(super) async fn state(State(host): App, Query(query): Query<StateQuery>) -> Answer<List<StateItem>> {
    let StateQuery { plugin, tenant, key, after, limit } = query;
    if !host.plugins.exists(&plugin) {
        return Err(Refusal::no_plugin(&plugin));
    }
    let cell = |cursor| postcard::from_bytes::<Cell>(&BASE64_URL_SAFE_NO_PAD.decode(cursor).ok()?).ok();
    let after =
        after.map(|cursor| cell(cursor).ok_or(Refusal::bad("after is not a cursor from this list"))).transpose()?;
    let list = host.pipeline.store.blocking(move |store| {
        page(
            limit,
            |last: Option<&(Cell, _)>, rows| {
                store.state(
                    &plugin,
                    tenant.as_deref(),
                    key.as_deref(),
                    last.map(|(cell, _)| cell).or(after.as_ref()),
                    rows,
                )
            },
            |(cell, _)| BASE64_URL_SAFE_NO_PAD.encode(postcard::to_stdvec(cell).unwrap_or_default()),
            |(Cell { tenant, key, name, .. }, value)| StateItem { tenant, key, name, value: shown(&value) },
        )
    });
    Ok(Json(list.await?))
}

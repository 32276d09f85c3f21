//! Status, readiness, state and alerts.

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
    event::{Name, rfc3339},
    store::{AlertLevel, AlertRow, AlertStatus, Cell, Count, Page},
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AlertQuery {
    status: AlertStatus,
    after: u64,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct AlertItem {
    id: u64,
    plugin: Name,
    tenant: Name,
    key: Option<Name>,
    name: Name,
    level: AlertLevel,
    text: String,
    to: Vec<String>,
    data: Box<RawValue>,
    status: AlertStatus,
    raised_at: String,
    updated_at: String,
    cleared_by: Option<String>,
}

pub(super) async fn alerts(State(host): App, Query(query): Query<AlertQuery>) -> Answer<List<AlertItem>> {
    let item = |AlertRow { id, plugin, alert, status, raised_ms, updated_ms, cleared_by }| AlertItem {
        id,
        plugin,
        tenant: alert.cell.tenant,
        key: Some(alert.cell.key).filter(|key| !key.is_empty()),
        name: alert.cell.name,
        level: alert.level,
        text: alert.text,
        to: alert.to,
        data: shown(alert.data.as_bytes()),
        status,
        raised_at: rfc3339(raised_ms),
        updated_at: rfc3339(updated_ms),
        cleared_by,
    };
    let list = host.pipeline.store.blocking(move |store| {
        let read = |last: Option<&AlertRow>, rows| {
            store.alerts(query.status, Page { after: last.map_or(query.after, |row| row.id), rows })
        };
        page(query.limit, read, |row| row.id.to_string(), item)
    });
    Ok(Json(list.await?))
}

//! `/v1/alerts`: lists alerts, shows one with what was sent about it, and clears one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::{Arrival, Batch, alerts::request_to_clear};
use andon_model::{AlertFilter, AlertRow, AlertStatus, Change, Page, Source, Target, now_ms};
use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    audit,
    error::{ApiError, JsonResult},
    extract::{JsonBody, NodeState, PathResult, Query},
    paging::read_page,
    types::{AlertItem, AlertQuery, Alerts, List, Note, PageQuery, SendItem},
};
use crate::node::Node;

const CLEAR_WITHIN: Duration = Duration::from_secs(15);
const SHORTEST_POLL: Duration = Duration::from_millis(5);

#[utoipa::path(
    get,
    path = "/v1/alerts",
    summary = "Alerts, oldest first",
    params(AlertQuery, PageQuery),
    responses((status = 200, description = "A page", body = Alerts)),
)]
pub(super) async fn list(
    State(node): NodeState,
    Query(query): Query<AlertQuery>,
) -> JsonResult<List<AlertItem>> {
    let AlertQuery {
        status,
        plugin,
        tenant,
        after,
        limit,
    } = query;
    let filter = AlertFilter {
        status,
        plugin,
        tenant,
    };
    let list = node.engine.services.read(move |store| {
        let read = |last: Option<&AlertRow>, rows| {
            let after = last.map_or(after, |row| row.id);
            store.alerts(&filter, Page { after, rows })
        };
        read_page(limit, read, |row| row.id.to_string(), AlertItem::from)
    });
    Ok(Json(list.await?))
}

#[utoipa::path(
    get,
    path = "/v1/alerts/{id}",
    summary = "One alert, with each message that was sent about it",
    params(("id" = u64, Path)),
    responses((status = 200, description = "The alert", body = AlertItem)),
)]
pub(super) async fn show(State(node): NodeState, id: PathResult<u64>) -> JsonResult<AlertItem> {
    let Path(id) = id?;
    let row = find(&node, id).await?;
    let sends = node
        .engine
        .services
        .read(move |store| store.sends(id))
        .await?;
    Ok(Json(AlertItem {
        sends: Some(sends.into_iter().map(SendItem::from).collect()),
        ..row.into()
    }))
}

/// The alert's plugin clears it, between its calls. So this stores a request, and then polls.
#[utoipa::path(
    post,
    path = "/v1/alerts/{id}/clear",
    summary = "Clear an open alert",
    params(("id" = u64, Path)),
    request_body = Option<Note>,
    responses((status = 200, description = "The alert", body = AlertItem)),
)]
pub(super) async fn clear(
    State(node): NodeState,
    id: PathResult<u64>,
    JsonBody(note): JsonBody<Note>,
) -> JsonResult<AlertItem> {
    let Path(id) = id?;
    let began = Instant::now();
    let alert = find(&node, id).await?.alert;
    if alert.status != AlertStatus::Open {
        return Err(ApiError::conflict(format!("alert {id} is not open")));
    }
    let subject = format!("alert {id}, {} of {}", alert.key.name, alert.plugin);
    let audit = audit::entry(&note, "clear", subject)?;
    let request = Arc::new(request_to_clear(&alert, &audit.by, now_ms()));

    let mut batch = Batch::from(vec![Change::Audit(Box::new(audit))]);
    batch.arrivals.push(Arrival::from_inside(
        request,
        Source::Http,
        Target::Plugin(alert.plugin),
    ));
    node.loaded.cancelled().await;
    node.engine.pipeline.submit(batch).await?;

    while began.elapsed() < CLEAR_WITHIN {
        let row = find(&node, id).await?;
        if row.alert.status == AlertStatus::Cleared {
            return Ok(Json(row.into()));
        }
        tokio::time::sleep(SHORTEST_POLL.max(began.elapsed() / 4)).await;
    }
    Err(ApiError::unavailable(format!(
        "the request is stored, and alert {id} will be cleared when its plugin gets to it"
    )))
}

async fn find(node: &Node, id: u64) -> Result<AlertRow, ApiError> {
    let found = node
        .engine
        .services
        .read(move |store| store.alert(id))
        .await?;
    found.ok_or_else(|| ApiError::not_found(format!("there is no alert {id}")))
}

//! `/v1/alerts`: lists alerts, shows one with what was sent about it, and clears one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    App, Refusal,
    audit::Note,
    reply::{Answer, Ask, List, Query, page},
};
use crate::{
    event::{Name, rfc3339},
    host::Host,
    pipeline::{Arrival, Batch},
    sandbox::request_to_clear,
    store::{
        AlertFilter, AlertReport, AlertRow, AlertStatus, Change, Page, SendResult, Source, Target,
    },
};

const CLEAR_WITHIN: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AlertQuery {
    status: AlertStatus,
    plugin: Option<Name>,
    tenant: Option<Name>,
    after: u64,
    limit: Option<usize>,
}

#[derive(Serialize)]
pub(super) struct AlertItem {
    id: u64,
    #[serde(flatten)]
    alert: AlertReport,
    #[serde(skip_serializing_if = "Option::is_none")]
    sends: Option<Vec<Value>>,
}

impl From<AlertRow> for AlertItem {
    fn from(row: AlertRow) -> Self {
        Self {
            id: row.id,
            alert: row.alert.into(),
            sends: None,
        }
    }
}

pub(super) async fn list(
    State(host): App,
    Query(query): Query<AlertQuery>,
) -> Answer<List<AlertItem>> {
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
    let list = host.pipeline.store.blocking(move |store| {
        let read = |last: Option<&AlertRow>, rows| {
            store.alerts(
                &filter,
                Page {
                    after: last.map_or(after, |row| row.id),
                    rows,
                },
            )
        };
        page(limit, read, |row| row.id.to_string(), AlertItem::from)
    });
    Ok(Json(list.await?))
}

pub(super) async fn show(
    State(host): App,
    id: Result<Path<u64>, PathRejection>,
) -> Answer<AlertItem> {
    let Path(id) = id?;
    let (row, sends) = (
        find(&host, id).await?,
        host.pipeline
            .store
            .blocking(move |store| store.sends(id))
            .await?,
    );
    let send = |(
        plugin,
        SendResult {
            outcome,
            attempt,
            reason,
            at_ms,
            uid,
        },
    )| json!({ "plugin": plugin, "outcome": outcome, "attempts": attempt, "reason": reason, "at": rfc3339(at_ms), "uid": uid });
    Ok(Json(AlertItem {
        sends: Some(sends.into_iter().map(send).collect()),
        ..row.into()
    }))
}

pub(super) async fn clear(
    State(host): App,
    id: Result<Path<u64>, PathRejection>,
    Ask(note): Ask<Note>,
) -> Answer<AlertItem> {
    let (Path(id), began) = (id?, Instant::now());
    let AlertRow { alert, .. } = find(&host, id).await?;
    if alert.status != AlertStatus::Open {
        return Err(Refusal::new(
            StatusCode::CONFLICT,
            format!("alert {id} is not open"),
        ));
    }
    let deed = note.deed(
        "clear",
        format!("alert {id}, {} of {}", alert.cell.name, alert.plugin),
    )?;
    let (request, target) = (
        Arc::new(request_to_clear(&alert, &deed.by)),
        Target::Plugin(alert.plugin),
    );
    let (arrivals, changes) = (
        vec![Arrival::from_inside(request, Source::Http, target)],
        vec![Change::Audit(deed.into())],
    );
    host.loaded.cancelled().await;
    host.pipeline
        .submit(Batch {
            arrivals,
            changes,
            ..Batch::default()
        })
        .await?;

    while began.elapsed() < CLEAR_WITHIN {
        match find(&host, id).await? {
            row if row.alert.status == AlertStatus::Cleared => return Ok(Json(row.into())),
            _ => tokio::time::sleep(Duration::from_millis(5).max(began.elapsed() / 4)).await,
        }
    }
    Err(Refusal::unavailable(format!(
        "the request is stored, and alert {id} will be cleared when its plugin gets to it"
    )))
}

async fn find(host: &Host, id: u64) -> Result<AlertRow, Refusal> {
    let found = host
        .pipeline
        .store
        .blocking(move |store| store.alert(id))
        .await?;
    found.ok_or_else(|| Refusal::new(StatusCode::NOT_FOUND, format!("there is no alert {id}")))
}

//! `GET /v1/events/{uid}`: one event's whole life.

use andon_model::{DeadFilter, Event, Name, Page, Record, Step};
use axum::{
    Json,
    extract::{Path, State},
};

use super::{
    error::{ApiError, JsonResult},
    extract::{NodeState, PathResult, Query},
    types::{DeadItem, EventItem, StepItem, Trace, TraceQuery},
};

const MAX_DEAD_LETTERS: usize = 1000;

#[utoipa::path(
    get,
    path = "/v1/events/{uid}",
    summary = "An event's life",
    params(("uid" = String, Path), TraceQuery),
    responses((status = 200, description = "Its life", body = Trace)),
)]
pub(super) async fn show(
    State(node): NodeState,
    uid: PathResult<Name>,
    Query(TraceQuery { tenant }): Query<TraceQuery>,
) -> JsonResult<Trace> {
    let Path(uid) = uid?;
    let filter = DeadFilter {
        uid: Some(uid.clone()),
        tenant: tenant.clone(),
        ..DeadFilter::default()
    };
    let wanted = uid.clone();
    let read = node.engine.services.read(move |store| {
        let records = store.history(&wanted)?;
        let search = store.search_dead(filter)?;
        let dead = store.dead(
            &search,
            Page {
                after: 0,
                rows: MAX_DEAD_LETTERS,
            },
        )?;
        Ok((records, dead))
    });
    let (mut records, dead) = read.await?;
    if let Some(tenant) = tenant {
        records.retain(|record| record.tenant == tenant);
    }
    if records.is_empty() && dead.is_empty() {
        return Err(ApiError::not_found(format!(
            "the history holds no event with the uid {uid}"
        )));
    }

    let mut events: Vec<&Event> = records.iter().filter_map(received_event).collect();
    events.dedup();
    Ok(Json(Trace {
        uid: uid.into(),
        events: events.into_iter().map(EventItem::from).collect(),
        steps: records.into_iter().map(StepItem::from).collect(),
        dead: dead.iter().map(DeadItem::summary).collect(),
    }))
}

fn received_event(record: &Record) -> Option<&Event> {
    match &record.step {
        Step::Received { event, .. } => Some(event),
        _ => None,
    }
}

//! `GET /v1/events/{uid}`: one event's whole life.

use andon_model::{DeadFilter, Event, Name, Page, Record, Step, Version, rfc3339};
use axum::{
    Json,
    extract::{Path, State},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    error::{ApiError, JsonResult},
    extract::{NodeState, PathResult, Query},
    items::{DeadItem, EventItem},
};

const MAX_DEAD_LETTERS: usize = 1000;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct TraceQuery {
    tenant: Option<Name>,
}

#[derive(Serialize)]
pub(super) struct Trace {
    uid: Name,
    /// More than one if tenants or event IDs share the uid, or if it was replayed.
    events: Vec<EventItem>,
    steps: Vec<Value>,
    /// These outlast the history.
    dead: Vec<DeadItem>,
}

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
        uid,
        events: events.into_iter().map(EventItem::from).collect(),
        steps: records.iter().map(step_item).collect(),
        dead: dead.iter().map(DeadItem::from).collect(),
    }))
}

fn received_event(record: &Record) -> Option<&Event> {
    match &record.step {
        Step::Received { event, .. } => Some(event),
        _ => None,
    }
}

fn step_item(record: &Record) -> Value {
    let mut item = step_fields(&record.step);
    item["at"] = json!(rfc3339(record.at_ms));
    item["event_id"] = json!(record.event_id.0);
    item["tenant"] = json!(record.tenant);
    item
}

fn step_fields(step: &Step) -> Value {
    match step {
        Step::Received { source, .. } => json!({ "step": "received", "source": source }),
        Step::Delayed { until_ms } => json!({ "step": "delayed", "until": rfc3339(*until_ms) }),
        Step::SwitchedOff => json!({ "step": "switched_off" }),
        Step::Dropped => json!({ "step": "dropped" }),
        Step::Queued { destination } => {
            json!({ "step": "queued", "destination": destination.to_string() })
        }
        Step::Relayed { destination } => {
            json!({ "step": "relayed", "destination": destination.to_string() })
        }
        Step::Done {
            plugin,
            version,
            attempt,
            emitted,
        } => {
            let emitted: Vec<_> = emitted
                .iter()
                .map(|(id, uid)| json!({ "event_id": id.0, "uid": uid }))
                .collect();
            json!({
                "step": "done",
                "plugin": plugin,
                "version": version.as_ref().map(Version::to_string),
                "attempt": attempt,
                "emitted": emitted,
            })
        }
        Step::Cancelled { plugin } => json!({ "step": "cancelled", "plugin": plugin }),
        Step::Failed {
            plugin,
            version,
            attempt,
            cause,
            reason,
            retry_ms,
        } => json!({
            "step": "failed",
            "plugin": plugin,
            "version": version.as_ref().map(Version::to_string),
            "attempt": attempt,
            "cause": cause,
            "reason": reason,
            "until": rfc3339(*retry_ms),
        }),
        Step::Dead {
            plugin,
            version,
            attempt,
            cause,
            reason,
            id,
        } => json!({
            "step": "dead",
            "plugin": plugin,
            "version": version.as_ref().map(Version::to_string),
            "attempt": attempt,
            "cause": cause,
            "reason": reason,
            "id": id,
        }),
        Step::Replayed {
            id,
            by,
            why,
            corrected_as,
        } => json!({
            "step": "replayed",
            "id": id,
            "by": by,
            "why": why,
            "corrected_as": corrected_as,
        }),
        Step::Discarded { id, by, why } => {
            json!({ "step": "discarded", "id": id, "by": by, "why": why })
        }
    }
}

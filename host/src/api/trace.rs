//! `GET /v1/events/{uid}`: one event's whole life.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

use super::{
    App, Refusal,
    dead::DeadItem,
    reply::{Answer, Query, shown},
};
use crate::{
    event::{Event, Name, rfc3339},
    store::{DeadFilter, Page, Record, Step},
};

/// Under `[envelope]` names, these can be in `meta` too.
const OWN_FIELDS: [&str; 5] = ["event_id", "uid", "tenant", "key", "data"];

/// An event as an envelope, which can be sent again as it is.
#[derive(Serialize)]
pub(super) struct EventItem {
    event_id: u32,
    uid: Name,
    tenant: Name,
    key: Option<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(flatten)]
    meta: BTreeMap<String, String>,
    data: Box<RawValue>,
}

impl From<&Event> for EventItem {
    fn from(event: &Event) -> Self {
        let Event {
            id,
            uid,
            tenant,
            key,
            meta,
            ..
        } = event.clone();
        let time = event.meta("time").is_none().then(|| rfc3339(event.time_ms));
        Self {
            event_id: id.0,
            uid,
            tenant,
            key,
            time,
            meta: meta
                .into_iter()
                .filter(|(name, _)| !OWN_FIELDS.contains(&name.as_str()))
                .collect(),
            data: shown(event.data.as_bytes()),
        }
    }
}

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

pub(super) async fn trace(
    State(host): App,
    uid: Result<Path<Name>, PathRejection>,
    Query(TraceQuery { tenant }): Query<TraceQuery>,
) -> Answer<Trace> {
    let Path(uid) = uid?;
    let (filter, wanted) = (
        DeadFilter {
            uid: Some(uid.clone()),
            tenant: tenant.clone(),
            ..DeadFilter::default()
        },
        uid.clone(),
    );
    let read = host.pipeline.store.blocking(move |store| {
        Ok((
            store.history(&wanted)?,
            store.dead(
                &store.search_dead(filter)?,
                Page {
                    after: 0,
                    rows: 1000,
                },
            )?,
        ))
    });
    let (mut records, dead) = read.await?;
    records.retain(|record| {
        tenant
            .as_ref()
            .is_none_or(|tenant| *tenant == record.tenant)
    });
    if records.is_empty() && dead.is_empty() {
        return Err(Refusal::new(
            StatusCode::NOT_FOUND,
            format!("the history holds no event with the uid {uid}"),
        ));
    }

    let mut events: Vec<&Event> = records
        .iter()
        .filter_map(|record| {
            if let Step::Received { event, .. } = &record.step {
                Some(&**event)
            } else {
                None
            }
        })
        .collect();
    events.dedup();
    let events = events.into_iter().map(EventItem::from).collect();
    Ok(Json(Trace {
        uid,
        events,
        steps: records.iter().map(step).collect(),
        dead: dead.iter().map(DeadItem::from).collect(),
    }))
}

fn step(record: &Record) -> Value {
    let text = |version: &Option<crate::store::Version>| version.map(|version| version.to_string());
    let mut step = match &record.step {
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
            json!({ "step": "done", "plugin": plugin, "version": text(version), "attempt": attempt, "emitted": emitted })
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
            "step": "failed", "plugin": plugin, "version": text(version), "attempt": attempt,
            "cause": cause, "reason": reason, "until": rfc3339(*retry_ms),
        }),
        Step::Dead {
            plugin,
            version,
            attempt,
            cause,
            reason,
            id,
        } => json!({
            "step": "dead", "plugin": plugin, "version": text(version), "attempt": attempt,
            "cause": cause, "reason": reason, "id": id,
        }),
        Step::Replayed {
            id,
            by,
            why,
            corrected_as,
        } => {
            json!({ "step": "replayed", "id": id, "by": by, "why": why, "corrected_as": corrected_as })
        }
        Step::Discarded { id, by, why } => {
            json!({ "step": "discarded", "id": id, "by": by, "why": why })
        }
    };
    (step["at"], step["event_id"], step["tenant"]) = (
        json!(rfc3339(record.at_ms)),
        json!(record.event_id.0),
        json!(record.tenant),
    );
    step
}

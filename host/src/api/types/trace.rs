//! One event's whole life.

use andon_model::{Cause, Name, Record, Source, Step, Version, rfc3339};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{
    dead::DeadItem,
    event::{Envelope, EventItem},
    fields::Nullable,
    schema::{CauseSchema, variants_of},
};

#[derive(Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct TraceQuery {
    #[param(value_type = Option<String>)]
    pub tenant: Option<Name>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Trace {
    pub uid: String,
    /// More than one if tenants or event IDs share the uid, or if it was replayed.
    #[schema(value_type = Vec<Envelope>)]
    pub events: Vec<EventItem>,
    #[schema(inline)]
    pub steps: Vec<StepItem>,
    /// These outlast the history.
    pub dead: Vec<DeadItem>,
}

/// One step of an event's life. Which fields it has depends on `step`.
#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct StepItem {
    #[schema(format = DateTime)]
    pub at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub attempt: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<CauseSchema>, nullable = false)]
    pub cause: Option<Cause>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<String>)]
    pub corrected_as: Nullable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub destination: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline, nullable = false)]
    pub emitted: Option<Vec<Emitted>>,
    #[schema(value_type = u64)]
    pub event_id: u32,
    /// The dead letter.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub id: Option<u64>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<String>)]
    pub plugin: Nullable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = variants_of::<Source>)]
    pub source: Option<Source>,
    #[schema(inline)]
    pub step: StepKind,
    pub tenant: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(format = DateTime, nullable = false)]
    pub until: Option<String>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<String>)]
    pub version: Nullable<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub why: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum StepKind {
    #[default]
    Received,
    Delayed,
    Done,
    Failed,
    Dead,
    Replayed,
    Discarded,
    Dropped,
    SwitchedOff,
    Cancelled,
    Queued,
    Relayed,
}

/// An event that the call emitted.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Emitted {
    #[schema(value_type = u64)]
    pub event_id: u32,
    pub uid: String,
}

impl From<Record> for StepItem {
    fn from(record: Record) -> Self {
        Self {
            at: rfc3339(record.at_ms),
            event_id: record.event_id.0,
            tenant: record.tenant.into(),
            ..fields_of(record.step)
        }
    }
}

/// Fills in the fields that depend on the kind of step.
fn fields_of(step: Step) -> StepItem {
    let of_kind = |step| StepItem {
        step,
        ..StepItem::default()
    };
    let version_text =
        |version: Option<Version>| Nullable::from(version.map(|version| version.to_string()));
    match step {
        Step::Received { source, .. } => StepItem {
            source: Some(source),
            ..of_kind(StepKind::Received)
        },
        Step::Delayed { until_ms } => StepItem {
            until: Some(rfc3339(until_ms)),
            ..of_kind(StepKind::Delayed)
        },
        Step::SwitchedOff => of_kind(StepKind::SwitchedOff),
        Step::Dropped => of_kind(StepKind::Dropped),
        Step::Queued { destination } => StepItem {
            destination: Some(destination.to_string()),
            ..of_kind(StepKind::Queued)
        },
        Step::Relayed { destination } => StepItem {
            destination: Some(destination.to_string()),
            ..of_kind(StepKind::Relayed)
        },
        Step::Done {
            plugin,
            version,
            attempt,
            emitted,
        } => {
            let emitted = emitted.into_iter().map(|(id, uid)| Emitted {
                event_id: id.0,
                uid: uid.into(),
            });
            StepItem {
                plugin: Nullable::Value(plugin.into()),
                version: version_text(version),
                attempt: Some(attempt),
                emitted: Some(emitted.collect()),
                ..of_kind(StepKind::Done)
            }
        }
        Step::Cancelled { plugin } => StepItem {
            plugin: Nullable::Value(plugin.into()),
            ..of_kind(StepKind::Cancelled)
        },
        Step::Failed {
            plugin,
            version,
            attempt,
            cause,
            reason,
            retry_ms,
        } => StepItem {
            plugin: Nullable::Value(plugin.into()),
            version: version_text(version),
            attempt: Some(attempt),
            cause: Some(cause),
            reason: Some(reason),
            until: Some(rfc3339(retry_ms)),
            ..of_kind(StepKind::Failed)
        },
        Step::Dead {
            plugin,
            version,
            attempt,
            cause,
            reason,
            id,
        } => StepItem {
            plugin: plugin.map(String::from).into(),
            version: version_text(version),
            attempt: Some(attempt),
            cause: Some(cause),
            reason: Some(reason),
            id: Some(id),
            ..of_kind(StepKind::Dead)
        },
        Step::Replayed {
            id,
            by,
            why,
            corrected_as,
        } => StepItem {
            id: Some(id),
            by: Some(by),
            why: Some(why),
            corrected_as: corrected_as.map(String::from).into(),
            ..of_kind(StepKind::Replayed)
        },
        Step::Discarded { id, by, why } => StepItem {
            id: Some(id),
            by: Some(by),
            why: Some(why),
            ..of_kind(StepKind::Discarded)
        },
    }
}

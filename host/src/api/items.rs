//! How an event and a dead letter are shown, in every answer that has one.

use std::collections::BTreeMap;

use andon_model::{Cause, DeadLetter, Event, Name, Seq, rfc3339};
use serde::Serialize;
use serde_json::value::RawValue;

use super::types::bytes_as_json;

/// Where `[envelope]` gives these fields other names, an event's meta can have these names too.
/// They are left out of it then, so that no field appears twice.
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
            data: bytes_as_json(event.data.as_bytes()),
        }
    }
}

#[derive(Serialize)]
pub(super) struct DeadItem {
    id: Seq,
    uid: Option<Name>,
    event_id: Option<u32>,
    tenant: Option<Name>,
    key: Option<Name>,
    plugin: Option<Name>,
    version: Option<String>,
    cause: Cause,
    reason: String,
    attempts: usize,
    at: String,
}

impl From<&DeadLetter> for DeadItem {
    fn from(letter: &DeadLetter) -> Self {
        let event = letter.event();
        Self {
            id: letter.id,
            uid: event.map(|event| event.uid.clone()),
            event_id: event.map(|event| event.id.0),
            tenant: event.map(|event| event.tenant.clone()),
            key: event.and_then(|event| event.key.clone()),
            plugin: letter.plugin.clone(),
            version: letter.version.map(|version| version.to_string()),
            cause: letter.failure.cause,
            reason: letter.failure.reason.clone(),
            attempts: letter.attempts_ms.len(),
            at: rfc3339(letter.at_ms),
        }
    }
}

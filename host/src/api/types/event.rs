//! An event, as a caller sends it and as the host shows it.

use std::collections::BTreeMap;

use andon_model::{Event, rfc3339};
use serde::{Deserialize, Serialize};
use serde_json::{Value, value::RawValue};
use utoipa::ToSchema;

use super::{
    fields::bytes_as_json,
    schema::{integer_or_string, string_integer_or_null},
};

// The host reads envelopes with the model's decoder, since `[envelope]` can rename their fields.
/// An event. It may have other fields too.
#[derive(Default, Serialize, ToSchema)]
#[schema(as = Event)]
pub struct Envelope {
    #[schema(schema_with = integer_or_string)]
    pub event_id: String,
    #[schema(schema_with = string_integer_or_null)]
    pub key: Option<String>,
    #[schema(schema_with = string_integer_or_null)]
    pub tenant: Option<String>,
    #[schema(schema_with = string_integer_or_null)]
    pub uid: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = string_integer_or_null)]
    pub time: Option<String>,
    #[schema(schema_with = string_integer_or_null)]
    pub deliver_at: Option<String>,
    #[schema(value_type = Option<Value>)]
    pub data: Option<Box<RawValue>>,
    #[serde(flatten)]
    pub meta: BTreeMap<String, Value>,
}

/// A stored event as an envelope, which can be sent again as it is. It is kept as JSON text, so
/// that long numbers in its data keep their digits.
#[derive(Serialize, Deserialize)]
#[serde(transparent)]
pub struct EventItem(pub Box<RawValue>);

/// Where `[envelope]` gives these fields other names, an event's meta can have these names too.
/// They are left out of it then, so that no field appears twice.
const OWN_FIELDS: [&str; 5] = ["event_id", "uid", "tenant", "key", "data"];

#[derive(Serialize)]
struct StoredEnvelope<'a> {
    event_id: u32,
    uid: &'a str,
    tenant: &'a str,
    key: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(flatten)]
    meta: BTreeMap<&'a str, &'a str>,
    data: Box<RawValue>,
}

impl From<&Event> for EventItem {
    fn from(event: &Event) -> Self {
        let meta = event
            .meta
            .iter()
            .map(|(name, value)| (name.as_str(), value.as_str()))
            .filter(|(name, _)| !OWN_FIELDS.contains(name));
        let envelope = StoredEnvelope {
            event_id: event.id.0,
            uid: &event.uid,
            tenant: &event.tenant,
            key: event.key.as_deref(),
            time: event.meta("time").is_none().then(|| rfc3339(event.time_ms)),
            meta: meta.collect(),
            data: bytes_as_json(event.data.as_bytes()),
        };
        Self(serde_json::value::to_raw_value(&envelope).unwrap_or_default())
    }
}

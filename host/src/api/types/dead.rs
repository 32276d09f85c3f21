//! Dead letters, and the requests that replay or discard them.

use andon_model::{Body, Cause, DeadLetter, Name, Payload, Rate, rfc3339};
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use utoipa::{IntoParams, ToSchema};

use super::{
    event::{Envelope, EventItem},
    fields::{HostParsed, Nullable, is_default},
    list::list_schema,
    schema::{CauseSchema, TimeSchema},
};

// It is both a list's query, and the body of a replay or a discard.
/// Which dead letters.
#[derive(Default, Serialize, Deserialize, IntoParams, ToSchema)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct Choice {
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    pub plugin: Option<Name>,
    #[param(value_type = Option<CauseSchema>)]
    #[schema(value_type = Option<CauseSchema>)]
    pub cause: Option<HostParsed<Cause>>,
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    pub tenant: Option<Name>,
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    pub key: Option<Name>,
    #[param(value_type = Option<String>)]
    #[schema(value_type = Option<String>)]
    pub uid: Option<Name>,
    /// A time or an age such as 2h.
    pub since: Option<String>,
    /// A time or an age such as 2h.
    pub until: Option<String>,

    // For a list.
    #[serde(skip_serializing)]
    pub after: u64,
    #[serde(skip_serializing)]
    pub limit: Option<usize>,

    // For a replay or a discard.
    #[param(ignore)]
    pub ids: Option<Vec<u64>>,
    #[serde(skip_serializing_if = "is_default")]
    #[param(ignore)]
    pub all: bool,
    #[serde(skip_serializing_if = "is_default")]
    #[param(ignore)]
    pub dry_run: bool,
    #[param(ignore)]
    pub by: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    #[param(ignore)]
    pub why: String,
    /// For a replay.
    #[param(ignore, value_type = Option<String>)]
    #[schema(value_type = Option<String>, examples("100/s"))]
    pub rate: Option<HostParsed<Rate>>,
    /// To replay in place of the one letter chosen.
    #[param(ignore, value_type = Option<Envelope>)]
    #[schema(value_type = Option<Envelope>)]
    pub event: Option<Box<RawValue>>,
}

/// A dead letter. It has the fields from `attempted_at` on only where one letter is asked for.
#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = DeadLetter)]
pub struct DeadItem {
    pub id: u64,
    #[schema(required)]
    pub uid: Option<String>,
    #[schema(required, value_type = Option<u64>)]
    pub event_id: Option<u32>,
    pub tenant: Option<String>,
    pub key: Option<String>,
    #[schema(required)]
    pub plugin: Option<String>,
    pub version: Option<String>,
    #[schema(value_type = CauseSchema)]
    pub cause: Cause,
    pub reason: String,
    pub attempts: usize,
    #[schema(format = DateTime)]
    pub at: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(value_type = Option<Vec<TimeSchema>>, inline, nullable = false)]
    pub attempted_at: Option<Vec<String>>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<String>)]
    pub backtrace: Nullable<String>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<Envelope>)]
    pub event: Nullable<EventItem>,
    #[serde(default, skip_serializing_if = "Nullable::is_absent")]
    #[schema(value_type = Option<MessageItem>, inline)]
    pub message: Nullable<MessageItem>,
}

list_schema!(DeadLetters of DeadItem);

impl DeadItem {
    /// The letter as a list shows it.
    pub fn summary(letter: &DeadLetter) -> Self {
        let event = letter.event();
        Self {
            id: letter.id,
            uid: event.map(|event| event.uid.to_string()),
            event_id: event.map(|event| event.id.0),
            tenant: event.map(|event| event.tenant.to_string()),
            key: event.and_then(|event| event.key.as_deref().map(String::from)),
            plugin: letter.plugin.as_deref().map(String::from),
            version: letter.version.map(|version| version.to_string()),
            cause: letter.failure.cause,
            reason: letter.failure.reason.clone(),
            attempts: letter.attempts_ms.len(),
            at: rfc3339(letter.at_ms),
            attempted_at: None,
            backtrace: Nullable::Absent,
            event: Nullable::Absent,
            message: Nullable::Absent,
        }
    }

    pub fn whole(letter: &DeadLetter) -> Self {
        let message = match &letter.payload {
            Payload::Event(_) => None,
            Payload::Unreadable(body) => Some(MessageItem::from(&**body)),
        };
        Self {
            attempted_at: Some(letter.attempts_ms.iter().copied().map(rfc3339).collect()),
            backtrace: letter.failure.backtrace.clone().into(),
            event: letter.event().map(|event| EventItem::from(&**event)).into(),
            message: message.into(),
            ..Self::summary(letter)
        }
    }
}

/// A message that could not be read.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct MessageItem {
    /// Null unless it is UTF-8.
    pub body: Option<String>,
    pub body_base64: String,
    pub content_encoding: Option<String>,
    pub content_type: Option<String>,
    pub exchange: String,
    pub message_id: Option<String>,
    pub routing_key: String,
}

impl From<&Body> for MessageItem {
    fn from(body: &Body) -> Self {
        Self {
            body: str::from_utf8(&body.bytes).ok().map(String::from),
            body_base64: BASE64_STANDARD.encode(&body.bytes),
            content_encoding: body.content_encoding.clone(),
            content_type: body.content_type.clone(),
            exchange: body.exchange.to_string(),
            message_id: body.message_id.clone(),
            routing_key: body.routing_key.to_string(),
        }
    }
}

/// How many dead letters one plugin has of one cause.
#[derive(Serialize, ToSchema)]
pub struct DeadGroup {
    #[schema(value_type = CauseSchema)]
    pub cause: String,
    pub count: i64,
    pub plugin: String,
}

list_schema!(DeadGroups of #[schema(inline)] DeadGroup);

/// What a replay or a discard has done.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Tally {
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub discarded: Option<usize>,
    pub dry_run: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub replayed: Option<usize>,
    pub skipped: usize,
    /// How many of those skipped have an event that is switched off, if any do.
    #[serde(default, skip_serializing_if = "is_default")]
    pub switched_off: usize,
}

//! Reads and writes the JSON envelope around an event.
//!
//! `data` passes through byte for byte, and a refusal names its cause. Every public way to decode
//! catches panics.

mod bare;
mod fields;
mod relayed;
#[cfg(test)]
mod tests;

use std::{fmt, sync::Arc};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde_json::value::RawValue;

pub use self::fields::FieldNames;
use self::fields::{Field, Fields, scalar};
use super::{
    Body, Cascade, Catalogue, Event, EventId, MAX_NAME_BYTES, Name, Route, TooLarge, catch_panic,
    describe_json_error, json::check_nesting, new_uid, parse_time,
};

const MAX_EVENTS_PER_REQUEST: usize = 250_000;

#[derive(Clone, Debug, PartialEq)]
pub struct Envelope {
    pub catalogue: Arc<Catalogue>,
    pub names: FieldNames,
    pub max_event_bytes: usize,
}

#[derive(Debug)]
pub struct Decoded {
    pub event: Event,
    pub deliver_at_ms: Option<i64>,
    /// The producer gave no uid, so a second delivery cannot be recognised.
    pub anonymous: bool,
}

/// What is known of an event from outside its JSON.
#[derive(Clone, Copy, Default)]
struct Given<'a> {
    /// From its routing key, which outranks the envelope.
    id: Option<EventId>,
    /// The message id.
    uid: Option<&'a str>,
    /// A Java bean with no `data` of its own is the data.
    is_bean: bool,
    /// It may have grown on its way from another Andon, so its size is that of its contents and not
    /// of its JSON.
    may_be_relayed: bool,
}

/// Why a body of many events was refused.
#[derive(Debug)]
pub struct Misread {
    /// The place of the event at fault, from 0, and the line it starts on.
    pub index_and_line: Option<(usize, usize)>,
    pub cause: Error,
}

impl fmt::Display for Misread {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let Some((index, line)) = self.index_and_line {
            write!(f, "event {} (line {line}): ", index + 1)?;
        }
        write!(f, "{:#}", self.cause)
    }
}

impl Envelope {
    /// Reads a message that holds one event.
    pub fn decode(&self, body: &Body, arrival_ms: i64) -> Result<Decoded> {
        catch_panic(|| self.read_message(body, arrival_ms))?
    }

    fn read_message(&self, body: &Body, arrival_ms: i64) -> Result<Decoded> {
        if self.catalogue.system_exchange.as_ref() == Some(&body.exchange) {
            return self.decode_system(body, arrival_ms);
        }
        let route = self.catalogue.route_of(body);
        let mut decoded = match route {
            Some(Route {
                id,
                bare: Some(places),
                ..
            }) => self.decode_bare(body, *id, places, arrival_ms)?,
            _ => self.decode_enveloped(body, route, arrival_ms)?,
        };
        if route.is_some() {
            decoded
                .event
                .set_meta("routing_key", body.routing_key.to_string());
        }
        decoded.event.adopt_trace(body);
        // What comes from a queue is always handled here.
        if !body.is_from_broker() {
            self.check_relayable(&decoded.event)?;
        }
        Ok(decoded)
    }

    /// Reads a message whose body is an envelope.
    fn decode_enveloped(
        &self,
        body: &Body,
        route: Option<&Route>,
        arrival_ms: i64,
    ) -> Result<Decoded> {
        let may_be_relayed = self.may_be_relayed(body);
        let max_bytes = if may_be_relayed {
            body.bytes.len()
        } else {
            self.max_event_bytes
        };
        let (text, is_bean) = body.text(max_bytes, "event", self.max_event_bytes)?;
        let given = Given {
            id: route.map(|route| route.id),
            uid: body.message_id.as_deref(),
            is_bean,
            may_be_relayed,
        };
        let is_key_unbound = route.is_none()
            && self
                .catalogue
                .bound(&body.queue)
                .any(|route| route.exchange == body.exchange);
        let decoded = self.decode_envelope(&text, given, arrival_ms);
        if is_key_unbound {
            return decoded
                .with_context(|| format!("no module binds the routing key {}", body.routing_key));
        }
        decoded
    }

    /// Reads a request that holds one event, an array or JSON Lines.
    pub fn decode_many(
        &self,
        body: &Body,
        max_bytes: usize,
        arrival_ms: i64,
    ) -> Result<Vec<Decoded>, Misread> {
        catch_panic(|| self.read_request(body, max_bytes, arrival_ms)).map_err(|cause| Misread {
            index_and_line: None,
            cause,
        })?
    }

    fn read_request(
        &self,
        body: &Body,
        max_bytes: usize,
        arrival_ms: i64,
    ) -> Result<Vec<Decoded>, Misread> {
        let request_error = |cause| Misread {
            index_and_line: None,
            cause,
        };
        let invalid = |error| request_error(anyhow!(describe_json_error(&error)));
        let (text, is_bean) = body
            .text(max_bytes, "request", self.max_event_bytes)
            .map_err(request_error)?;

        let mut events = Vec::new();
        let mut add = |json: &RawValue| {
            let json = json.get();
            if events.len() == MAX_EVENTS_PER_REQUEST {
                return Err(request_error(
                    TooLarge(format!(
                        "a request may hold {MAX_EVENTS_PER_REQUEST} events at most"
                    ))
                    .into(),
                ));
            }
            let at_fault = |cause| {
                let before = &text[..json.as_ptr().addr() - text.as_ptr().addr()];
                let line = 1 + before.matches('\n').count();
                Misread {
                    index_and_line: Some((events.len(), line)),
                    cause,
                }
            };
            let given = Given {
                is_bean,
                ..Given::default()
            };
            let decoded = self
                .decode_envelope(json, given, arrival_ms)
                .map_err(at_fault)?;
            self.check_relayable(&decoded.event).map_err(at_fault)?;
            events.push(decoded);
            Ok(())
        };
        for value in serde_json::Deserializer::from_str(&text).into_iter::<&RawValue>() {
            let value = value.map_err(invalid)?;
            if value.get().starts_with('[') {
                serde_json::from_str::<Vec<&RawValue>>(value.get())
                    .map_err(invalid)?
                    .into_iter()
                    .try_for_each(&mut add)?;
            } else {
                add(value)?;
            }
        }
        for decoded in &mut events {
            decoded.event.adopt_trace(body);
        }
        Ok(events)
    }

    /// An `id` outranks the envelope's own.
    pub fn decode_text(&self, json: &str, id: Option<EventId>, arrival_ms: i64) -> Result<Decoded> {
        let given = Given {
            id,
            ..Given::default()
        };
        catch_panic(|| self.decode_envelope(json, given, arrival_ms))?
    }

    fn decode_envelope(&self, json: &str, given: Given, arrival_ms: i64) -> Result<Decoded> {
        if !given.may_be_relayed {
            TooLarge::check("event", json.len(), self.max_event_bytes)?;
        }
        let mut fields = Fields::parse(json, &self.names)?;
        let encoded_data = fields.adopt_cloud_event()?;

        let id = fields.take(Field::EventId, |raw| match given.id {
            Some(id) => Ok(id),
            None => self.catalogue.resolve(&scalar(raw)?),
        })?;
        let id = id.or(given.id).context("event_id is missing")?;
        let uid = fields.take(Field::Uid, |raw| name(Field::Uid, raw))?;
        let uid = uid.or(given.uid.filter(|id| !id.is_empty()).map(Name::from));
        let tenant = fields
            .take(Field::Tenant, |raw| name(Field::Tenant, raw))?
            .unwrap_or_default();
        let key = fields.take(Field::Key, |raw| name(Field::Key, raw))?;
        let time = fields.take(Field::Time, scalar)?;
        let data = fields.take(Field::Data, data)?.or(encoded_data);
        let data = match data {
            Some(data) => data,
            None if given.is_bean => check_nesting(json).map(|()| json.to_owned())?,
            None => "null".to_owned(),
        };
        let deliver_at_ms = fields.take(Field::DeliverAt, |raw| {
            parse_time(&scalar(raw)?).ok_or_else(|| {
                anyhow!("deliver_at {:.60} is not RFC 3339 with a zone, or epoch seconds or milliseconds", raw.get())
            })
        })?;

        let mut meta = fields.into_meta()?;
        let time_ms = time.as_deref().and_then(parse_time);
        if let (Some(text), None) = (time, time_ms) {
            meta.push((Field::Time.name().to_owned(), text.into_owned()));
        }
        let anonymous = uid.is_none();
        let uid = uid.unwrap_or_else(new_uid);
        let time_ms = time_ms.unwrap_or(arrival_ms);
        let event = Event {
            id,
            uid,
            tenant,
            key,
            time_ms,
            meta,
            data,
            cascade: Cascade::default(),
        };
        if given.may_be_relayed {
            self.check_contents(&event)?;
        }
        Ok(Decoded {
            event,
            deliver_at_ms,
            anonymous,
        })
    }

    /// Writes an event so that [`Self::decode`] gives it back.
    pub fn encode(&self, event: &Event) -> String {
        let quote = |text: &str| serde_json::Value::from(text).to_string();
        let mut json = String::with_capacity(event.data.len() + 256);
        let mut put = |name: &str, value: &str| {
            json.extend([
                if json.is_empty() { "{" } else { "," },
                &quote(name),
                ":",
                value,
            ]);
        };
        put(self.names.outbound(Field::EventId), &event.id.0.to_string());
        put(self.names.outbound(Field::Uid), &quote(&event.uid));
        if !event.tenant.is_empty() {
            put(self.names.outbound(Field::Tenant), &quote(&event.tenant));
        }
        if let Some(key) = &event.key {
            put(self.names.outbound(Field::Key), &quote(key));
        }
        // A time that could not be read travels on as it was written.
        if event.meta(self.names.outbound(Field::Time)).is_none() {
            put(
                self.names.outbound(Field::Time),
                &quote(&super::rfc3339(event.time_ms)),
            );
        }
        for (name, value) in &event.meta {
            put(name, &quote(value));
        }
        put(self.names.outbound(Field::Data), &event.data);
        json + "}"
    }

    /// Whether a meta entry of this name would be mistaken for one of the envelope's own fields.
    pub fn reserves(&self, name: &str) -> bool {
        self.names
            .field(name)
            .is_some_and(|(field, _)| field != Field::Time)
    }
}

fn name(field: Field, raw: &RawValue) -> Result<Name> {
    let json = raw.get();
    let integer = json
        .strip_prefix('-')
        .unwrap_or(json)
        .bytes()
        .all(|byte| byte.is_ascii_digit());
    ensure!(
        integer || json.starts_with('"'),
        "{} is {json:.60}, but must be a string or an integer",
        field.name()
    );
    bounded(field, &scalar(raw)?)
}

fn bounded(field: Field, text: &str) -> Result<Name> {
    ensure!(
        text.len() <= MAX_NAME_BYTES,
        "{} is longer than {MAX_NAME_BYTES} bytes",
        field.name()
    );
    Ok(text.into())
}

/// A string that holds a JSON object or array is unwrapped.
fn data(raw: &RawValue) -> Result<String> {
    #[cfg(debug_assertions)]
    super::panics::fail_point(raw.get());
    let holds_json = |text: &str| {
        text.trim_start().starts_with(['{', '['])
            && serde_json::from_str::<serde::de::IgnoredAny>(text).is_ok()
    };
    let contents = if raw.get().starts_with('"') {
        scalar(raw).ok()
    } else {
        None
    };
    let data = match contents {
        Some(text) if holds_json(&text) => text.into_owned(),
        _ => raw.get().to_owned(),
    };
    check_nesting(&data)?;
    Ok(data)
}

//! Messages with no envelope, whose body is the data: system events, and those of other people's
//! exchanges.

use anyhow::{Result, anyhow};
use serde_json::value::RawValue;

use super::{Decoded, Envelope, Field, bounded, data, name, scalar};
use crate::event::{
    Bare, Body, Event, EventId, HeaderNames, Name, Place, catch_panic, describe_json_error,
    parse_time,
};

impl Envelope {
    /// Reads a system event. Its data is any JSON, and its key is the message's routing key.
    pub fn decode_system(&self, body: &Body, arrival_ms: i64) -> Result<Decoded> {
        catch_panic(|| self.read_system(body, arrival_ms))?
    }

    fn read_system(&self, body: &Body, arrival_ms: i64) -> Result<Decoded> {
        let places = Bare {
            tenant: Some(Place::Header("tenant".into())),
            ..Bare::default()
        };
        let mut decoded = self.decode_bare(body, EventId::SYSTEM, &places, arrival_ms)?;
        decoded.event.key =
            Some(bounded(Field::Key, &body.routing_key)?).filter(|key| !key.is_empty());
        decoded.event.adopt_trace(body);
        Ok(decoded)
    }

    pub(super) fn decode_bare(
        &self,
        body: &Body,
        id: EventId,
        places: &Bare,
        arrival_ms: i64,
    ) -> Result<Decoded> {
        let (text, _) = body.text(self.max_event_bytes, "event", self.max_event_bytes)?;
        let invalid = |error| anyhow!(describe_json_error(&error));
        let data = data(serde_json::from_str(&text).map_err(invalid)?)?;
        let whole: &RawValue = serde_json::from_str(&data).map_err(invalid)?;
        let find = |place: &Option<Place>| place.as_ref()?.find(whole, body);
        let named = |field, place| find(place).map(|raw| name(field, &raw)).transpose();

        let message_id = body
            .message_id
            .as_deref()
            .filter(|id| !id.is_empty())
            .map(|id| bounded(Field::Uid, id));
        let uid = named(Field::Uid, &places.uid)?.or(message_id.transpose()?);
        let tenant = named(Field::Tenant, &places.tenant)?.unwrap_or_default();
        let key = named(Field::Key, &places.key)?;
        let time_ms = find(&places.time)
            .and_then(|raw| parse_time(&scalar(&raw).ok()?))
            .unwrap_or(arrival_ms);
        let anonymous = uid.is_none();
        let mut event = Event::new(id, tenant, key, data);
        event.time_ms = time_ms;
        if let Some(uid) = uid {
            event.uid = uid;
        }
        Ok(Decoded {
            event,
            deliver_at_ms: None,
            anonymous,
        })
    }

    /// The body and the headers that an event is published with.
    pub fn encode_message(
        &self,
        event: &Event,
        bare: Option<&HeaderNames>,
    ) -> (String, Vec<(Name, String)>) {
        let Some(names) = bare else {
            return (self.encode(event), Vec::new());
        };
        let time = crate::event::rfc3339(event.time_ms);
        let key = event.key.as_deref().unwrap_or_default();
        let fields = [
            (&names.uid, &*event.uid),
            (&names.tenant, &event.tenant),
            (&names.key, key),
            (&names.time, &time),
        ];
        let headers = fields.into_iter().filter_map(|field| match field {
            (Some(name), value) if !value.is_empty() => Some((name.clone(), value.to_owned())),
            _ => None,
        });
        (event.data.clone(), headers.collect())
    }
}

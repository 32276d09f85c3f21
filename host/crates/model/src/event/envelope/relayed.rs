//! An event that one Andon accepts and relays is readable by another that has the same
//! `limits.event`.
//!
//! Relaying makes an envelope larger: it gains a uid, a time and a trace context, its other fields
//! are escaped as strings, and a Java bean's fields travel both as those and as the data. So the
//! receiver measures what such an envelope holds, which does not grow, and not its JSON. What would
//! be unreadable for any other reason is refused by the sender, while its producer can still be
//! told.

use anyhow::{Context, Result};

use super::{Envelope, Given};
use crate::event::{Body, Event, MAX_NAME_BYTES, TooLarge, catch_panic};

/// At worst, one byte of a string is written as `\u0000`.
const ESCAPE_GROWTH: usize = 6;
/// Room for the envelope's own fields and a trace context, all escaped.
const OWN_FIELDS_BYTES: usize = 16 << 10;
/// Room for the `traceparent` and `tracestate` that a sender adds after it has measured an event.
const TRACE_BYTES: usize = 1 << 10;
/// The two quotes, the colon and the comma that a field takes in any JSON. Counting them bounds the
/// number of fields.
const PUNCTUATION_BYTES: usize = 4;

impl Envelope {
    /// Whether a message is over the limit by no more than relaying can explain. Andon compresses
    /// nothing and always sets a message id, so the limit stays exact for every other message.
    pub(super) fn may_be_relayed(&self, body: &Body) -> bool {
        let largest = self
            .max_event_bytes
            .saturating_mul(ESCAPE_GROWTH)
            .saturating_add(OWN_FIELDS_BYTES);
        let has_grown = body.bytes.len() > self.max_event_bytes && body.bytes.len() <= largest;
        has_grown
            && body.is_from_broker()
            && body.message_id.is_some()
            && body.content_encoding.is_none()
    }

    /// The data is held to the limit, and so are the other fields together.
    pub(super) fn check_contents(&self, event: &Event) -> Result<(), TooLarge> {
        TooLarge::check("event", event.data.len(), self.max_event_bytes)?;
        let meta_bytes: usize = event
            .meta
            .iter()
            .map(|(name, value)| name.len() + value.len() + PUNCTUATION_BYTES)
            .sum();
        TooLarge::check(
            "event",
            meta_bytes.saturating_sub(TRACE_BYTES),
            self.max_event_bytes,
        )
    }

    /// Refuses an event that begins here, is to be relayed, and could not be read by its receiver.
    pub fn check_relayable(&self, event: &Event) -> Result<()> {
        // Only these can be read differently than they were meant, so nearly all events are spared
        // the round trip: a uid from a producer's outbox, data that the receiver may unwrap, and
        // meta that has a field's name.
        let is_doubtful = event.uid.len() > MAX_NAME_BYTES
            || event.data.trim_start().starts_with('"')
            || event
                .meta
                .iter()
                .any(|(name, _)| self.names.field(name).is_some());
        if !is_doubtful || self.catalogue.destination(event.id).is_none() {
            return Ok(());
        }
        // A bare message has no envelope to misread.
        if self
            .catalogue
            .published(event.id)
            .is_some_and(|route| route.bare.is_some())
        {
            return Ok(());
        }
        let given = Given {
            may_be_relayed: true,
            ..Given::default()
        };
        let read_back =
            catch_panic(|| self.decode_envelope(&self.encode(event), given, event.time_ms))?;
        read_back
            .map(drop)
            .context("the event is to be relayed, and its receiver could not read it")
    }
}

//! `bus`: new events, in this event's tenant.

use std::sync::Arc;

use andon_model::{Emit, Event, EventId};
use wasmtime::Result;

use super::{Guest, checked_name, due_ms};
use crate::{bindings as wit, stop::Stop};

impl wit::bus::Host for Guest {
    fn emit(&mut self, outgoing: wit::bus::Outgoing) -> Result<()> {
        let wit::bus::Outgoing {
            event_id,
            key,
            mut meta,
            data,
            delay_ms,
        } = outgoing;
        let id = EventId(event_id);
        let refuse = |why: String| Stop::Misuse(format!("cannot emit {id}: {why}"));
        let envelope = &self.grants.envelope;
        envelope
            .catalogue
            .check_sendable(id)
            .map_err(|error| refuse(error.to_string()))?;
        for (name, _) in &meta {
            if envelope.reserves(&checked_name("a name in meta", name.clone())?) {
                return Err(refuse(format!(
                    "{name} is a field of the envelope, so it cannot be in meta"
                ))
                .into());
            }
        }
        let key = key
            .filter(|key| !key.is_empty())
            .map(|key| checked_name("a key", key))
            .transpose()?;
        let meta_bytes = meta
            .iter()
            .map(|(name, value)| 48 + name.len() + value.len())
            .sum();
        let data = self.accept_data("an emitted event", data, meta_bytes)?;

        self.pass_trace(&mut meta);
        let cause = self.event()?;
        let mut event = Event {
            meta,
            ..Event::new(id, cause.tenant.clone(), key, data)
        };
        self.grants
            .envelope
            .check_relayable(&event)
            .map_err(|error| refuse(format!("{error:#}")))?;
        if delay_ms == 0 {
            event.cascade = cause.next_in_cascade();
        }
        self.effects.emits.push(Emit {
            event: Arc::new(event),
            due_ms: (delay_ms > 0).then(|| due_ms(delay_ms)),
        });
        Ok(())
    }
}

//! `timers`: reminders for this plugin, tenant and key.
//!
//! A timer's entry in the plugin's state holds the uid of the one event that may still run. So
//! cancelling or replacing a timer also stops an event that is already waiting in the lane.

use std::sync::Arc;

use andon_model::{Act, Event, EventId, StateKind, TIMER_NAME_IN_META};
use bytes::Bytes;
use wasmtime::Result;

use super::{Guest, due_ms};
use crate::bindings as wit;

impl wit::timers::Host for Guest {
    fn set(&mut self, name: String, delay_ms: u64, data: Vec<u8>) -> Result<()> {
        let key = self.state_key(StateKind::Timer, name)?;
        let data = self.accept_data("a timer", data, 0)?;
        let cause = self.event()?;
        let due_ms = due_ms(delay_ms);
        let event = Event {
            time_ms: due_ms,
            meta: vec![(TIMER_NAME_IN_META.to_owned(), key.name.to_string())],
            ..Event::new(
                EventId::TIMER,
                cause.tenant.clone(),
                cause.key.clone(),
                data,
            )
        };
        self.write(
            key.clone(),
            Some(Bytes::copy_from_slice(event.uid.as_bytes())),
        )?;
        self.effects.acts.push(Act::SetTimer {
            key,
            due_ms,
            event: Arc::new(event),
        });
        Ok(())
    }

    fn cancel(&mut self, name: String) -> Result<()> {
        let key = self.state_key(StateKind::Timer, name)?;
        if self.read(&key)?.is_some() {
            self.write(key.clone(), None)?;
            self.effects.acts.push(Act::CancelTimer(key));
        }
        Ok(())
    }
}

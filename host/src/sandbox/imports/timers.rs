//! `timers`: reminders for this plugin, tenant and key.
//!
//! A timer's cell holds the uid of the one event that may still run. So cancelling or replacing a
//! timer also stops an event that is already waiting in the lane.

use std::sync::Arc;

use bytes::Bytes;
use wasmtime::Result;

use super::{Effects, Guest, due_ms, wit};
use crate::{
    event::{Event, EventId},
    sandbox::Act,
    store::{Cell, CellKind},
};

const NAME_IN_META: &str = "timer";

impl wit::timers::Host for Guest {
    fn set(&mut self, name: String, delay_ms: u64, data: Vec<u8>) -> Result<()> {
        let cell = self.cell(CellKind::Timer, name)?;
        let data = self.accept_data("a timer", data, 0)?;
        let (cause, due_ms) = (self.event()?, due_ms(delay_ms));
        let event = Event {
            time_ms: due_ms,
            meta: vec![(NAME_IN_META.to_owned(), cell.name.to_string())],
            ..Event::new(
                EventId::TIMER,
                cause.tenant.clone(),
                cause.key.clone(),
                data,
            )
        };
        self.write(
            cell.clone(),
            Some(Bytes::copy_from_slice(event.uid.as_bytes())),
        )?;
        self.effects.acts.push(Act::SetTimer {
            cell,
            due_ms,
            event: Arc::new(event),
        });
        Ok(())
    }

    fn cancel(&mut self, name: String) -> Result<()> {
        let cell = self.cell(CellKind::Timer, name)?;
        if self.read(&cell)?.is_some() {
            self.write(cell.clone(), None)?;
            self.effects.acts.push(Act::CancelTimer(cell));
        }
        Ok(())
    }
}

impl Guest {
    pub(in crate::sandbox) fn is_stale_timer(&self, event: &Event) -> anyhow::Result<bool> {
        let Some(cell) = timer_cell(event) else {
            return Ok(false);
        };
        Ok(self
            .cells
            .get(&cell)?
            .is_none_or(|uid| uid != event.uid.as_bytes()))
    }

    /// Adds to a handled timer's effects that it is spent, unless it has been set anew.
    pub(in crate::sandbox) fn spend_timer(
        &self,
        event: &Event,
        mut effects: Effects,
    ) -> anyhow::Result<Effects> {
        if let Some(cell) = timer_cell(event)
            && !self.is_stale_timer(event)?
            && effects.cells.iter().all(|(written, _)| *written != cell)
        {
            effects.cells.push((cell, None));
        }
        Ok(effects)
    }
}

/// The cell of the timer that this event is, if it is one.
pub fn timer_cell(event: &Event) -> Option<Cell> {
    let name = (event.id == EventId::TIMER).then(|| event.meta(NAME_IN_META))??;
    Some(Cell::of(event, CellKind::Timer, name.into()))
}

//! `timers`: reminders for this plugin, tenant and key.
//!
//! A timer's cell holds the uid of the one event that may still run. So cancelling or replacing a
//! timer also stops an event that is already waiting in the lane.

use std::sync::Arc;

use bytes::Bytes;
use wasmtime::Result;

use super::{Effects, Guest, cell_of, due_ms, wit};
use crate::{
    event::{Event, EventId},
    store::{Cell, CellKind, Change, Scheduled, Target},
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
            ..Event::new(EventId::TIMER, cause.tenant.clone(), cause.key.clone(), data)
        };
        self.write(cell.clone(), Some(Bytes::copy_from_slice(event.uid.as_bytes())))?;

        let plugin = self.grants.name.clone();
        let scheduled = Scheduled { event: Arc::new(event), target: Target::Plugin(plugin.clone()) };
        self.effects.changes.push(Change::Schedule { due_ms, scheduled, timer: Some(Box::new((plugin, cell))) });
        Ok(())
    }

    fn cancel(&mut self, name: String) -> Result<()> {
        let cell = self.cell(CellKind::Timer, name)?;
        if self.read(&cell)?.is_some() {
            self.write(cell.clone(), None)?;
            self.effects.changes.push(Change::CancelTimer { plugin: self.grants.name.clone(), cell });
        }
        Ok(())
    }
}

impl Guest {
    pub(in crate::sandbox) fn is_stale_timer(&self, event: &Event) -> anyhow::Result<bool> {
        let Some(cell) = timer_cell(event) else { return Ok(false) };
        Ok(self.cells.get(&cell)?.is_none_or(|uid| uid != event.uid.as_bytes()))
    }

    /// Adds to a handled timer's effects that it is spent, unless it has been set anew.
    pub(in crate::sandbox) fn spend_timer(&self, event: &Event, mut effects: Effects) -> anyhow::Result<Effects> {
        if let Some(cell) = timer_cell(event)
            && !self.is_stale_timer(event)?
            && effects.cells.iter().all(|(written, _)| *written != cell)
        {
            effects.cells.push((cell, None));
        }
        Ok(effects)
    }
}

fn timer_cell(event: &Event) -> Option<Cell> {
    let name = (event.id == EventId::TIMER).then(|| event.meta(NAME_IN_META))??;
    Some(cell_of(event, CellKind::Timer, name.into()))
}

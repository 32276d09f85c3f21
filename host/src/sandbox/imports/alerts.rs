//! `alerts`: messages for people, one open alert for each plugin, tenant, key and name.

use wasmtime::Result;

use super::{Guest, checked_name, wit};
use crate::{
    event::now_ms,
    store::{Alert, AlertLevel, CellKind, Change},
};

impl wit::alerts::Host for Guest {
    fn raise(&mut self, alert: wit::alerts::Alert) -> Result<()> {
        let wit::alerts::Alert { name, level, text, to, data } = alert;
        let cell = self.cell(CellKind::Alert, name)?;
        let data =
            self.accept_data("an alert", data, text.len() + to.iter().map(|name| 24 + name.len()).sum::<usize>())?;
        let level = match level {
            wit::alerts::Level::Notice => AlertLevel::Notice,
            wit::alerts::Level::Warning => AlertLevel::Warning,
            wit::alerts::Level::Alarm => AlertLevel::Alarm,
        };
        if level != AlertLevel::Notice {
            self.write(cell.clone(), Some(vec![level as u8].into()))?;
        }
        let alert = Box::new(Alert { cell, level, text, to, data });
        self.effects.changes.push(Change::RaiseAlert { plugin: self.grants.name.clone(), alert, at_ms: now_ms() });
        Ok(())
    }

    fn clear(&mut self, name: String, by: Option<String>) -> Result<()> {
        let cell = self.cell(CellKind::Alert, name)?;
        let plugin = self.grants.name.clone();
        let by = by.map_or(Ok(plugin.clone()), |by| checked_name("who cleared an alert", by))?.into();
        if self.read(&cell)?.is_some() {
            self.write(cell.clone(), None)?;
            self.effects.changes.push(Change::ClearAlert { plugin, cell: Box::new(cell), by, at_ms: now_ms() });
        }
        Ok(())
    }

    fn is_open(&mut self, name: String) -> Result<bool> {
        Ok(self.read(&self.cell(CellKind::Alert, name)?)?.is_some())
    }
}

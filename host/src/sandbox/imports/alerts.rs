//! `alerts`: messages for people, one open alert for each plugin, tenant, key and name.

use wasmtime::Result;

use super::{Guest, checked_name, wit};
use crate::{
    event::{new_uid, now_ms},
    sandbox::Act,
    store::{Alert, AlertLevel, AlertStatus, Carried, CellKind},
};

impl wit::alerts::Host for Guest {
    fn raise(&mut self, alert: wit::alerts::Alert) -> Result<()> {
        let wit::alerts::Alert {
            name,
            level,
            text,
            to,
            data,
        } = alert;
        let cell = self.cell(CellKind::Alert, name)?;
        let data = self.accept_data(
            "an alert",
            data,
            text.len() + to.iter().map(|name| 24 + name.len()).sum::<usize>(),
        )?;
        let (level, status) = match level {
            wit::alerts::Level::Notice => (AlertLevel::Notice, AlertStatus::Notice),
            wit::alerts::Level::Warning => (AlertLevel::Warning, AlertStatus::Open),
            wit::alerts::Level::Alarm => (AlertLevel::Alarm, AlertStatus::Open),
        };
        if status == AlertStatus::Open {
            self.opened.insert(cell.name.clone(), true);
        }
        let (uid, plugin, now_ms) = (new_uid(), self.grants.name.clone(), now_ms());
        let (peak, raised_ms, updated_ms, cleared_by) = (level, now_ms, now_ms, None);
        let alert = Alert {
            uid,
            plugin,
            cell,
            status,
            level,
            peak,
            text,
            to,
            data,
            raised_ms,
            updated_ms,
            cleared_by,
        };
        self.effects.acts.push(Act::Raise(Box::new(alert)));
        Ok(())
    }

    fn clear(&mut self, name: String, by: Option<String>) -> Result<()> {
        let by = by
            .map_or(Ok(self.grants.name.clone()), |by| {
                checked_name("who cleared an alert", by)
            })?
            .into();
        let cell = self.cell(CellKind::Alert, name.clone())?;
        if self.is_open(name)? {
            self.effects.charge(0)?;
            self.opened.insert(cell.name.clone(), false);
            self.effects.acts.push(Act::Clear { cell, by });
        }
        Ok(())
    }

    fn is_open(&mut self, name: String) -> Result<bool> {
        let cell = self.cell(CellKind::Alert, name)?;
        Ok(match self.opened.get(&cell.name) {
            Some(open) => *open,
            None => self.read(&cell)?.is_some(),
        })
    }

    fn carry(&mut self, alert_uid: String, timer: String) -> Result<()> {
        let (alert_uid, timer) = (
            checked_name("an alert's uid", alert_uid)?,
            self.cell(CellKind::Timer, timer)?,
        );
        self.effects.charge(0)?;
        self.effects
            .acts
            .push(Act::Carry(Box::new(Carried { alert_uid, timer })));
        Ok(())
    }
}

//! `alerts`: messages for people, one open alert for each plugin, tenant, key and name.

use andon_model::{
    Act, Alert, AlertLevel, AlertStatus, Carried, StateKind, clock::now_ms, new_uid,
};
use wasmtime::Result;

use super::{Guest, checked_name};
use crate::bindings as wit;

impl wit::alerts::Host for Guest {
    fn raise(&mut self, alert: wit::alerts::Alert) -> Result<()> {
        let wit::alerts::Alert {
            name,
            level,
            text,
            to,
            data,
        } = alert;
        let key = self.state_key(StateKind::Alert, name)?;
        let other_bytes = text.len() + to.iter().map(|name| 24 + name.len()).sum::<usize>();
        let data = self.accept_data("an alert", data, other_bytes)?;
        let (level, status) = match level {
            wit::alerts::Level::Notice => (AlertLevel::Notice, AlertStatus::Notice),
            wit::alerts::Level::Warning => (AlertLevel::Warning, AlertStatus::Open),
            wit::alerts::Level::Alarm => (AlertLevel::Alarm, AlertStatus::Open),
        };
        if status == AlertStatus::Open {
            self.opened.insert(key.name.clone(), true);
        }
        let now_ms = now_ms();
        let alert = Alert {
            uid: new_uid(),
            plugin: self.grants.name.clone(),
            key,
            status,
            level,
            peak: level,
            text,
            to,
            data,
            raised_ms: now_ms,
            updated_ms: now_ms,
            cleared_by: None,
        };
        self.effects.acts.push(Act::Raise(Box::new(alert)));
        Ok(())
    }

    fn clear(&mut self, name: String, by: Option<String>) -> Result<()> {
        let by = match by {
            Some(by) => checked_name("who cleared an alert", by)?,
            None => self.grants.name.clone(),
        };
        let key = self.state_key(StateKind::Alert, name.clone())?;
        if self.is_open(name)? {
            self.charge(0)?;
            self.opened.insert(key.name.clone(), false);
            self.effects.acts.push(Act::Clear { key, by: by.into() });
        }
        Ok(())
    }

    fn is_open(&mut self, name: String) -> Result<bool> {
        let key = self.state_key(StateKind::Alert, name)?;
        Ok(match self.opened.get(&key.name) {
            Some(open) => *open,
            None => self.read(&key)?.is_some(),
        })
    }

    fn carry(&mut self, alert_uid: String, timer: String) -> Result<()> {
        let alert_uid = checked_name("an alert's uid", alert_uid)?;
        let timer = self.state_key(StateKind::Timer, timer)?;
        self.charge(0)?;
        self.effects
            .acts
            .push(Act::Carry(Box::new(Carried { alert_uid, timer })));
        Ok(())
    }
}

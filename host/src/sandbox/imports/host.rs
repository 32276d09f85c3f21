//! `host`: the log, settings, the time, random numbers and paces.

use std::time::Duration;

use wasmtime::Result;

use super::{Guest, wit};
use crate::event::now_ms;

impl wit::host::Host for Guest {
    fn log(&mut self, level: wit::host::Level, message: String) -> Result<()> {
        Ok(self.log.lock().line(level, message)?)
    }

    fn setting(&mut self, name: String) -> Result<Option<String>> {
        Ok(self.grants.config.setting(&self.event()?.tenant, &name))
    }

    fn now_ms(&mut self) -> Result<i64> {
        Ok(now_ms())
    }

    fn random(&mut self) -> Result<u64> {
        // The few fixed bits of a UUID lie at different places in its two halves.
        let (high, low) = uuid::Uuid::new_v4().as_u64_pair();
        Ok(high ^ low)
    }

    fn pace(&mut self, name: String, interval_ms: u32) -> Result<u32> {
        let wait = self
            .cells
            .take_turn(&name, Duration::from_millis(interval_ms.into()))?;
        Ok(wait
            .as_nanos()
            .div_ceil(1_000_000)
            .try_into()
            .unwrap_or(u32::MAX))
    }
}

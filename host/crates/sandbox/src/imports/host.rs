//! `host`: the log, settings, the time, random numbers and paces.

use std::time::Duration;

use andon_engine::PaceError;
use andon_model::{Now, clock::now_ms};
use wasmtime::Result;

use super::Guest;
use crate::{bindings as wit, stop::Stop};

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
        let interval = Duration::from_millis(interval_ms.into());
        let wait = self
            .state
            .pace(&name, interval, Now::read().steady)
            .map_err(|error| match error {
                PaceError::TooManyNames(limit) => {
                    Stop::Limit(format!("the plugin paces more than {limit} names at once"))
                }
                PaceError::Store(error) => Stop::Host(format!("{error:#}")),
            })?;
        Ok(wait
            .as_nanos()
            .div_ceil(1_000_000)
            .try_into()
            .unwrap_or(u32::MAX))
    }
}

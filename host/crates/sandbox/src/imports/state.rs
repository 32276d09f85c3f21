//! `state`: values for this plugin, tenant and key.

use andon_model::{StateKey, StateKind};
use wasmtime::Result;

use super::Guest;
use crate::{bindings as wit, stop::Stop};

impl Guest {
    fn value_key(&self, name: String) -> Result<StateKey, Stop> {
        let key = self.state_key(StateKind::State, name)?;
        if key.key.is_empty() {
            return Err(Stop::Misuse(
                "the plugin uses state, and the event has no key".to_owned(),
            ));
        }
        Ok(key)
    }
}

impl wit::state::Host for Guest {
    fn get(&mut self, name: String) -> Result<Option<Vec<u8>>> {
        Ok(self.read(&self.value_key(name)?)?.map(Vec::from))
    }

    fn set(&mut self, name: String, value: Vec<u8>) -> Result<()> {
        Ok(self.write(self.value_key(name)?, Some(value.into()))?)
    }

    fn delete(&mut self, name: String) -> Result<()> {
        Ok(self.write(self.value_key(name)?, None)?)
    }
}

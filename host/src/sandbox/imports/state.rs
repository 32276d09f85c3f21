//! `state`: values for this plugin, tenant and key.

use wasmtime::Result;

use super::{Guest, Stop, wit};
use crate::store::{Cell, CellKind};

impl Guest {
    fn state_cell(&self, name: String) -> Result<Cell, Stop> {
        let cell = self.cell(CellKind::State, name)?;
        if cell.key.is_empty() {
            return Err(Stop::Misuse(
                "the plugin uses state, and the event has no key".to_owned(),
            ));
        }
        Ok(cell)
    }
}

impl wit::state::Host for Guest {
    fn get(&mut self, name: String) -> Result<Option<Vec<u8>>> {
        Ok(self.read(&self.state_cell(name)?)?.map(Vec::from))
    }

    fn set(&mut self, name: String, value: Vec<u8>) -> Result<()> {
        Ok(self.write(self.state_cell(name)?, Some(value.into()))?)
    }

    fn delete(&mut self, name: String) -> Result<()> {
        Ok(self.write(self.state_cell(name)?, None)?)
    }
}

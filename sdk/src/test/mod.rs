//! Runs handlers in a plain `cargo test`, with no host and no WebAssembly.
//!
//! [`deliver`] calls one handler once. A [`Host`] keeps state and a clock between events.
//!
//! As in the real host, a call that fails leaves no state, timers, emits or alerts behind. The real
//! host's limits are not enforced.

mod host;
pub(crate) mod imports;
mod run;
#[cfg(test)]
mod tests;
mod world;

use serde::{Serialize, de::DeserializeOwned};

pub use self::{
    host::Host,
    run::{Run, Statement},
};
use crate::{Context, EventId, Plugin, Result};

/// Calls one handler once, on a key that has no state yet.
pub fn deliver<T: DeserializeOwned>(
    handler: impl Fn(T, &mut Context) -> Result + 'static,
    key: &str,
    data: impl Serialize,
) -> Run {
    const EVENT: EventId = EventId::new(1, 1);
    let plugin = Plugin::new("test").on(EVENT, handler);
    Host::new(plugin).send(EVENT, key, data)
}

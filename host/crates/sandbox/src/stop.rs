//! The reasons for which the host ends a call.

use std::fmt;

/// The limit on all of a call's state writes, emits, timers and alerts together.
pub(crate) const MAX_CALL_BYTES: usize = 16 << 20;

/// Returned from an import or a limiter, it traps the guest.
#[derive(Debug)]
pub(crate) enum Stop {
    Timeout,
    OutOfMemory,
    /// Another of the limits on one call.
    Limit(String),
    /// The guest asked for what can never be granted.
    Misuse(String),
    /// No fault of the guest's.
    Host(String),
}

impl fmt::Display for Stop {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl std::error::Error for Stop {}

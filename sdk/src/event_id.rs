//! The number that says what kind of event an event is.

use std::fmt;

/// A kind of event, written `module:event`. The high 16 bits are the module, and the low 16 bits
/// are the event within that module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct EventId(pub u32);

impl EventId {
    /// A system event: any JSON that a service or the host sends. Its key is its routing key.
    pub const SYSTEM: Self = Self::new(65535, 1);
    /// An alert has opened, risen or cleared. The data is an
    /// [`AlertReport`](crate::AlertReport), and the key is the alert's level.
    pub const ALERT_CHANGED: Self = Self::new(65535, 2);
    /// An open alert is to be checked again. The meta field `alert` has its name.
    pub(crate) const RECHECK: Self = Self::new(65535, 3);
    /// A timer is due. The meta field `timer` has its name.
    pub(crate) const TIMER: Self = Self::new(65535, 4);

    /// Returns the ID `module:event`.
    pub const fn new(module: u16, event: u16) -> Self {
        Self((module as u32) << 16 | event as u32)
    }

    /// Returns the module's number.
    pub const fn module(self) -> u16 {
        (self.0 >> 16) as u16
    }

    /// Returns the event's number within its module.
    pub const fn event(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.module(), self.event())
    }
}

//! The 32-bit event ID and its spellings.

use std::{fmt, str::FromStr};

use anyhow::{Context, Error, Result, bail};
use serde::{Deserialize, Serialize};

/// Its events reach every service.
pub const BROADCAST_MODULE: u16 = 255;
/// Its events come from the host alone.
pub const HOST_MODULE: u16 = 65535;

/// High 16 bits: the module. Low 16 bits: the event within that module.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct EventId(pub u32);

impl EventId {
    pub const SYSTEM: Self = Self::new(HOST_MODULE, 1);
    pub const ALERT_CHANGED: Self = Self::new(HOST_MODULE, 2);
    pub const RECHECK: Self = Self::new(HOST_MODULE, 3);
    pub const TIMER: Self = Self::new(HOST_MODULE, 4);
    /// An operator clears an alert. The plugin's runner does it, and no guest sees it.
    pub const CLEAR: Self = Self::new(HOST_MODULE, 5);

    pub const fn new(module: u16, event: u16) -> Self {
        Self((module as u32) << 16 | event as u32)
    }

    pub const fn module(self) -> u16 {
        (self.0 >> 16) as u16
    }

    pub const fn event(self) -> u16 {
        self.0 as u16
    }
}

impl fmt::Display for EventId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.module(), self.event())
    }
}

impl FromStr for EventId {
    type Err = Error;

    /// Reads `65538`, Java's `-2147483647`, a float's `65538.0`, `0x00010002` or `1:2`.
    fn from_str(text: &str) -> Result<Self> {
        const OUT_OF_RANGE: &str =
            "event_id is out of range: it has 32 bits, 16 for the module and 16 for the event";
        let digits =
            |text: &str, radix| !text.is_empty() && text.chars().all(|c| c.is_digit(radix));

        if let Some((module, event)) = text.split_once(':')
            && digits(module, 10)
            && digits(event, 10)
        {
            return module
                .parse()
                .ok()
                .zip(event.parse().ok())
                .map(|(m, e)| Self::new(m, e))
                .context(OUT_OF_RANGE);
        }
        if let Some(hex) = text.strip_prefix("0x").or(text.strip_prefix("0X"))
            && digits(hex, 16)
        {
            return u32::from_str_radix(hex, 16)
                .ok()
                .map(Self)
                .context(OUT_OF_RANGE);
        }
        let whole = text.strip_suffix(".0").unwrap_or(text);
        if !digits(whole.strip_prefix('-').unwrap_or(whole), 10) {
            bail!(
                "event_id {text:.60} is not a number, a pair such as 1:2, or a name from [modules]"
            );
        }
        whole
            .parse()
            .or(whole.parse().map(i32::cast_unsigned))
            .ok()
            .map(Self)
            .context(OUT_OF_RANGE)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Subscription {
    Event(EventId),
    Module(u16),
}

impl Subscription {
    pub fn covers(self, id: EventId) -> bool {
        match self {
            Self::Event(wanted) => wanted == id,
            Self::Module(module) => module == id.module(),
        }
    }

    pub fn module(self) -> u16 {
        match self {
            Self::Event(id) => id.module(),
            Self::Module(module) => module,
        }
    }
}

impl fmt::Display for Subscription {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Event(id) => id.fmt(f),
            Self::Module(module) => write!(f, "{module}:*"),
        }
    }
}

//! Where an event stands among the events that plugins' emits and timers have led to.

use serde::{Deserialize, Serialize};

use super::Event;

/// The low byte of `root` holds the generation, so that the stored form has room for it.
const GENERATION_BITS: u64 = 0xFF;

/// Stored by position.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Cascade {
    /// See [`Self::chain`] and [`Self::generation`].
    pub root: u64,
    /// How many undelayed emits in a row have led to the event.
    pub depth: u8,
}

impl Cascade {
    /// Stands for the event that began the chain of undelayed emits here. It is 0 for that event
    /// itself.
    pub fn chain(self) -> u64 {
        self.root & !GENERATION_BITS
    }

    /// 0 if no delay or timer has led to the event. Otherwise 1, and one more for each time that
    /// its line of ancestors has forked since.
    pub fn generation(self) -> u8 {
        (self.root & GENERATION_BITS) as u8
    }

    pub fn set_generation(&mut self, generation: u8) {
        self.root = self.chain() | u64::from(generation);
    }
}

impl Event {
    /// Where an event stands that this one's handler emits without a delay.
    pub fn next_in_cascade(&self) -> Cascade {
        let root = match self.cascade.chain() {
            0 => self.fingerprint().rest & !GENERATION_BITS,
            chain => chain,
        };
        Cascade {
            root,
            depth: self.cascade.depth.saturating_add(1),
        }
    }
}

//! The record of what a run has done.

use std::{collections::BTreeMap, fmt::Display, sync::Arc};

use parking_lot::Mutex;

use crate::clock::Clock;

/// How often each kind of thing has happened.
pub type Tally = BTreeMap<&'static str, u64>;

pub struct Trace {
    clock: Arc<Clock>,
    tally: Mutex<Tally>,
    /// `None` unless they are wanted, since writing them costs time.
    lines: Option<Mutex<Vec<String>>>,
}

impl Trace {
    pub fn new(clock: Arc<Clock>, keeps_lines: bool) -> Self {
        Self {
            clock,
            tally: Mutex::default(),
            lines: keeps_lines.then(Mutex::default),
        }
    }

    /// `details` must hold nothing that differs between two runs of a seed, such as a random uid.
    pub fn note(&self, kind: &'static str, details: impl Display) {
        *self.tally.lock().entry(kind).or_default() += 1;
        if let Some(lines) = &self.lines {
            let seconds = self.clock.elapsed().as_secs_f64();
            lines
                .lock()
                .push(format!("{seconds:10.6} {kind}: {details}"));
        }
    }

    pub fn tally(&self) -> Tally {
        self.tally.lock().clone()
    }

    pub fn lines(&self) -> Vec<String> {
        self.lines
            .as_ref()
            .map(|lines| lines.lock().clone())
            .unwrap_or_default()
    }
}

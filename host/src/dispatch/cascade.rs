//! Stops plugins that emit to each other without end.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    sandbox::Emit,
    store::{Cause, Failure},
};

const MAX_DEPTH: u8 = 64;
const MAX_EMITS: usize = 1_000_000;
const REMEMBERED: usize = 50_000;

/// The undelayed emits that recent outside events have caused. A runaway is always recent.
#[derive(Default)]
pub struct Cascades(Mutex<[HashMap<u64, usize>; 2]>);

impl Cascades {
    /// Counts one call's emits, unless they are too many or too deep.
    pub(super) fn admit(&self, emits: &[Emit]) -> Result<(), Failure> {
        let mut undelayed = emits.iter().filter(|emit| emit.due_ms.is_none());
        let Some(cascade) = undelayed.next().map(|emit| emit.event.cascade) else { return Ok(()) };
        if cascade.depth > MAX_DEPTH {
            return Err(Failure::new(
                Cause::Limit,
                format!("its emit would be more than {MAX_DEPTH} deep in a chain of emits"),
            ));
        }

        let [recent, older] = &mut *self.0.lock();
        if recent.len() >= REMEMBERED {
            *older = std::mem::take(recent);
        }
        let caused =
            recent.entry(cascade.root).or_insert_with(|| older.get(&cascade.root).copied().unwrap_or_default());
        let total = *caused + 1 + undelayed.count();
        if total > MAX_EMITS {
            return Err(Failure::new(
                Cause::Limit,
                format!("one outside event would cause more than {MAX_EMITS} emits"),
            ));
        }
        *caused = total;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use super::*;
    use crate::event::{Cascade, Event, EventId};

    fn emits(root: u64, count: usize) -> Vec<Emit> {
        let event = Event::new(EventId(1), "".into(), None, "null".into());
        let event = Arc::new(Event { cascade: Cascade { root, depth: 1 }, ..event });
        (0..count).map(|_| Emit { event: event.clone(), due_ms: None }).collect()
    }

    #[test]
    fn a_runaway_is_stopped_at_a_million_however_many_other_events_emit_meanwhile() {
        let cascades = Cascades::default();
        let (storm, mut others) = (emits(1, 100_000), 2..);
        for _ in 0..10 {
            cascades.admit(&storm).unwrap();
            others.by_ref().take(20_000).for_each(|root| cascades.admit(&emits(root, 1)).unwrap());
        }
        assert_eq!(cascades.admit(&emits(1, 1)).unwrap_err().cause, Cause::Limit);
    }
}

//! Stops plugins that emit to each other without end.

use foldhash::HashMap;
use parking_lot::Mutex;

use crate::{
    event::Event,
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
    pub(super) fn admit(&self, cause: &Event, emits: usize) -> Result<(), Failure> {
        if emits == 0 {
            return Ok(());
        }
        let cascade = cause.next_in_cascade();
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
        let caused = recent
            .entry(cascade.root)
            .or_insert_with(|| older.get(&cascade.root).copied().unwrap_or_default());
        let total = *caused + emits;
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
    use super::*;
    use crate::event::{Cascade, EventId};

    #[test]
    fn a_runaway_is_stopped_at_a_million_however_many_other_events_emit_meanwhile() {
        let (cascades, mut others) = (Cascades::default(), 2..);
        let event = Event::new(EventId(1), "".into(), None, "null".into());
        let emit = |root: u64, count| {
            cascades.admit(
                &Event {
                    cascade: Cascade {
                        root: root << 8,
                        depth: 1,
                    },
                    ..event.clone()
                },
                count,
            )
        };
        for _ in 0..10 {
            emit(1, 100_000).unwrap();
            others
                .by_ref()
                .take(20_000)
                .for_each(|root| emit(root, 1).unwrap());
        }
        assert_eq!(emit(1, 1).unwrap_err().cause, Cause::Limit);
    }
}

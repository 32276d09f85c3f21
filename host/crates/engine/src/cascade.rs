//! Stops plugins that emit to each other, with no delay, without end.

use andon_model::{Cause, Event, Failure};
use foldhash::HashMap;
use parking_lot::Mutex;

const MAX_DEPTH: u8 = 64;
const MAX_EMITS: usize = 1_000_000;
/// How many chains each of the two tables holds.
const CHAINS_REMEMBERED: usize = 50_000;

/// How many undelayed emits each recent chain has had. A chain that runs away is always recent.
#[derive(Default)]
pub(crate) struct Cascades(Mutex<EmitCounts>);

/// When `recent` is full it takes the place of `older`, which bounds the memory.
#[derive(Default)]
struct EmitCounts {
    recent: HashMap<u64, usize>,
    older: HashMap<u64, usize>,
}

impl Cascades {
    /// Counts one call's emits, unless they are too many or too deep.
    pub(crate) fn admit(&self, cause: &Event, emits: usize) -> Result<(), Failure> {
        if emits == 0 {
            return Ok(());
        }
        let cascade = cause.next_in_cascade();
        if cascade.depth > MAX_DEPTH {
            let reason =
                format!("its emit would be more than {MAX_DEPTH} deep in a chain of emits");
            return Err(Failure::new(Cause::Limit, reason));
        }

        let EmitCounts { recent, older } = &mut *self.0.lock();
        if recent.len() >= CHAINS_REMEMBERED {
            *older = std::mem::take(recent);
        }
        let chain = cascade.chain();
        let count = recent
            .entry(chain)
            .or_insert_with(|| older.get(&chain).copied().unwrap_or(0));
        if *count + emits > MAX_EMITS {
            let reason = format!("one outside event would cause more than {MAX_EMITS} emits");
            return Err(Failure::new(Cause::Limit, reason));
        }
        *count += emits;
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use andon_model::{Cascade, EventId};

    use super::*;

    #[test]
    fn a_chain_is_stopped_at_a_million_however_many_other_events_emit_meanwhile() {
        let cascades = Cascades::default();
        let event = Event::at(0, EventId(1), "".into(), None, "null".into());
        let emit = |chain: u64, count| {
            let cascade = Cascade {
                root: chain << 8,
                depth: 1,
            };
            cascades.admit(
                &Event {
                    cascade,
                    ..event.clone()
                },
                count,
            )
        };
        let mut other_chains = 2..;
        for _ in 0..10 {
            emit(1, 100_000).unwrap();
            for chain in other_chains.by_ref().take(20_000) {
                emit(chain, 1).unwrap();
            }
        }
        assert_eq!(emit(1, 1).unwrap_err().cause, Cause::Limit);
    }
}

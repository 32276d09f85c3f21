//! When a plugin may next use each of the things that it paces itself on, such as a chat robot.

use std::time::{Duration, Instant};

use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::xxh3_64;

use super::verdict::Stop;

const MAX_NAMES: usize = 100_000;

/// By hash, since a name may be a secret URL.
#[derive(Default)]
pub(super) struct Paces(Mutex<HashMap<u64, Instant>>);

impl Paces {
    /// Returns zero if the turn is taken, and else how long it is until the next.
    pub(super) fn take_turn(&self, name: &str, interval: Duration) -> Result<Duration, Stop> {
        let (mut turns, now) = (self.0.lock(), Instant::now());
        if turns.len() == turns.capacity() || turns.len() >= MAX_NAMES {
            turns.retain(|_, next| *next > now);
        }
        if turns.len() >= MAX_NAMES {
            return Err(Stop::Limit(format!(
                "the plugin paces more than {MAX_NAMES} names at once"
            )));
        }
        let next = turns.entry(xxh3_64(name.as_bytes())).or_insert(now);
        let wait = next.saturating_duration_since(now);
        if wait.is_zero() {
            *next = now + interval;
        }
        Ok(wait)
    }
}

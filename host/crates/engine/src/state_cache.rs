//! One plugin's state as its next call must see it: what the store holds, overlaid with the writes
//! that are not committed yet.

use std::time::Duration;

use andon_model::{Name, RateLimiter, StateKey};
use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::{coordinator::Booking, services::Services, watermarks::Mark};

/// Past this size, the values that the store has are dropped.
const CACHE_BYTES: usize = 16 << 20;
const MAX_PACED_NAMES: usize = 100_000;

/// The default has no store behind it, and serves calls that are made with no host.
#[derive(Default)]
pub struct StateCache {
    source: Option<Source>,
    cache: Mutex<Cache>,
    /// The things that the plugin paces itself on, by hash, since a name may be a secret URL. They
    /// are kept here because, like state, they outlast a version.
    paces: Mutex<HashMap<u64, RateLimiter>>,
}

struct Source {
    services: Services,
    plugin: Name,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<StateKey, Entry>,
    bytes: usize,
    trimmed_at: Mark,
}

struct Entry {
    value: Option<Bytes>,
    /// The mark of the outcome that wrote it, or 0 if it was read from the store.
    written_at: Mark,
}

/// Why [`StateCache::pace`] has no answer.
pub enum PaceError {
    /// The plugin paces more than this many names at once.
    TooManyNames(usize),
    Store(anyhow::Error),
}

impl Entry {
    fn weight_bytes(&self) -> usize {
        256 + self.value.as_ref().map_or(0, Bytes::len)
    }
}

impl Cache {
    fn insert(&mut self, key: &StateKey, entry: Entry) {
        self.bytes += entry.weight_bytes();
        if let Some(old) = self.entries.get_mut(key) {
            self.bytes -= old.weight_bytes();
            *old = entry;
        } else {
            self.entries.insert(key.clone(), entry);
        }
    }
}

impl StateCache {
    pub(crate) fn new(services: Services, plugin: Name) -> Self {
        Self {
            source: Some(Source { services, plugin }),
            ..Self::default()
        }
    }

    /// It blocks if it has to read the store.
    pub fn get(&self, key: &StateKey) -> Result<Option<Bytes>> {
        let mut cache = self.cache.lock();
        if let Some(entry) = cache.entries.get(key) {
            return Ok(entry.value.clone());
        }
        let Some(source) = &self.source else {
            return Ok(None);
        };
        let value = source.services.store.value(&source.plugin, key)?;
        if cache.bytes <= CACHE_BYTES {
            cache.insert(
                key,
                Entry {
                    value: value.clone(),
                    written_at: 0,
                },
            );
        }
        Ok(value)
    }

    /// Makes the writes of the outcome with this mark visible to later calls.
    pub fn apply(&self, writes: &[(StateKey, Option<Bytes>)], mark: u64) {
        let mut cache = self.cache.lock();
        for (key, value) in writes {
            cache.insert(
                key,
                Entry {
                    value: value.clone(),
                    written_at: mark,
                },
            );
        }
    }

    /// Forgets everything. All writes must be on disk.
    pub(crate) fn clear(&self) {
        *self.cache.lock() = Cache::default();
    }

    /// If the cache is too large, drops all but the writes that are not on disk yet.
    pub(crate) fn trim(&self, durable_mark: Mark) {
        let mut cache = self.cache.lock();
        if cache.bytes > CACHE_BYTES && cache.trimmed_at != durable_mark {
            cache
                .entries
                .retain(|_, entry| entry.written_at > durable_mark);
            cache.bytes = cache.entries.values().map(Entry::weight_bytes).sum();
            cache.trimmed_at = durable_mark;
        }
    }

    /// Keeps the plugin's uses of `name` an interval apart. Returns zero if it may use it now, and
    /// otherwise how long it has to wait. `now` is on the steady clock.
    pub fn pace(
        &self,
        name: &str,
        interval: Duration,
        now: Duration,
    ) -> Result<Duration, PaceError> {
        if let Some(source) = &self.source {
            let rate = xxh3_64_with_seed(name.as_bytes(), xxh3_64(source.plugin.as_bytes()));
            let booking = Booking {
                rate,
                length: interval,
                only_if_free: true,
            };
            if let Some(wait) = source
                .services
                .coordinator
                .book(booking)
                .map_err(PaceError::Store)?
            {
                return Ok(wait);
            }
        }

        let mut paces = self.paces.lock();
        // Swept just before the table would grow, which costs a constant time for each name.
        if paces.len() == paces.capacity() || paces.len() >= MAX_PACED_NAMES {
            paces.retain(|_, limiter| !limiter.wait(now).is_zero());
        }
        if paces.len() >= MAX_PACED_NAMES {
            return Err(PaceError::TooManyNames(MAX_PACED_NAMES));
        }
        let limiter = paces.entry(xxh3_64(name.as_bytes())).or_default();
        let wait = limiter.wait(now);
        if wait.is_zero() {
            limiter.take(now, interval);
        }
        Ok(wait)
    }
}

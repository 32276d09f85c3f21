//! One plugin's state as its next call must see it: the store, under the writes that are not yet committed.

use std::time::Duration;

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::Mutex;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{pace::Paces, verdict::Stop};
use crate::{
    event::Name,
    store::{Cell, Store},
};

/// Past this, what the store has is dropped.
const CACHE_BYTES: usize = 16 << 20;

/// The default has no store behind it.
#[derive(Default)]
pub struct Cells {
    source: Option<(Store, Name)>,
    cache: Mutex<Cache>,
    /// Kept here since they too outlast a version.
    paces: Paces,
}

#[derive(Default)]
struct Cache {
    entries: HashMap<Cell, Entry>,
    bytes: usize,
    trimmed_at: u64,
}

struct Entry {
    value: Option<Bytes>,
    /// The number of the outcome that wrote it; 0 if it was read from the store.
    outcome: u64,
}

impl Entry {
    fn weight_bytes(&self) -> usize {
        256 + self.value.as_ref().map_or(0, Bytes::len)
    }
}

impl Cache {
    fn insert(&mut self, cell: &Cell, entry: Entry) {
        self.bytes += entry.weight_bytes();
        match self.entries.get_mut(cell) {
            Some(old) => self.bytes -= std::mem::replace(old, entry).weight_bytes(),
            None => drop(self.entries.insert(cell.clone(), entry)),
        }
    }
}

impl Cells {
    pub fn new(store: Store, plugin: Name) -> Self {
        Self {
            source: Some((store, plugin)),
            ..Self::default()
        }
    }

    pub(super) fn get(&self, cell: &Cell) -> Result<Option<Bytes>> {
        let mut cache = self.cache.lock();
        if let Some(entry) = cache.entries.get(cell) {
            return Ok(entry.value.clone());
        }
        let Some((store, plugin)) = &self.source else {
            return Ok(None);
        };
        let value = store.cell(plugin, cell)?;
        if cache.bytes <= CACHE_BYTES {
            cache.insert(
                cell,
                Entry {
                    value: value.clone(),
                    outcome: 0,
                },
            );
        }
        Ok(value)
    }

    /// Makes the writes of the plugin's `outcome`th outcome visible to later calls.
    pub fn apply(&self, writes: &[(Cell, Option<Bytes>)], outcome: u64) {
        let mut cache = self.cache.lock();
        for (cell, value) in writes {
            cache.insert(
                cell,
                Entry {
                    value: value.clone(),
                    outcome,
                },
            );
        }
    }

    /// All writes must be committed.
    pub fn clear(&self) {
        *self.cache.lock() = Cache::default();
    }

    /// Returns zero if the plugin's turn at `name` is taken, and else how long it is until the next.
    pub(super) fn take_turn(&self, name: &str, interval: Duration) -> Result<Duration, Stop> {
        let Some((Store::Postgres(store), plugin)) = &self.source else {
            return self.paces.take_turn(name, interval);
        };
        let name = xxh3_64_with_seed(name.as_bytes(), xxh3_64(plugin.as_bytes()));
        store
            .wait(store.book(name, interval, true))
            .map_err(|error| Stop::Host(format!("{error:#}")))
    }

    /// If the cache is too large, drops all but what outcomes after the `committed`th wrote.
    pub fn trim(&self, committed: u64) {
        let mut cache = self.cache.lock();
        if cache.bytes > CACHE_BYTES && cache.trimmed_at != committed {
            cache.entries.retain(|_, entry| entry.outcome > committed);
            cache.bytes = cache.entries.values().map(Entry::weight_bytes).sum();
            cache.trimmed_at = committed;
        }
    }
}

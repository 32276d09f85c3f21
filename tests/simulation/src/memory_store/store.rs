//! One run of a host's connection to the database.

use std::{
    collections::BTreeSet,
    sync::{
        Arc, Mutex,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
};

use andon_model::{Fingerprint, Partitions};

use super::{
    database::{HostId, HostRow, MemoryDatabase, Sharing},
    writer::MemoryWriter,
};

/// What one run of a host reads from. It holds only what a crash would lose.
pub struct MemoryStore {
    pub(super) database: MemoryDatabase,
    pub(super) host_id: HostId,
    pub(super) host_name: String,
    /// The host's own idea of its partitions, which is out of date once it has been evicted.
    pub(super) held: AtomicU64,
    /// Claimed, and not committed yet.
    pub(super) claimed: Arc<Mutex<BTreeSet<Fingerprint>>>,
}

impl MemoryStore {
    /// Begins a run of the host with this name, and evicts its last run. In a shared database the
    /// new run holds no partition until it calls [`Self::change_partitions`].
    pub fn connect(database: &MemoryDatabase, host_name: &str) -> (Arc<Self>, MemoryWriter) {
        let is_alone = database.sharing == Sharing::SingleHost;
        let mut data = database.lock();
        let earlier_runs: Vec<HostId> = data
            .hosts
            .iter()
            .filter(|(_, host)| is_alone || host.name == host_name)
            .map(|(id, _)| *id)
            .collect();
        for id in earlier_runs {
            data.evict(id);
        }

        data.last_host_id += 1;
        let host_id = data.last_host_id;
        let last_commit_number = if is_alone { data.last_commit_number } else { 0 };
        let last_seq = if is_alone {
            data.last_seq
        } else {
            data.new_epoch()
        };
        let row = HostRow {
            name: host_name.to_owned(),
            last_commit_number,
            last_duplicates: Vec::new(),
        };
        data.hosts.insert(host_id, row);

        let store = Self {
            database: database.clone(),
            host_id,
            host_name: host_name.to_owned(),
            held: AtomicU64::new(if is_alone { u64::MAX } else { 0 }),
            claimed: Arc::default(),
        };
        let writer = MemoryWriter {
            database: database.clone(),
            host_id,
            claimed: store.claimed.clone(),
            last_commit_number,
            last_seq,
        };
        (Arc::new(store), writer)
    }

    pub fn host_id(&self) -> HostId {
        self.host_id
    }

    pub fn host_name(&self) -> &str {
        &self.host_name
    }

    pub fn held(&self) -> Partitions {
        Partitions(self.held.load(Relaxed))
    }
}

//! All that outlives a host's crash: the tables, the uids that have been seen, and the leases.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use andon_model::{Commit, Fingerprint, InboxEntry, Partition, Seq, Step};

use super::tables::Tables;

/// Names one run of a host.
pub type HostId = i64;

/// Which of the real stores a database behaves like.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sharing {
    /// Like SQLite: one host at a time has every partition, and claims uids before it commits.
    SingleHost,
    /// Like PostgreSQL: hosts lease partitions, and pass events to each other through the inbox.
    Shared,
}

/// A commit that has just taken effect.
pub struct AppliedCommit<'a> {
    pub host_id: HostId,
    pub commit: &'a Commit,
    /// The entries of its inbox appends that were not duplicates.
    pub accepted: Vec<&'a InboxEntry>,
}

pub(super) type CommitHook = Arc<dyn Fn(&AppliedCommit) + Send + Sync>;

/// A handle to the data. Its clones share them.
#[derive(Clone)]
pub struct MemoryDatabase {
    pub(super) sharing: Sharing,
    data: Arc<Mutex<Data>>,
}

#[derive(Default)]
pub(super) struct Data {
    pub tables: Tables,
    /// The fingerprints within the dedup window, each with its age.
    pub seen: BTreeMap<Fingerprint, Duration>,
    /// The hosts that may commit.
    pub hosts: BTreeMap<HostId, HostRow>,
    pub leases: BTreeMap<Partition, HostId>,
    pub dead_letter_lock: Option<HostId>,
    pub last_host_id: HostId,
    /// The high half of a job's number, in a shared database.
    pub last_epoch: u64,
    /// Where the next run goes on from, in a database with a single host.
    pub last_commit_number: u64,
    pub last_seq: Seq,
    pub hook: Option<CommitHook>,
}

pub(super) struct HostRow {
    /// It outlasts a restart.
    pub name: String,
    pub last_commit_number: u64,
    /// What that commit returned, in case it is sent again.
    pub last_duplicates: Vec<usize>,
}

impl MemoryDatabase {
    pub fn new(sharing: Sharing) -> Self {
        Self {
            sharing,
            data: Arc::default(),
        }
    }

    /// Calls `hook` once for each commit, just after it takes effect. The hook may read the store.
    pub fn on_commit(&self, hook: impl Fn(&AppliedCommit) + Send + Sync + 'static) {
        self.lock().hook = Some(Arc::new(hook));
    }

    /// Lets time pass for dedup, and forgets the uids that are then older than `window`. Nothing
    /// else makes a uid expire.
    pub fn age_uids(&self, passed: Duration, window: Duration) {
        self.lock().seen.retain(|_, age| {
            *age += passed;
            *age <= window
        });
    }

    /// Gives a host up, as its lease running out would. It can never commit again, and all that it
    /// held is free.
    pub fn evict(&self, host_id: HostId) {
        self.lock().evict(host_id);
    }

    /// The hosts that have not been given up, oldest first.
    pub fn hosts(&self) -> Vec<HostId> {
        self.lock().hosts.keys().copied().collect()
    }

    pub fn holder(&self, partition: Partition) -> Option<HostId> {
        self.lock().leases.get(&partition).copied()
    }

    /// A poisoned lock is taken all the same, so that the first panic is the one that is reported.
    pub(super) fn lock(&self) -> MutexGuard<'_, Data> {
        self.data.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Data {
    pub fn evict(&mut self, host_id: HostId) {
        self.hosts.remove(&host_id);
        self.leases.retain(|_, holder| *holder != host_id);
        self.dead_letter_lock.take_if(|holder| *holder == host_id);
    }

    /// Returns a job number above all that have been used.
    pub fn new_epoch(&mut self) -> Seq {
        self.last_epoch += 1;
        self.last_epoch << 32
    }

    /// Returns the entries of each inbox append that are not duplicates.
    pub fn apply<'a>(&mut self, commit: &'a Commit, host_name: &str) -> Vec<Vec<&'a InboxEntry>> {
        let mut accepted_by_append = Vec::new();
        for append in &commit.inbox_appends {
            let mut accepted = Vec::new();
            for entry in &append.entries {
                let is_new = self.see(entry.received.fingerprint);
                if is_new || !entry.is_deduplicated {
                    accepted.push(entry);
                }
            }
            self.tables.append_to_inbox(append, &accepted);
            accepted_by_append.push(accepted);
        }
        for change in &commit.changes {
            self.tables.apply(change, host_name);
        }
        for record in &commit.history {
            // Only an arrival begins a dedup window. A later step, such as a discard, does not.
            if matches!(record.step, Step::Received { .. }) {
                self.see(record.fingerprint);
            }
            self.tables.record(record);
        }
        accepted_by_append
    }

    /// Begins the fingerprint's dedup window unless it has one, and returns whether it did.
    fn see(&mut self, fingerprint: Fingerprint) -> bool {
        let is_new = !self.seen.contains_key(&fingerprint);
        self.seen.entry(fingerprint).or_default();
        is_new
    }
}

//! Applies each commit once, and none from a host that has been evicted.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
};

use andon_engine::Writer;
use andon_model::{Commit, Fingerprint, Seq, Step};
use anyhow::{Result, bail};

use super::database::{AppliedCommit, HostId, MemoryDatabase, Sharing};

/// It fails only once its host has been evicted. To lose a commit or its answer, wrap it.
pub struct MemoryWriter {
    pub(super) database: MemoryDatabase,
    pub(super) host_id: HostId,
    /// Shared with the host's store.
    pub(super) claimed: Arc<Mutex<BTreeSet<Fingerprint>>>,
    pub(super) last_commit_number: u64,
    pub(super) last_seq: Seq,
}

impl Writer for MemoryWriter {
    fn last_commit_number(&self) -> u64 {
        self.last_commit_number
    }

    fn last_seq(&self) -> Seq {
        self.last_seq
    }

    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>> {
        let mut data = self.database.lock();
        let Some(host) = data.hosts.get(&self.host_id) else {
            bail!("the store no longer knows this host");
        };
        if commit.number <= host.last_commit_number {
            return Ok(host.last_duplicates.clone());
        }
        assert_eq!(
            commit.number,
            host.last_commit_number + 1,
            "a commit was skipped"
        );

        let host_name = host.name.clone();
        let accepted = data.apply(commit, &host_name);
        let appends = commit.inbox_appends.iter().zip(&accepted);
        let duplicates: Vec<usize> = appends
            .map(|(append, accepted)| append.entries.len() - accepted.len())
            .collect();
        data.hosts.entry(self.host_id).and_modify(|host| {
            host.last_commit_number = commit.number;
            host.last_duplicates = duplicates.clone();
        });
        self.last_commit_number = commit.number;

        if self.database.sharing == Sharing::SingleHost {
            assert!(
                commit.inbox_appends.is_empty(),
                "only a shared store has an inbox"
            );
            data.last_commit_number = commit.number;
            data.last_seq = commit.last_seq;
            self.last_seq = commit.last_seq;
            // A shared store keeps them, since another host may be about to load one.
            data.tables.drop_unused_versions();
            self.forget_committed_claims(commit);
        }

        let hook = data.hook.clone();
        drop(data);
        if let Some(hook) = hook {
            hook(&AppliedCommit {
                host_id: self.host_id,
                commit,
                accepted: accepted.concat(),
            });
        }
        Ok(duplicates)
    }

    fn maintain(&mut self, _window_moves: bool) -> Result<bool> {
        Ok(false)
    }
}

impl MemoryWriter {
    fn forget_committed_claims(&self, commit: &Commit) {
        let mut claimed = self.claimed.lock().unwrap();
        for record in &commit.history {
            if matches!(record.step, Step::Received { .. }) {
                claimed.remove(&record.fingerprint);
            }
        }
    }
}

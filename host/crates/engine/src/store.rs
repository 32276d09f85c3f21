//! What the engine needs of a store: reads of what has been committed, and one writer.

use std::collections::{BTreeMap, BTreeSet};

use andon_model::{
    AlertFilter, AlertRow, AuditEntry, Commit, Counts, DeadFilter, DeadLetter, DeadSearch,
    Destination, DuePlace, Event, Fingerprint, Job, Name, OutboxRow, Page, PluginRecord, Record,
    Scheduled, SendResult, Seq, StateFilter, StateKey, Switch, Version,
};
use anyhow::Result;
use bytes::Bytes;

/// A page of rows ends with the row that takes it past this size.
pub const PAGE_BYTES: usize = 4 << 20;

/// Reads what has been committed. Every method may block.
///
/// A store that several hosts share gives each only the waiting jobs, scheduled events and outbox
/// rows of its own partitions. All other reads cover the whole service.
pub trait Store: Send + Sync {
    /// A random number that tells this store from any other.
    fn id(&self) -> u64;

    /// Returns whether this is the first claim of the fingerprint within the dedup window. The
    /// caller must go on to commit a `Received` record with it.
    ///
    /// A shared store cannot know before the commit. It answers `true`, and finds the duplicates
    /// as it commits an `InboxAppend`.
    fn claim(&self, fingerprint: Fingerprint) -> Result<bool>;

    fn counts(&self) -> Result<Counts>;

    /// One value that a plugin keeps. The host's own are under the empty name.
    fn value(&self, plugin: &str, key: &StateKey) -> Result<Option<Bytes>>;

    /// A plugin's state, in order of tenant, key and name.
    fn state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>>;

    /// What the history still holds on the events with this uid, oldest first.
    fn history(&self, uid: &str) -> Result<Vec<Record>>;

    /// A plugin's waiting jobs, in order. With `with_dead_letters`, each of its dead letters that
    /// has a key comes too, as a job that is never due.
    fn waiting(&self, plugin: &str, page: Page, with_dead_letters: bool) -> Result<Vec<Job>>;

    /// The lowest number of a job that waits for the plugin, on any host.
    fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>>;

    /// `None` if the job is no longer waiting.
    fn waiting_job(&self, seq: Seq) -> Result<Option<Job>>;

    /// Visits every event that the plugin may yet be called for, on any host, with its job number
    /// if it has one. Only a replay can make it miss one.
    fn visit_unfinished(
        &self,
        plugin: &str,
        visit: &mut dyn FnMut(Option<Seq>, &Event),
    ) -> Result<()>;

    /// Fixes which dead letters a filter covers, so that paging through them comes to an end.
    fn search_dead(&self, filter: DeadFilter) -> Result<DeadSearch>;

    /// In order of id, which for one key is the order in which their events arrived.
    fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>>;

    fn dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>>;

    /// The scheduled events after this place that are due by `until_ms`, in order.
    fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>>;

    /// The first due time between these two.
    fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>>;

    /// Every destination that has events in the outbox.
    fn destinations(&self) -> Result<Vec<Destination>>;

    fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>>;

    fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>>;

    fn alert(&self, id: u64) -> Result<Option<AlertRow>>;

    /// Each channel's messages about an alert, oldest first.
    fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>>;

    fn switches(&self) -> Result<BTreeSet<Switch>>;

    /// Newest first. `page.after` is the entry that these come before, or 0 for the newest.
    fn audit(&self, page: Page) -> Result<Vec<(u64, AuditEntry)>>;

    /// This host's own records, and for any other plugin the newest record of any host.
    fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>>;

    /// The file of a version that serves, or that a rollback can restore.
    fn wasm(&self, version: Version) -> Result<Bytes>;
}

/// The one connection of a host that commits. Every method may block.
pub trait Writer: Send {
    fn last_commit_number(&self) -> u64;

    /// New jobs are numbered above this.
    fn last_seq(&self) -> Seq;

    /// Returns once the commit is durable, with the number of duplicates in each of its inbox
    /// appends. After an error, call it again with the same commit: it is applied once.
    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>>;

    /// Whether [`Self::maintain`] should be called at once, and not at its usual time.
    fn needs_maintenance(&self) -> bool {
        false
    }

    /// Does a little housekeeping, such as pruning, and returns whether there is more.
    /// `window_moves` says whether time counts towards the dedup window.
    fn maintain(&mut self, window_moves: bool) -> Result<bool>;

    /// Why the store has no room for new events, if it has none.
    fn lack_of_room(&self) -> Result<Option<String>> {
        Ok(None)
    }

    /// Called after the last commit. Leaves the store in the form that is simplest to copy.
    fn close(self: Box<Self>) -> Result<()> {
        Ok(())
    }
}

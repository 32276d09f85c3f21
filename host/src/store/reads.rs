//! What either store can be asked. A shared one gives a host only its own partitions' work.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bytes::Bytes;

use super::{
    AlertFilter, AlertRow, Cause, Cell, Counts, DeadLetter, Deed, DuePlace, Job, OutboxRow,
    PluginRecord, Record, Scheduled, SendResult, Seq, Store, Switch, Version,
};
use crate::event::{Destination, Name};

/// A page ends with the row that takes it past this.
pub(super) const PAGE_BYTES: usize = 4 << 20;

/// Up to `rows` rows whose number is above `after`, and fewer if they are large.
#[derive(Clone, Copy)]
pub struct Page {
    pub after: u64,
    pub rows: usize,
}

impl Page {
    /// For a list that runs backwards.
    pub(super) fn before(self) -> i64 {
        i64::try_from(self.after)
            .ok()
            .filter(|after| *after > 0)
            .unwrap_or(i64::MAX)
    }
}

/// Chooses the dead letters that match every part that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeadFilter {
    pub ids: Option<Vec<Seq>>,
    pub plugin: Option<Name>,
    pub cause: Option<Cause>,
    pub tenant: Option<Name>,
    pub key: Option<Name>,
    pub uid: Option<Name>,
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

/// A filter, and the ids that it can match, as of when it was made.
#[derive(Clone)]
pub struct DeadSearch {
    pub(super) filter: DeadFilter,
    pub(super) first: Seq,
    pub(super) last: Seq,
    /// In a shared store, where hosts number their letters apart, the highest id of each epoch.
    pub(super) last_of_epochs: Vec<i64>,
}

pub struct StateFilter {
    pub plugin: Name,
    pub tenant: Option<Name>,
    pub key: Option<Name>,
}

macro_rules! reads {
    ($($(#[$doc:meta])* fn $name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {
        impl Store {$(
            $(#[$doc])*
            pub fn $name(&self, $($argument: $kind),*) -> Result<$answer> {
                match self {
                    Self::Sqlite(store) => store.$name($($argument),*),
                    Self::Postgres(store) => store.wait(store.$name($($argument),*)),
                }
                .context("cannot read the store")
            }
        )*}
    };
}

reads! {
    fn counts() -> Counts;
    fn cell(plugin: &str, cell: &Cell) -> Option<Bytes>;
    /// In order of tenant, key and name.
    fn state(filter: &StateFilter, after: Option<&Cell>, rows: usize) -> Vec<(Cell, Bytes)>;
    /// What the history still holds on the events with this uid, oldest first.
    fn history(uid: &str) -> Vec<Record>;

    /// A plugin's waiting jobs, in order. With `dead_too`, each of its keyed dead letters is a job that is never due.
    fn waiting(plugin: &str, page: Page, dead_too: bool) -> Vec<Job>;
    /// On any host.
    fn first_waiting(plugin: &str) -> Option<Seq>;
    /// `None` if it is no longer waiting.
    fn waiting_job(seq: Seq) -> Option<Job>;

    fn search_dead(filter: DeadFilter) -> DeadSearch;
    /// In order of id, which for one key is the order in which their events arrived.
    fn dead(search: &DeadSearch, page: Page) -> Vec<DeadLetter>;
    fn dead_letter(id: Seq) -> Option<DeadLetter>;

    /// The scheduled events after this place that are due by `until_ms`, in order.
    fn due(after: DuePlace, until_ms: i64, rows: usize) -> Vec<(DuePlace, Scheduled)>;
    /// The first due time between these two.
    fn next_due_ms(after_ms: i64, before_ms: i64) -> Option<i64>;
    /// Every destination that has events in the outbox.
    fn destinations() -> Vec<Destination>;
    fn outbox(destination: &Destination, page: Page) -> Vec<OutboxRow>;

    fn alerts(filter: &AlertFilter, page: Page) -> Vec<AlertRow>;
    fn alert(id: u64) -> Option<AlertRow>;
    /// Each channel's messages about an alert, oldest first.
    fn sends(alert: u64) -> Vec<(Name, SendResult)>;
    fn switches() -> BTreeSet<Switch>;
    /// Newest first: `page.after` is the entry that these come before, or 0.
    fn audit(page: Page) -> Vec<(u64, Deed)>;

    /// This host's own records, and for any other plugin the newest of any host.
    fn plugins() -> BTreeMap<Name, PluginRecord>;
    fn wasm(version: Version) -> Bytes;
}

//! Stands between the engine and the memory store, and makes reads and commits fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use andon_engine::{Store, Writer};
use andon_model::{
    AlertFilter, AlertRow, AuditEntry, Commit, Counts, DeadFilter, DeadLetter, DeadSearch,
    Destination, DuePlace, Event, Fingerprint, Job, Name, OutboxRow, Page, PluginRecord, Record,
    Scheduled, SendResult, Seq, StateFilter, StateKey, Switch, Version,
};
use anyhow::{Result, bail};
use bytes::Bytes;

use crate::{
    memory_store::{MemoryStore, MemoryWriter},
    scenario::one_of,
    world::World,
};

#[derive(Clone)]
pub struct FaultyStore {
    pub world: Arc<World>,
    pub store: Arc<MemoryStore>,
}

pub struct FaultyWriter {
    pub world: Arc<World>,
    pub host: String,
    pub writer: MemoryWriter,
}

impl FaultyStore {
    /// Returns the store, unless this read is to fail.
    pub fn reach(&self, read: &str) -> Result<&MemoryStore> {
        if self.world.strikes(self.world.scenario.faults.failed_read) {
            self.world.trace.note(
                "read fails",
                format_args!("{read} on {}", self.store.host_name()),
            );
            bail!("the read fails");
        }
        Ok(&self.store)
    }
}

/// A real page ends early if its rows are large. Here that happens at random, since no run has
/// enough rows to fill a page.
pub fn shorten_page(rows: usize) -> usize {
    rows.min(one_of(&[1, 3, rows, rows]))
}

macro_rules! reads_that_may_fail {
    ($($name:ident($($argument:ident: $kind:ty),*) -> $answer:ty;)*) => {$(
        fn $name(&self, $($argument: $kind),*) -> Result<$answer> {
            self.reach(stringify!($name))?.$name($($argument),*)
        }
    )*};
}

impl Store for FaultyStore {
    reads_that_may_fail! {
        claim(fingerprint: Fingerprint) -> bool;
        counts() -> Counts;
        value(plugin: &str, key: &StateKey) -> Option<Bytes>;
        state(filter: &StateFilter, after: Option<&StateKey>, rows: usize) -> Vec<(StateKey, Bytes)>;
        history(uid: &str) -> Vec<Record>;
        first_waiting(plugin: &str) -> Option<Seq>;
        waiting_job(seq: Seq) -> Option<Job>;
        visit_unfinished(plugin: &str, visit: &mut dyn FnMut(Option<Seq>, &Event)) -> ();
        search_dead(filter: DeadFilter) -> DeadSearch;
        dead_letter(id: Seq) -> Option<DeadLetter>;
        next_due_ms(after_ms: i64, before_ms: i64) -> Option<i64>;
        destinations() -> Vec<Destination>;
        outbox(destination: &Destination, page: Page) -> Vec<OutboxRow>;
        alerts(filter: &AlertFilter, page: Page) -> Vec<AlertRow>;
        alert(id: u64) -> Option<AlertRow>;
        sends(alert: u64) -> Vec<(Name, SendResult)>;
        switches() -> BTreeSet<Switch>;
        audit(page: Page) -> Vec<(u64, AuditEntry)>;
        plugins() -> BTreeMap<Name, PluginRecord>;
        wasm(version: Version) -> Bytes;
    }

    fn id(&self) -> u64 {
        self.store.id()
    }

    fn waiting(&self, plugin: &str, page: Page, with_dead_letters: bool) -> Result<Vec<Job>> {
        let page = Page {
            rows: shorten_page(page.rows),
            ..page
        };
        self.reach("waiting")?
            .waiting(plugin, page, with_dead_letters)
    }

    fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
        let page = Page {
            rows: shorten_page(page.rows),
            ..page
        };
        self.reach("dead")?.dead(search, page)
    }

    fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        self.reach("due")?.due(after, until_ms, shorten_page(rows))
    }
}

impl Writer for FaultyWriter {
    fn last_commit_number(&self) -> u64 {
        self.writer.last_commit_number()
    }

    fn last_seq(&self) -> Seq {
        self.writer.last_seq()
    }

    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>> {
        let Self {
            world,
            host,
            writer,
        } = self;
        let faults = &world.scenario.faults;
        if world.strikes(faults.failed_commit) {
            world
                .trace
                .note("commit fails", format_args!("{} on {host}", commit.number));
            bail!("the commit fails");
        }
        world
            .trace
            .note("commit", format_args!("{} on {host}", commit.number));
        let duplicates = writer.commit(commit)?;
        if world.strikes(faults.lost_answer) {
            world
                .trace
                .note("answer lost", format_args!("{} on {host}", commit.number));
            bail!("the commit's answer is lost");
        }
        Ok(duplicates)
    }

    fn maintain(&mut self, window_moves: bool) -> Result<bool> {
        self.writer.maintain(window_moves)
    }
}

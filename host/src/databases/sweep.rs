//! Deletes the rows of `andon_calls` that are no longer needed.
//!
//! A job has its waiting row before its call begins. So if a record is seen first, and its job is
//! then not waiting, the job has ended. That order, and no clock, is what makes a delete safe. A
//! partial record is needed for longer: for as long as its event is a dead letter, or a replay of
//! one.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::{DeadLetterLock, Services, Store};
use andon_model::{Event, Name, Seq, replayed_from};
use andon_sandbox::ledger_scope;
use andon_sql::Pool;
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use tokio::sync::watch;

use crate::config::Config;

const SWEEP_EVERY: Duration = Duration::from_secs(5);
/// A record is kept this long in any case, to outlast the commit of an abandoned call that is still
/// on its way.
const KEEP_MS: i64 = 5000;
/// With a shared store it must also outlast the open transaction of a host that froze.
const SHARED_KEEP_MS: i64 = 600_000;
/// A search of a plugin's waiting and dead events is followed by a rest this many times as long as
/// it took.
const REST_FACTOR: u32 = 50;
/// The partial records that one search decides on, which bounds its memory.
const MAX_PARTIAL_RECORDS: usize = 2_000_000;

/// Runs until it is dropped.
pub(super) async fn run(
    services: &Services,
    dead_letter_lock: &DeadLetterLock,
    config: &watch::Receiver<Arc<Config>>,
    database: &Name,
    pool: &Arc<Pool>,
) {
    let mut stall = services
        .stalls
        .watch(format!("the sweep of andon_calls in {database}"));
    let mut next_searches: HashMap<Name, Instant> = HashMap::default();
    loop {
        tokio::time::sleep(SWEEP_EVERY).await;
        let config = config.borrow().clone();
        let mut failure = None;
        for (plugin, settings) in &config.plugins {
            if !settings.sql.get(database).is_some_and(|sql| sql.record) {
                continue;
            }
            let is_shared = services.coordinator.host_name().is_some();
            let age_ms = if is_shared {
                SHARED_KEEP_MS + settings.timeout.ms()
            } else {
                KEEP_MS
            };
            let scope = ledger_scope(services.store.id(), plugin);
            let sweep = Sweep {
                services,
                dead_letter_lock,
                pool,
                plugin,
                scope,
                age_ms,
            };
            let next_search = next_searches
                .entry(plugin.clone())
                .or_insert_with(Instant::now);
            if let Err(error) = sweep.run(next_search).await {
                failure = Some(error);
            }
        }
        match failure {
            Some(error) => stall.failed(&error),
            None => stall.recovered(),
        }
    }
}

/// One pass over one plugin's records.
struct Sweep<'a> {
    services: &'a Services,
    dead_letter_lock: &'a DeadLetterLock,
    pool: &'a Arc<Pool>,
    plugin: &'a Name,
    scope: u64,
    age_ms: i64,
}

impl Sweep<'_> {
    async fn run(&self, next_search: &mut Instant) -> Result<()> {
        let partial = self.delete_complete_records().await?;
        if partial.is_empty() || Instant::now() < *next_search {
            return Ok(());
        }
        let unneeded = {
            // A replay moves an event back from dead to waiting, where the search may have looked
            // already.
            let _no_replays = self.dead_letter_lock.lock().await?;
            let began = Instant::now();
            let plugin = self.plugin.clone();
            let unneeded = self
                .services
                .read(move |store| unneeded(store, &plugin, partial))
                .await?;
            *next_search = Instant::now() + began.elapsed() * REST_FACTOR;
            unneeded
        };
        Ok(self
            .pool
            .delete_records(self.scope, &unneeded, self.age_ms)
            .await?)
    }

    /// Returns the numbers of the partial records that it passed over.
    async fn delete_complete_records(&self) -> Result<HashSet<Seq>> {
        let mut partial = HashSet::default();
        let mut seqs = 0..self.first_waiting().await?;
        loop {
            let records = self
                .pool
                .old_records(self.scope, seqs.clone(), self.age_ms)
                .await?;
            let Some(last) = records.last() else {
                return Ok(partial);
            };
            // Asked again, now that the records have been seen: a job may have been given a low
            // number since.
            seqs = last.seq + 1..seqs.end.min(self.first_waiting().await?);

            // One number can have a record of each kind, if a store was restored from a backup.
            let partial_here: HashSet<Seq> = records
                .iter()
                .filter(|record| record.is_partial)
                .map(|record| record.seq)
                .collect();
            let ended = records
                .iter()
                .map(|record| record.seq)
                .filter(|seq| *seq < seqs.end);
            let complete: Vec<Seq> = ended.filter(|seq| !partial_here.contains(seq)).collect();
            self.pool
                .delete_records(self.scope, &complete, self.age_ms)
                .await?;
            if partial.len() < MAX_PARTIAL_RECORDS {
                partial.extend(partial_here);
            }
        }
    }

    /// With no job waiting, the highest number that a BIGINT holds.
    async fn first_waiting(&self) -> Result<Seq> {
        let plugin = self.plugin.clone();
        let first = self
            .services
            .read(move |store| store.first_waiting(&plugin))
            .await?;
        Ok(first.unwrap_or(i64::MAX.cast_unsigned()))
    }
}

/// Those of the job numbers under which no waiting job or dead letter of the plugin would look for
/// a record.
fn unneeded(store: &dyn Store, plugin: &Name, mut seqs: HashSet<Seq>) -> Result<Vec<Seq>> {
    let mut keep = |own_seq: Option<Seq>, event: &Event| {
        for seq in replayed_from(event).chain(own_seq) {
            seqs.remove(&seq);
        }
    };
    store.visit_unfinished(plugin, &mut keep)?;
    Ok(seqs.into_iter().collect())
}

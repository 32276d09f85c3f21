//! The reads of [`Store`], each as a scan of a table.

use std::collections::{BTreeMap, BTreeSet};

use andon_engine::Store;
use andon_model::{
    AlertFilter, AlertRow, AuditEntry, Counts, DeadFilter, DeadLetter, DeadSearch, Destination,
    DuePlace, Event, EventId, Fingerprint, Job, Name, OutboxRow, Page, Partition, PluginRecord,
    Record, Scheduled, SendResult, Seq, StateFilter, StateKey, StateKind, Switch, Version,
};
use anyhow::{Context, Result};
use bytes::Bytes;

use super::{database::Sharing, store::MemoryStore};

impl Store for MemoryStore {
    fn id(&self) -> u64 {
        1
    }

    fn claim(&self, fingerprint: Fingerprint) -> Result<bool> {
        if self.database.sharing == Sharing::Shared {
            return Ok(true);
        }
        let data = self.database.lock();
        if data.seen.contains_key(&fingerprint) {
            return Ok(false);
        }
        Ok(self.claimed.lock().unwrap().insert(fingerprint))
    }

    fn counts(&self) -> Result<Counts> {
        Ok(self.database.lock().tables.counts())
    }

    fn value(&self, plugin: &str, key: &StateKey) -> Result<Option<Bytes>> {
        let data = self.database.lock();
        Ok(data
            .tables
            .state
            .get(&(plugin.into(), key.clone()))
            .cloned())
    }

    fn state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>> {
        let data = self.database.lock();
        let found = data.tables.state.iter().filter(|((plugin, key), _)| {
            *plugin == filter.plugin
                && key.kind == StateKind::State
                && allows(&filter.tenant, &key.tenant)
                && allows(&filter.key, &key.key)
                && Some(key) > after
        });
        Ok(found
            .take(rows)
            .map(|((_, key), value)| (key.clone(), value.clone()))
            .collect())
    }

    fn history(&self, uid: &str) -> Result<Vec<Record>> {
        let hash = Fingerprint::new("", EventId(0), uid).uid;
        let data = self.database.lock();
        Ok(data.tables.history.get(&hash).cloned().unwrap_or_default())
    }

    fn waiting(&self, plugin: &str, page: Page, with_dead_letters: bool) -> Result<Vec<Job>> {
        let data = self.database.lock();
        let mut jobs = BTreeMap::new();
        for (seq, row) in &data.tables.waiting {
            if row.plugin == plugin {
                jobs.insert(*seq, row.job.clone());
            }
        }
        for (id, letter) in &data.tables.dead {
            let names = letter.names();
            if with_dead_letters && names.plugin == plugin && !names.key.is_empty() {
                jobs.insert(*id, Job::holding(*id, letter.payload.clone())?);
            }
        }
        let found = jobs
            .into_values()
            .filter(|job| job.seq > page.after && self.holds(&job.event));
        Ok(found.take(page.rows).collect())
    }

    fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>> {
        let data = self.database.lock();
        let first = data
            .tables
            .waiting
            .values()
            .find(|row| row.plugin == plugin);
        Ok(first.map(|row| row.job.seq))
    }

    fn waiting_job(&self, seq: Seq) -> Result<Option<Job>> {
        let data = self.database.lock();
        Ok(data.tables.waiting.get(&seq).map(|row| row.job.clone()))
    }

    fn visit_unfinished(
        &self,
        plugin: &str,
        visit: &mut dyn FnMut(Option<Seq>, &Event),
    ) -> Result<()> {
        let data = self.database.lock();
        for inbound in data.tables.inbox.values().flat_map(|batch| &batch.events) {
            visit(None, &inbound.event);
        }
        for (seq, row) in &data.tables.waiting {
            if row.plugin == plugin {
                visit(Some(*seq), &row.job.event);
            }
        }
        for (id, letter) in &data.tables.dead {
            if letter.names().plugin == plugin
                && let Some(event) = letter.event()
            {
                visit(Some(*id), event);
            }
        }
        Ok(())
    }

    fn search_dead(&self, filter: DeadFilter) -> Result<DeadSearch> {
        let data = self.database.lock();
        let mut last_by_epoch = BTreeMap::new();
        for id in data.tables.dead.keys() {
            last_by_epoch.insert(epoch(*id), id.cast_signed());
        }
        Ok(DeadSearch {
            filter,
            first: 0,
            last: Seq::MAX,
            last_of_epochs: last_by_epoch.into_values().collect(),
        })
    }

    fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
        let data = self.database.lock();
        let found = data.tables.dead.values().filter(|letter| {
            letter.id > page.after
                && is_covered(search, letter.id)
                && is_match(&search.filter, letter)
        });
        Ok(found.take(page.rows).cloned().collect())
    }

    fn dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>> {
        Ok(self.database.lock().tables.dead.get(&id).cloned())
    }

    fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        let data = self.database.lock();
        let found = data.tables.scheduled.iter().filter(|(place, row)| {
            **place > after && place.due_ms <= until_ms && self.holds(&row.scheduled.event)
        });
        Ok(found
            .take(rows)
            .map(|(place, row)| (*place, row.scheduled.clone()))
            .collect())
    }

    fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>> {
        let data = self.database.lock();
        let first = data.tables.scheduled.iter().find(|(place, row)| {
            after_ms < place.due_ms && place.due_ms < before_ms && self.holds(&row.scheduled.event)
        });
        Ok(first.map(|(place, _)| place.due_ms))
    }

    fn destinations(&self) -> Result<Vec<Destination>> {
        let mut destinations = Vec::new();
        for relay in self.database.lock().tables.outbox.values() {
            if !destinations.contains(&relay.line) {
                destinations.push(relay.line.clone());
            }
        }
        Ok(destinations)
    }

    fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>> {
        let data = self.database.lock();
        let found = data.tables.outbox.values().filter(|relay| {
            relay.line == *destination
                && relay.row.id > page.after
                && self.held().contains(relay.partition)
        });
        Ok(found
            .take(page.rows)
            .map(|relay| relay.row.clone())
            .collect())
    }

    fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>> {
        let data = self.database.lock();
        let found = data.tables.alerts.values().filter(|row| {
            row.id > page.after
                && row.alert.status == filter.status
                && allows(&filter.plugin, &row.alert.plugin)
                && allows(&filter.tenant, &row.alert.key.tenant)
        });
        Ok(found.take(page.rows).cloned().collect())
    }

    fn alert(&self, id: u64) -> Result<Option<AlertRow>> {
        Ok(self.database.lock().tables.alerts.get(&id).cloned())
    }

    fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>> {
        let data = self.database.lock();
        let found = data.tables.sends.iter().filter(|send| send.alert == alert);
        Ok(found
            .map(|send| (send.timer.plugin.clone(), send.result.clone()))
            .collect())
    }

    fn switches(&self) -> Result<BTreeSet<Switch>> {
        Ok(self.database.lock().tables.switches.clone())
    }

    fn audit(&self, page: Page) -> Result<Vec<(u64, AuditEntry)>> {
        let data = self.database.lock();
        let found = data
            .tables
            .audit
            .range(..page.before().cast_unsigned())
            .rev();
        Ok(found
            .take(page.rows)
            .map(|(id, entry)| (*id, entry.clone()))
            .collect())
    }

    fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>> {
        let data = self.database.lock();
        let rows = &data.tables.plugins;
        let own = rows.iter().filter(|row| row.host_name == self.host_name);
        // Of the rows for one plugin, the last to be collected stays.
        Ok(rows
            .iter()
            .chain(own)
            .map(|row| (row.name.clone(), row.record.clone()))
            .collect())
    }

    fn wasm(&self, version: Version) -> Result<Bytes> {
        let wasm = self.database.lock().tables.versions.get(&version).cloned();
        wasm.with_context(|| format!("version {version}"))
    }
}

impl MemoryStore {
    fn holds(&self, event: &Event) -> bool {
        self.held().contains(Partition::of(event))
    }
}

/// Whether one part of a filter lets this name through.
fn allows(wanted: &Option<Name>, name: &str) -> bool {
    wanted.as_ref().is_none_or(|wanted| wanted == name)
}

fn epoch(id: Seq) -> u64 {
    id >> 32
}

/// Whether the id is no higher than one that its epoch had when the search began.
fn is_covered(search: &DeadSearch, id: Seq) -> bool {
    let mut last_ids = search
        .last_of_epochs
        .iter()
        .map(|last| last.cast_unsigned());
    last_ids.any(|last| epoch(last) == epoch(id) && id <= last)
}

fn is_match(filter: &DeadFilter, letter: &DeadLetter) -> bool {
    let names = letter.names();
    filter
        .ids
        .as_ref()
        .is_none_or(|ids| ids.contains(&letter.id))
        && filter
            .cause
            .is_none_or(|cause| cause == letter.failure.cause)
        && filter
            .since_ms
            .is_none_or(|since_ms| letter.at_ms >= since_ms)
        && filter
            .until_ms
            .is_none_or(|until_ms| letter.at_ms < until_ms)
        && allows(&filter.plugin, names.plugin)
        && allows(&filter.tenant, names.tenant)
        && allows(&filter.key, names.key)
        && allows(&filter.uid, names.uid)
}

//! Plugins' state, timers and open alerts, as values under a [`StateKey`].
//!
//! A commit appends its writes as one row of a log, which memory mirrors. Now and then the log is
//! folded into the table, in the table's order. So a busy key costs one row write a second, not one
//! an event.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use andon_model::{Name, StateFilter, StateKey, StateKind};
use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OptionalExtension, Row};

use super::{Sqlite, collect, text, unpack};
use crate::write_set::StateWrites;

const FOLD_AFTER: Duration = Duration::from_secs(1);
const FOLD_AT_BYTES: usize = 16 << 20;
/// About what a key costs in memory, beside its value.
const KEY_BYTES: usize = 200;

#[derive(Default)]
pub(super) struct StateLog {
    logged: RwLock<Logged>,
    /// Held from a commit's end until memory mirrors it, so that no listing lags behind the counts.
    pub mirroring: Mutex<()>,
}

#[derive(Default)]
struct Logged {
    plugins: HashMap<Name, HashMap<StateKey, Option<Bytes>>>,
    bytes: usize,
    since: Option<Instant>,
}

impl StateLog {
    pub(super) fn load(db: &Connection) -> Result<Self> {
        let log = Self::default();
        let mut query = db.prepare("SELECT writes FROM cell_log ORDER BY commit_number")?;
        for writes in query.query_and_then([], |row| {
            unpack::<Vec<((Name, StateKey), Option<Bytes>)>>(row, 0)
        })? {
            log.committed(
                &writes?
                    .iter()
                    .map(|((plugin, state_key), value)| ((plugin, state_key), value))
                    .collect(),
            );
        }
        Ok(log)
    }

    pub(super) fn committed(&self, writes: &StateWrites) {
        let logged = &mut *self.logged.write();
        for (&(plugin, state_key), &value) in writes {
            let values = logged.plugins.entry(plugin.clone()).or_default();
            let earlier = values.insert(state_key.clone(), value.clone());
            if earlier.is_none() {
                logged.bytes += KEY_BYTES;
            }
            logged.bytes += value.as_ref().map_or(0, Bytes::len);
            logged.since.get_or_insert_with(Instant::now);
        }
    }

    pub(super) fn is_full(&self) -> bool {
        self.logged.read().bytes >= FOLD_AT_BYTES
    }

    pub(super) fn is_due(&self) -> bool {
        self.is_full()
            || self
                .logged
                .read()
                .since
                .is_some_and(|since| since.elapsed() >= FOLD_AFTER)
    }

    pub(super) fn fold(&self, db: &mut Connection) -> Result<()> {
        let logged = self.logged.read();
        let transaction = db.transaction()?;
        for (plugin, values) in &logged.plugins {
            let mut set = transaction
                .prepare_cached("INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)")?;
            let mut delete = transaction.prepare_cached(
                "DELETE FROM cells
                 WHERE plugin = ? AND kind = ? AND tenant = ? AND key = ? AND name = ?",
            )?;
            let mut values: Vec<_> = values.iter().collect();
            values.sort_unstable_by_key(|(state_key, _)| *state_key);
            for (state_key, value) in values {
                let (plugin, kind, tenant, key, name) = key_columns(plugin, state_key);
                match value {
                    Some(value) => set.execute((plugin, kind, tenant, key, name, &**value))?,
                    None => delete.execute((plugin, kind, tenant, key, name))?,
                };
            }
        }
        transaction.execute("DELETE FROM cell_log", [])?;
        transaction.commit()?;
        drop(logged);
        let _folded = std::mem::take(&mut *self.logged.write());
        Ok(())
    }
}

impl Sqlite {
    pub(super) fn state_value(&self, plugin: &str, state_key: &StateKey) -> Result<Option<Bytes>> {
        if let Some(logged) = self
            .state_log
            .logged
            .read()
            .plugins
            .get(plugin)
            .and_then(|values| values.get(state_key))
        {
            return Ok(logged.clone());
        }
        self.read(|db| {
            let sql = "SELECT value FROM cells
                WHERE plugin = ? AND kind = ? AND tenant = ? AND key = ? AND name = ?";
            let mut query = db.prepare_cached(sql)?;
            let value = query.query_one(key_columns(plugin, state_key), |row| {
                row.get::<_, Vec<u8>>(0)
            });
            Ok(value.optional()?.map(Bytes::from))
        })
    }

    pub(super) fn list_state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>> {
        let StateFilter {
            plugin,
            tenant,
            key,
        } = filter;
        let in_scope = |state_key: &StateKey| {
            let matches = |wanted: &Option<Name>, name: &Name| {
                wanted.as_ref().is_none_or(|wanted| wanted == name)
            };
            state_key.kind == StateKind::State
                && matches(tenant, &state_key.tenant)
                && matches(key, &state_key.key)
                && Some(state_key) > after
        };
        // Waits for a commit that has ended to reach memory.
        drop(self.state_log.mirroring.lock());
        // The log first: were it folded in between, the table alone would not miss it.
        let mut logged: Vec<_> = {
            let log = self.state_log.logged.read();
            let values = log.plugins.get(plugin).into_iter().flatten();
            values
                .filter(|(state_key, _)| in_scope(state_key))
                .map(|(state_key, value)| (state_key.clone(), value.clone()))
                .collect()
        };
        let mut from = after.cloned();
        let mut found = BTreeMap::new();
        while found.is_empty() {
            let stored = self.stored_state(filter, from.as_ref(), rows)?;
            from = stored.last().map(|(state_key, _)| state_key.clone());
            // Past the table's last row here, rows of the table may still come between those of the
            // log.
            let more = match &from {
                Some(last) => !self.stored_state(filter, Some(last), 1)?.is_empty(),
                None => false,
            };
            found.extend(stored);
            for (state_key, value) in logged.extract_if(.., |(state_key, _)| {
                !more || Some(&*state_key) <= from.as_ref()
            }) {
                match value {
                    Some(value) => found.insert(state_key, value),
                    None => found.remove(&state_key),
                };
            }
            if !more {
                break;
            }
        }
        Ok(found.into_iter().take(rows).collect())
    }

    fn stored_state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>> {
        let plugin = filter.plugin.as_str();
        let tenant = filter.tenant.as_deref();
        let key = filter.key.as_deref();
        // The first page includes the key that it starts from, since a name may be empty.
        let past = if after.is_some() { ">" } else { ">=" };
        let scope = match (tenant, key) {
            (None, None) => {
                format!("(tenant, key, name) {past} (?4, ?5, ?6) AND ?2 IS NULL AND ?3 IS NULL")
            }
            (Some(_), None) => {
                format!("tenant = ?2 AND (key, name) {past} (?5, ?6) AND ?3 IS NULL")
            }
            (Some(_), Some(_)) => format!("tenant = ?2 AND key = ?3 AND name {past} ?6"),
            // Hops from tenant to tenant, where a plain condition on the key would read them whole.
            (None, Some(_)) => format!(
                "tenant IN (WITH RECURSIVE hop(tenant) AS (
                    SELECT ?4 UNION ALL
                    SELECT (SELECT min(tenant) FROM cells
                            WHERE plugin = ?1 AND kind = 0 AND tenant > hop.tenant)
                    FROM hop WHERE tenant IS NOT NULL) SELECT tenant FROM hop)
                 AND key = ?3 AND (+tenant, +key, +name) {past} (?4, ?5, ?6) AND ?2 IS NULL"
            ),
        };
        let (after_tenant, after_key, after_name) = after.map_or(("", "", ""), |state_key| {
            (&state_key.tenant, &state_key.key, &state_key.name)
        });
        self.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT tenant, key, name, value FROM cells
                 WHERE plugin = ?1 AND kind = 0 AND {scope} ORDER BY 1, 2, 3"
            ))?;
            collect(
                query.query((plugin, tenant, key, after_tenant, after_key, after_name))?,
                rows,
                state_row,
            )
        })
    }
}

fn key_columns<'a>(plugin: &'a str, key: &'a StateKey) -> (&'a str, u8, &'a str, &'a str, &'a str) {
    (plugin, key.kind as u8, &key.tenant, &key.key, &key.name)
}

fn state_row(row: &Row) -> Result<(StateKey, Bytes)> {
    let key = StateKey {
        kind: StateKind::State,
        tenant: text(row, 0)?.into(),
        key: text(row, 1)?.into(),
        name: text(row, 2)?.into(),
    };
    Ok((key, row.get::<_, Vec<u8>>(3)?.into()))
}

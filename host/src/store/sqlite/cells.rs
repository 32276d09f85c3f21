//! Plugins' state, timers and open alerts, as values under a [`Cell`].
//!
//! A commit appends its writes as one row of a log, which memory mirrors. Now and then the log is
//! folded into the table, in the table's order. So a busy key costs one row write a second, not one an event.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use parking_lot::{Mutex, RwLock};
use rusqlite::{Connection, OptionalExtension, Row};

use super::{Sqlite, collect, read::cell, unpack};
use crate::{
    event::Name,
    store::{Cell, CellKind, StateFilter},
};

const FOLD_AFTER: Duration = Duration::from_secs(1);
const FOLD_AT_BYTES: usize = 16 << 20;

/// One commit's writes, the last for each cell. `None` deletes.
pub(super) type Writes<'a> = HashMap<(&'a Name, &'a Cell), &'a Option<Bytes>>;

#[derive(Default)]
pub(super) struct CellLog {
    logged: RwLock<Logged>,
    /// Held from a commit's end until memory mirrors it, so that no listing lags behind the counts.
    pub mirroring: Mutex<()>,
}

#[derive(Default)]
struct Logged {
    plugins: HashMap<Name, HashMap<Cell, Option<Bytes>>>,
    bytes: usize,
    since: Option<Instant>,
}

impl CellLog {
    pub(super) fn load(db: &Connection) -> Result<Self> {
        let log = Self::default();
        let mut query = db.prepare("SELECT writes FROM cell_log ORDER BY commit_number")?;
        for writes in query.query_and_then([], |row| {
            unpack::<Vec<((Name, Cell), Option<Bytes>)>>(row, 0)
        })? {
            log.committed(
                &writes?
                    .iter()
                    .map(|((plugin, cell), value)| ((plugin, cell), value))
                    .collect(),
            );
        }
        Ok(log)
    }

    pub(super) fn committed(&self, writes: &Writes) {
        let logged = &mut *self.logged.write();
        for (&(plugin, cell), &value) in writes {
            let new = logged
                .plugins
                .entry(plugin.clone())
                .or_default()
                .insert(cell.clone(), value.clone())
                .is_none();
            logged.bytes += value.as_ref().map_or(0, Bytes::len) + if new { 200 } else { 0 };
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
        for (plugin, cells) in &logged.plugins {
            let mut set = transaction
                .prepare_cached("INSERT OR REPLACE INTO cells VALUES (?, ?, ?, ?, ?, ?)")?;
            let mut delete = transaction.prepare_cached(
                "DELETE FROM cells WHERE plugin = ? AND kind = ? AND tenant = ? AND key = ? AND name = ?",
            )?;
            let mut cells: Vec<_> = cells.iter().collect();
            cells.sort_unstable_by_key(|(cell, _)| *cell);
            for (cell, value) in cells {
                let (plugin, kind, tenant, key, name) = (
                    &**plugin,
                    cell.kind as u8,
                    &*cell.tenant,
                    &*cell.key,
                    &*cell.name,
                );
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
    pub fn cell(&self, plugin: &str, cell: &Cell) -> Result<Option<Bytes>> {
        if let Some(logged) = self
            .cells
            .logged
            .read()
            .plugins
            .get(plugin)
            .and_then(|cells| cells.get(cell))
        {
            return Ok(logged.clone());
        }
        self.read(|db| {
            let sql = "SELECT value FROM cells WHERE plugin = ? AND kind = ? AND tenant = ? AND key = ? AND name = ?";
            let params = (plugin, cell.kind as u8, &*cell.tenant, &*cell.key, &*cell.name);
            Ok(db.prepare_cached(sql)?.query_one(params, |row| row.get::<_, Vec<u8>>(0)).optional()?.map(Bytes::from))
        })
    }

    pub fn state(
        &self,
        filter: &StateFilter,
        after: Option<&Cell>,
        rows: usize,
    ) -> Result<Vec<(Cell, Bytes)>> {
        let StateFilter {
            plugin,
            tenant,
            key,
        } = filter;
        let in_scope = |cell: &Cell| {
            let matches = |wanted: &Option<Name>, name: &Name| {
                wanted.as_ref().is_none_or(|wanted| wanted == name)
            };
            cell.kind == CellKind::State
                && matches(tenant, &cell.tenant)
                && matches(key, &cell.key)
                && Some(cell) > after
        };
        drop(self.cells.mirroring.lock());
        // The log first: were it folded in between, the table alone would not miss it.
        let mut logged: Vec<_> = {
            let log = self.cells.logged.read();
            let cells = log.plugins.get(plugin).into_iter().flatten();
            cells
                .filter(|(cell, _)| in_scope(cell))
                .map(|(cell, value)| (cell.clone(), value.clone()))
                .collect()
        };
        let (mut from, mut found) = (after.cloned(), BTreeMap::new());
        while found.is_empty() {
            let stored = self.stored_state(filter, from.as_ref(), rows)?;
            from = stored.last().map(|(cell, _)| cell.clone());
            // Past the table's last row here, rows of the table may still come between those of the log.
            let more = from
                .as_ref()
                .map(|last| self.stored_state(filter, Some(last), 1))
                .transpose()?
                .is_some_and(|next| !next.is_empty());
            found.extend(stored);
            for (cell, value) in
                logged.extract_if(.., |(cell, _)| !more || Some(&*cell) <= from.as_ref())
            {
                match value {
                    Some(value) => found.insert(cell, value),
                    None => found.remove(&cell),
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
        after: Option<&Cell>,
        rows: usize,
    ) -> Result<Vec<(Cell, Bytes)>> {
        let (plugin, tenant, key) = (
            filter.plugin.as_str(),
            filter.tenant.as_deref(),
            filter.key.as_deref(),
        );
        let scope = match (tenant, key) {
            (None, None) => "(tenant, key, name) > (?4, ?5, ?6) AND ?2 IS NULL AND ?3 IS NULL",
            (Some(_), None) => "tenant = ?2 AND (key, name) > (?5, ?6) AND ?3 IS NULL",
            (Some(_), Some(_)) => "tenant = ?2 AND key = ?3 AND name >= ?6 AND (key, name) != (?5, ?6)",
            // Hops from tenant to tenant, where a plain condition on the key would read them whole.
            (None, Some(_)) => {
                "tenant IN (WITH RECURSIVE hop(tenant) AS (
                    SELECT ?4 UNION ALL
                    SELECT (SELECT min(tenant) FROM cells WHERE plugin = ?1 AND kind = 0 AND tenant > hop.tenant)
                    FROM hop WHERE tenant IS NOT NULL) SELECT tenant FROM hop)
                 AND key = ?3 AND (+tenant, +key, +name) > (?4, ?5, ?6) AND ?2 IS NULL"
            }
        };
        let (t, k, n) = after.map_or(("", "", ""), |cell| (&cell.tenant, &cell.key, &cell.name));
        self.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT tenant, key, name, value FROM cells WHERE plugin = ?1 AND kind = 0 AND {scope} ORDER BY 1, 2, 3"
            ))?;
            let read = |row: &Row| Ok((cell(row, CellKind::State)?, row.get::<_, Vec<u8>>(3)?.into()));
            collect(query.query((plugin, tenant, key, t, k, n))?, rows, read)
        })
    }
}

//! Reads of everything but dead letters and uids.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bytes::Bytes;
use rusqlite::{OptionalExtension, Row};

use super::{Page, Sqlite, collect, number, pack, text, unpack};
use crate::{
    event::{Destination, Name},
    store::{
        AlertFilter, AlertRow, Cell, CellKind, Counts, Deed, DuePlace, Job, OutboxRow,
        PluginRecord, Scheduled, SendResult, Seq, Switch, Version,
    },
};

impl Sqlite {
    pub fn counts(&self) -> Result<Counts> {
        self.read(|db| {
            let mut query = db.prepare_cached("SELECT plugin, name, n FROM counts")?;
            let rows = query.query_and_then([], |row| {
                Ok(((text(row, 0)?.into(), text(row, 1)?.into()), row.get(2)?))
            })?;
            rows.collect::<Result<_>>().map(Counts)
        })
    }

    pub fn waiting(&self, plugin: &str, page: Page, dead_too: bool) -> Result<Vec<Job>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT seq, progress, event FROM waiting WHERE plugin = ?1 AND seq > ?2
                 UNION ALL SELECT id, NULL, payload FROM dead WHERE ?3 AND plugin = ?1 AND id > ?2 AND key != ''
                 ORDER BY 1",
            )?;
            collect(query.query((plugin, page.after.cast_signed(), dead_too))?, page.rows, job)
        })
    }

    pub fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>> {
        self.read(|db| {
            let mut query = db.prepare_cached("SELECT min(seq) FROM waiting WHERE plugin = ?")?;
            Ok(query
                .query_one([plugin], |row| row.get::<_, Option<i64>>(0))?
                .map(i64::cast_unsigned))
        })
    }

    pub fn waiting_job(&self, seq: Seq) -> Result<Option<Job>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT seq, progress, event FROM waiting WHERE seq = ?")?;
            query
                .query_and_then([seq.cast_signed()], job)?
                .next()
                .transpose()
        })
    }

    pub fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT due_ms, id, scheduled FROM scheduled WHERE (due_ms, id) > (?, ?) AND due_ms <= ? ORDER BY 1, 2",
            )?;
            let read = |row: &Row| Ok((DuePlace { due_ms: row.get(0)?, id: number(row, 1)? }, unpack(row, 2)?));
            collect(query.query((after.due_ms, after.id.cast_signed(), until_ms))?, rows, read)
        })
    }

    pub fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT min(due_ms) FROM scheduled WHERE due_ms > ? AND due_ms < ?",
            )?;
            Ok(query.query_one([after_ms, before_ms], |row| row.get(0))?)
        })
    }

    pub fn destinations(&self) -> Result<Vec<Destination>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT destination FROM outbox WHERE destination > ? ORDER BY 1 LIMIT 1",
            )?;
            let (mut found, mut after) = (Vec::new(), Vec::new());
            while let Some(next) = query
                .query_one([&after], |row| row.get::<_, Vec<u8>>(0))
                .optional()?
            {
                found.push(postcard::from_bytes(&next)?);
                after = next;
            }
            Ok(found)
        })
    }

    pub fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT id, event FROM outbox WHERE destination = ? AND id > ? ORDER BY id",
            )?;
            let rows = query.query((pack(destination)?, page.after.cast_signed()))?;
            collect(rows, page.rows, |row| {
                OutboxRow::unpack(number(row, 0)?, row.get_ref(1)?.as_blob()?)
            })
        })
    }

    pub fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>> {
        let scope = match (&filter.plugin, &filter.tenant) {
            (None, None) => "INDEXED BY alerts_by_status WHERE ?3 IS NULL AND ?4 IS NULL",
            (Some(_), None) => "INDEXED BY alerts_by_plugin WHERE plugin = ?3 AND ?4 IS NULL",
            (_, Some(_)) => {
                "INDEXED BY alerts_by_tenant WHERE plugin = coalesce(?3, plugin) AND tenant = ?4"
            }
        };
        self.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT id, rechecking, alert FROM alerts {scope} AND status = ?1 AND id > ?2 ORDER BY id"
            ))?;
            let AlertFilter { status, plugin, tenant } = filter;
            let rows =
                query.query((status.to_string(), page.after.cast_signed(), plugin.as_deref(), tenant.as_deref()))?;
            collect(rows, page.rows, alert)
        })
    }

    pub fn alert(&self, id: u64) -> Result<Option<AlertRow>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT id, rechecking, alert FROM alerts WHERE id = ?")?;
            query
                .query_and_then([id.cast_signed()], alert)?
                .next()
                .transpose()
        })
    }

    pub fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT plugin, result FROM sends WHERE alert = ? ORDER BY id")?;
            query
                .query_and_then([alert.cast_signed()], |row| {
                    Ok((text(row, 0)?.into(), unpack(row, 1)?))
                })?
                .collect()
        })
    }

    pub fn switches(&self) -> Result<BTreeSet<Switch>> {
        self.read(|db| {
            db.prepare_cached("SELECT switch FROM switches")?
                .query_and_then([], |row| unpack(row, 0))?
                .collect()
        })
    }

    pub fn audit(&self, page: Page) -> Result<Vec<(u64, Deed)>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT id, deed FROM audit WHERE id < ? ORDER BY id DESC")?;
            collect(query.query([page.before()])?, page.rows, |row| {
                Ok((number(row, 0)?, unpack(row, 1)?))
            })
        })
    }

    pub fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>> {
        self.read(|db| {
            let mut query = db.prepare("SELECT name, record FROM plugins")?;
            query
                .query_and_then([], |row| Ok((text(row, 0)?.into(), unpack(row, 1)?)))?
                .collect()
        })
    }

    pub fn wasm(&self, version: Version) -> Result<Bytes> {
        self.read(|db| {
            let sql = "SELECT wasm FROM versions WHERE version = ?";
            let wasm = db.query_one(sql, [version.0.cast_signed()], |row| {
                row.get::<_, Vec<u8>>(0)
            });
            wasm.map(Bytes::from)
                .with_context(|| format!("version {version}"))
        })
    }
}

fn alert(row: &Row) -> Result<AlertRow> {
    Ok(AlertRow {
        id: number(row, 0)?,
        rechecking: row.get(1)?,
        alert: unpack(row, 2)?,
    })
}

fn job(row: &Row) -> Result<Job> {
    let seq = number(row, 0)?;
    if row.get_ref(1)?.as_blob_or_null()?.is_some() {
        return Ok(Job {
            seq,
            progress: unpack(row, 1)?,
            event: unpack(row, 2)?,
        });
    }
    Job::holding(seq, unpack(row, 2)?)
}

/// From the first three columns.
pub(super) fn cell(row: &Row, kind: CellKind) -> Result<Cell> {
    Ok(Cell {
        kind,
        tenant: text(row, 0)?.into(),
        key: text(row, 1)?.into(),
        name: text(row, 2)?.into(),
    })
}

//! The engine's reads. Those of state, uids and dead letters have modules of their own.

use std::collections::{BTreeMap, BTreeSet};

use andon_engine::Store;
use andon_model::{
    AlertFilter, AlertRow, AuditEntry, Counts, DeadFilter, DeadLetter, DeadSearch, Destination,
    DuePlace, Event, Fingerprint, Job, Name, OutboxRow, Page, PluginRecord, Record, Scheduled,
    SendResult, Seq, StateFilter, StateKey, Switch, Version,
};
use anyhow::{Context, Result};
use bytes::Bytes;
use rusqlite::{OptionalExtension, Row};

use super::{Sqlite, collect, dead, number, text, unfinished, unpack};
use crate::encoding::{pack, unpack_outbox_row, version_column};

impl Store for Sqlite {
    fn id(&self) -> u64 {
        self.id
    }

    fn claim(&self, fingerprint: Fingerprint) -> Result<bool> {
        self.claim_uid(fingerprint)
    }

    fn history(&self, uid: &str) -> Result<Vec<Record>> {
        self.history_of(uid)
    }

    fn value(&self, plugin: &str, key: &StateKey) -> Result<Option<Bytes>> {
        self.state_value(plugin, key)
    }

    fn state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>> {
        self.list_state(filter, after, rows)
    }

    fn search_dead(&self, filter: DeadFilter) -> Result<DeadSearch> {
        self.read(|db| dead::search(db, filter))
    }

    fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
        self.read(|db| dead::page(db, search, page))
    }

    fn dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>> {
        self.read(|db| dead::letter(db, id))
    }

    fn visit_unfinished(
        &self,
        plugin: &str,
        visit: &mut dyn FnMut(Option<Seq>, &Event),
    ) -> Result<()> {
        unfinished::visit(self, plugin, visit)
    }

    fn counts(&self) -> Result<Counts> {
        self.read(|db| {
            let mut query = db.prepare_cached("SELECT plugin, name, n FROM counts")?;
            let rows = query.query_and_then([], |row| {
                Ok(((text(row, 0)?.into(), text(row, 1)?.into()), row.get(2)?))
            })?;
            rows.collect::<Result<_>>().map(Counts)
        })
    }

    fn waiting(&self, plugin: &str, page: Page, with_dead_letters: bool) -> Result<Vec<Job>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT seq, progress, event FROM waiting WHERE plugin = ?1 AND seq > ?2
                 UNION ALL SELECT id, NULL, payload FROM dead
                 WHERE ?3 AND plugin = ?1 AND id > ?2 AND key != ''
                 ORDER BY 1",
            )?;
            collect(
                query.query((plugin, page.after.cast_signed(), with_dead_letters))?,
                page.rows,
                job,
            )
        })
    }

    fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>> {
        self.read(|db| {
            let mut query = db.prepare_cached("SELECT min(seq) FROM waiting WHERE plugin = ?")?;
            Ok(query
                .query_one([plugin], |row| row.get::<_, Option<i64>>(0))?
                .map(i64::cast_unsigned))
        })
    }

    fn waiting_job(&self, seq: Seq) -> Result<Option<Job>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT seq, progress, event FROM waiting WHERE seq = ?")?;
            query
                .query_and_then([seq.cast_signed()], job)?
                .next()
                .transpose()
        })
    }

    fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT due_ms, id, scheduled FROM scheduled
                 WHERE (due_ms, id) > (?, ?) AND due_ms <= ? ORDER BY 1, 2",
            )?;
            let read = |row: &Row| {
                Ok((
                    DuePlace {
                        due_ms: row.get(0)?,
                        id: number(row, 1)?,
                    },
                    unpack(row, 2)?,
                ))
            };
            collect(
                query.query((after.due_ms, after.id.cast_signed(), until_ms))?,
                rows,
                read,
            )
        })
    }

    fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT min(due_ms) FROM scheduled WHERE due_ms > ? AND due_ms < ?",
            )?;
            Ok(query.query_one([after_ms, before_ms], |row| row.get(0))?)
        })
    }

    fn destinations(&self) -> Result<Vec<Destination>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT destination FROM outbox WHERE destination > ? ORDER BY 1 LIMIT 1",
            )?;
            let mut found = Vec::new();
            let mut after = Vec::new();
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

    fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>> {
        self.read(|db| {
            let mut query = db.prepare_cached(
                "SELECT id, event FROM outbox WHERE destination = ? AND id > ? ORDER BY id",
            )?;
            let rows = query.query((pack(destination)?, page.after.cast_signed()))?;
            collect(rows, page.rows, |row| {
                unpack_outbox_row(number(row, 0)?, row.get_ref(1)?.as_blob()?)
            })
        })
    }

    fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>> {
        let scope = match (&filter.plugin, &filter.tenant) {
            (None, None) => "INDEXED BY alerts_by_status WHERE ?3 IS NULL AND ?4 IS NULL",
            (Some(_), None) => "INDEXED BY alerts_by_plugin WHERE plugin = ?3 AND ?4 IS NULL",
            (_, Some(_)) => {
                "INDEXED BY alerts_by_tenant WHERE plugin = coalesce(?3, plugin) AND tenant = ?4"
            }
        };
        self.read(|db| {
            let mut query = db.prepare_cached(&format!(
                "SELECT id, rechecking, alert FROM alerts {scope} AND status = ?1 AND id > ?2
                 ORDER BY id"
            ))?;
            let AlertFilter {
                status,
                plugin,
                tenant,
            } = filter;
            let rows = query.query((
                status.to_string(),
                page.after.cast_signed(),
                plugin.as_deref(),
                tenant.as_deref(),
            ))?;
            collect(rows, page.rows, alert)
        })
    }

    fn alert(&self, id: u64) -> Result<Option<AlertRow>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT id, rechecking, alert FROM alerts WHERE id = ?")?;
            query
                .query_and_then([id.cast_signed()], alert)?
                .next()
                .transpose()
        })
    }

    fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>> {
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

    fn switches(&self) -> Result<BTreeSet<Switch>> {
        self.read(|db| {
            db.prepare_cached("SELECT switch FROM switches")?
                .query_and_then([], |row| unpack(row, 0))?
                .collect()
        })
    }

    fn audit(&self, page: Page) -> Result<Vec<(u64, AuditEntry)>> {
        self.read(|db| {
            let mut query =
                db.prepare_cached("SELECT id, deed FROM audit WHERE id < ? ORDER BY id DESC")?;
            collect(query.query([page.before()])?, page.rows, |row| {
                Ok((number(row, 0)?, unpack(row, 1)?))
            })
        })
    }

    fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>> {
        self.read(|db| {
            let mut query = db.prepare("SELECT name, record FROM plugins")?;
            query
                .query_and_then([], |row| Ok((text(row, 0)?.into(), unpack(row, 1)?)))?
                .collect()
        })
    }

    fn wasm(&self, version: Version) -> Result<Bytes> {
        self.read(|db| {
            let sql = "SELECT wasm FROM versions WHERE version = ?";
            let wasm = db.query_one(sql, [version_column(version)], |row| {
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

/// A row with no progress is a dead letter.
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

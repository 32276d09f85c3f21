//! The engine's reads of a shared store.

use std::collections::{BTreeMap, BTreeSet};

use andon_engine::Store;
use andon_model::{
    AlertFilter, AlertRow, AuditEntry, Counts, DeadFilter, DeadLetter, DeadSearch, Destination,
    DuePlace, Event, EventId, Fingerprint, Job, Name, OutboxRow, Page, PluginRecord, Record,
    Scheduled, SendResult, Seq, StateFilter, StateKey, StateKind, Switch, Version,
};
use anyhow::{Context, Result};
use bytes::Bytes;
use tokio_postgres::{Row, types::ToSql};

use super::{
    Postgres,
    connection::Params,
    query::{OWN, bytes, matching, name, number, paged, unpack},
};
use crate::{
    CANNOT_READ,
    encoding::{pack, unpack_outbox_row, version_column},
};

impl Postgres {
    fn wait_for_read<T>(&self, read: impl Future<Output = Result<T>>) -> Result<T> {
        self.block_on(read).context(CANNOT_READ)
    }

    fn read_all<T, All: FromIterator<T>>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<All> {
        self.wait_for_read(self.readers.all(sql, params, read))
    }

    fn read_first<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.wait_for_read(self.readers.first(sql, params, read))
    }
}

impl Store for Postgres {
    fn id(&self) -> u64 {
        self.id
    }

    fn claim(&self, _: Fingerprint) -> Result<bool> {
        Ok(true)
    }

    fn counts(&self) -> Result<Counts> {
        let count = |row: &Row| Ok(((name(row, 0)?, row.get::<_, &str>(1).into()), row.get(2)));
        self.read_all(
            "SELECT plugin, name, sum(n)::bigint FROM counts GROUP BY 1, 2",
            &[],
            count,
        )
        .map(Counts)
    }

    fn value(&self, plugin: &str, key: &StateKey) -> Result<Option<Bytes>> {
        let sql = "SELECT value FROM cells
            WHERE (plugin, kind, tenant, key, name) = ($1, $2, $3, $4, $5)";
        let params: Params = &[
            &plugin.as_bytes(),
            &(key.kind as i64),
            &key.tenant.as_bytes(),
            &key.key.as_bytes(),
            &key.name.as_bytes(),
        ];
        self.read_first(sql, params, |row| Ok(value(row, 0)))
    }

    fn state(
        &self,
        filter: &StateFilter,
        after: Option<&StateKey>,
        rows: usize,
    ) -> Result<Vec<(StateKey, Bytes)>> {
        let [after_tenant, after_key, after_name] = after
            .map_or(["", "", ""], |key| [&key.tenant, &key.key, &key.name])
            .map(str::as_bytes);
        let plugin = filter.plugin.as_bytes();
        let rows = rows as i64;
        let mut params: Vec<&(dyn ToSql + Sync)> =
            vec![&plugin, &after_tenant, &after_key, &after_name, &rows];
        let columns = [
            ("tenant", bytes(&filter.tenant)),
            ("key", bytes(&filter.key)),
        ];
        let scope = matching(&mut params, &columns);
        let own = "FROM cells WHERE plugin = $1 AND kind = 0";
        // The first page includes the key that it starts from, since a name may be empty.
        let past = if after.is_some() { ">" } else { ">=" };
        let found = |scope: &str| {
            format!(
                "SELECT tenant, key, name, value {own} {scope}
                 AND (tenant, key, name) {past} ($2, $3, $4) ORDER BY 1, 2, 3 LIMIT $5"
            )
        };
        let sql = match (&filter.tenant, &filter.key) {
            // Hops from tenant to tenant, where a plain condition on the key would read them whole.
            (None, Some(_)) => format!(
                "WITH RECURSIVE hop(at) AS (
                    SELECT $2::bytea UNION ALL
                    SELECT (SELECT tenant {own} AND tenant > at ORDER BY 1 LIMIT 1) FROM hop
                    WHERE at IS NOT NULL)
                 SELECT cell.* FROM hop, LATERAL ({}) AS cell LIMIT $5",
                found(&format!("{scope} AND tenant = at"))
            ),
            _ => found(&scope),
        };
        self.read_all(&paged(&sql, "value"), &params, state_entry)
    }

    fn history(&self, uid: &str) -> Result<Vec<Record>> {
        let uid = Fingerprint::new("", EventId(0), uid).uid;
        // Sorted here, or the planner would walk the whole table in order.
        let mut ids: Vec<u64> = self.read_all(
            "SELECT id FROM history WHERE uids @> ARRAY[$1::bigint]",
            &[&uid.cast_signed()],
            |row| number(row, 0),
        )?;
        ids.sort_unstable();
        let mut records = Vec::new();
        for id in ids {
            let all: Option<Vec<Record>> = self.read_first(
                "SELECT records FROM history WHERE id = $1",
                &[&id.cast_signed()],
                |row| unpack(row, 0),
            )?;
            records.extend(
                all.into_iter()
                    .flatten()
                    .filter(|record| record.fingerprint.uid == uid),
            );
        }
        Ok(records)
    }

    fn waiting(&self, plugin: &str, page: Page, with_dead_letters: bool) -> Result<Vec<Job>> {
        let mut sql = format!(
            "(SELECT seq, progress, event FROM waiting WHERE plugin = $2 AND seq > $3 AND {OWN}
             ORDER BY 1 LIMIT $4)"
        );
        if with_dead_letters {
            sql += &format!(
                " UNION ALL (SELECT id, NULL, payload FROM dead
                 WHERE plugin = $2 AND id > $3 AND key != '' AND {OWN}
                  ORDER BY 1 LIMIT $4) ORDER BY 1 LIMIT $4"
            );
        }
        let params: Params = &[
            &self.held_mask(),
            &plugin.as_bytes(),
            &page.after.cast_signed(),
            &(page.rows as i64),
        ];
        self.read_all(&paged(&sql, "event"), params, job)
    }

    fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>> {
        let sql = "SELECT seq FROM waiting WHERE plugin = $1 ORDER BY 1 LIMIT 1";
        self.read_first(sql, &[&plugin.as_bytes()], |row| number(row, 0))
    }

    fn waiting_job(&self, seq: Seq) -> Result<Option<Job>> {
        self.read_first(
            "SELECT seq, progress, event FROM waiting WHERE seq = $1",
            &[&seq.cast_signed()],
            job,
        )
    }

    fn visit_unfinished(
        &self,
        plugin: &str,
        visit: &mut dyn FnMut(Option<Seq>, &Event),
    ) -> Result<()> {
        self.block_on(self.visit_unfinished_events(plugin, visit))
    }

    fn search_dead(&self, filter: DeadFilter) -> Result<DeadSearch> {
        self.wait_for_read(self.bound_dead_search(filter))
    }

    fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
        self.wait_for_read(self.read_dead_letters(search, page))
    }

    fn dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>> {
        self.wait_for_read(self.read_dead_letter(id))
    }

    fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        let sql = format!(
            "SELECT due_ms, id, scheduled FROM scheduled
             WHERE (due_ms, id) > ($2, $3) AND due_ms <= $4 AND {OWN}
             ORDER BY 1, 2 LIMIT $5"
        );
        let params: Params = &[
            &self.held_mask(),
            &after.due_ms,
            &after.id.cast_signed(),
            &until_ms,
            &(rows as i64),
        ];
        let read = |row: &Row| {
            Ok((
                DuePlace {
                    due_ms: row.get(0),
                    id: number(row, 1)?,
                },
                unpack(row, 2)?,
            ))
        };
        self.read_all(&paged(&sql, "scheduled"), params, read)
    }

    fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT due_ms FROM scheduled WHERE due_ms > $2 AND due_ms < $3 AND {OWN}
             ORDER BY 1 LIMIT 1"
        );
        self.read_first(&sql, &[&self.held_mask(), &after_ms, &before_ms], |row| {
            Ok(row.get(0))
        })
    }

    fn destinations(&self) -> Result<Vec<Destination>> {
        let sql = "WITH RECURSIVE hop(at) AS (
                SELECT ''::bytea UNION ALL
                SELECT (SELECT destination FROM outbox WHERE destination > at ORDER BY 1 LIMIT 1)
                FROM hop WHERE at IS NOT NULL)
            SELECT at FROM hop WHERE at != ''";
        self.read_all(sql, &[], |row| unpack(row, 0))
    }

    fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>> {
        let sql = format!(
            "SELECT id, event FROM outbox WHERE destination = $2 AND id > $3 AND {OWN}
             ORDER BY id LIMIT $4"
        );
        let params: Params = &[
            &self.held_mask(),
            &pack(destination)?,
            &page.after.cast_signed(),
            &(page.rows as i64),
        ];
        self.read_all(&paged(&sql, "event"), params, |row| {
            unpack_outbox_row(number(row, 0)?, row.get(1))
        })
    }

    fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>> {
        let status = filter.status.to_string();
        let after = page.after.cast_signed();
        let rows = page.rows as i64;
        let mut params: Vec<&(dyn ToSql + Sync)> = vec![&status, &after, &rows];
        let columns = [
            ("plugin", bytes(&filter.plugin)),
            ("tenant", bytes(&filter.tenant)),
        ];
        let scope = matching(&mut params, &columns);
        let sql = format!(
            "SELECT id, rechecking, alert FROM alerts WHERE status = $1 AND id > $2 {scope}
             ORDER BY id LIMIT $3"
        );
        self.read_all(&paged(&sql, "alert"), &params, alert)
    }

    fn alert(&self, id: u64) -> Result<Option<AlertRow>> {
        self.read_first(
            "SELECT id, rechecking, alert FROM alerts WHERE id = $1",
            &[&id.cast_signed()],
            alert,
        )
    }

    fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>> {
        self.read_all(
            "SELECT plugin, result FROM sends WHERE alert = $1 ORDER BY id",
            &[&alert.cast_signed()],
            named,
        )
    }

    fn switches(&self) -> Result<BTreeSet<Switch>> {
        self.read_all("TABLE switches", &[], |row| unpack(row, 0))
    }

    fn audit(&self, page: Page) -> Result<Vec<(u64, AuditEntry)>> {
        let sql = "SELECT id, deed FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2";
        self.read_all(sql, &[&page.before(), &(page.rows as i64)], numbered)
    }

    fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>> {
        let sql = "SELECT DISTINCT ON (name) name, record FROM plugins
            ORDER BY name, host = $1 DESC, saved DESC";
        self.read_all(sql, &[&self.name], named)
    }

    fn wasm(&self, version: Version) -> Result<Bytes> {
        let sql = "SELECT wasm FROM versions WHERE version = $1";
        self.read_first(sql, &[&version_column(version)], |row| Ok(value(row, 0)))?
            .with_context(|| format!("version {version}"))
            .context(CANNOT_READ)
    }
}

fn state_entry(row: &Row) -> Result<(StateKey, Bytes)> {
    let key = StateKey {
        kind: StateKind::State,
        tenant: name(row, 0)?,
        key: name(row, 1)?,
        name: name(row, 2)?,
    };
    Ok((key, value(row, 3)))
}

fn value(row: &Row, column: usize) -> Bytes {
    row.get::<_, Vec<u8>>(column).into()
}

fn numbered<T: serde::de::DeserializeOwned>(row: &Row) -> Result<(u64, T)> {
    Ok((number(row, 0)?, unpack(row, 1)?))
}

fn named<T: serde::de::DeserializeOwned>(row: &Row) -> Result<(Name, T)> {
    Ok((name(row, 0)?, unpack(row, 1)?))
}

fn alert(row: &Row) -> Result<AlertRow> {
    Ok(AlertRow {
        id: number(row, 0)?,
        rechecking: number(row, 1)? != 0,
        alert: unpack(row, 2)?,
    })
}

/// A row with no progress is a dead letter, which holds its key.
fn job(row: &Row) -> Result<Job> {
    match row.get::<_, Option<&[u8]>>(1) {
        Some(_) => Ok(Job {
            seq: number(row, 0)?,
            progress: unpack(row, 1)?,
            event: unpack(row, 2)?,
        }),
        None => Job::holding(number(row, 0)?, unpack(row, 2)?),
    }
}

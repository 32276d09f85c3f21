//! Reads of everything but dead letters and the inbox.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result};
use bytes::Bytes;
use tokio_postgres::{Row, types::ToSql};

use super::{Postgres, bytes, matching, name, number, paged, unpack};
use crate::{
    event::{Destination, EventId, Fingerprint, Name},
    store::{
        AlertFilter, AlertRow, Cell, CellKind, Counts, Deed, DuePlace, Job, OutboxRow, Page,
        PluginRecord, Record, Scheduled, SendResult, Seq, StateFilter, Switch, Version, pack,
    },
};

const OWN: &str = "$1::bigint >> part::int & 1 = 1";

impl Postgres {
    pub async fn counts(&self) -> Result<Counts> {
        let count = |row: &Row| Ok(((name(row, 0)?, row.get::<_, &str>(1).into()), row.get(2)));
        self.read(
            "SELECT plugin, name, sum(n)::bigint FROM counts GROUP BY 1, 2",
            &[],
            count,
        )
        .await
        .map(Counts)
    }

    pub async fn cell(&self, plugin: &str, cell: &Cell) -> Result<Option<Bytes>> {
        let sql = "SELECT value FROM cells WHERE (plugin, kind, tenant, key, name) = ($1, $2, $3, $4, $5)";
        let [plugin, tenant, key, name] =
            [plugin, &cell.tenant, &cell.key, &cell.name].map(str::as_bytes);
        self.one(
            sql,
            &[&plugin, &(cell.kind as i64), &tenant, &key, &name],
            |row| Ok(value(row, 0)),
        )
        .await
    }

    pub async fn state(
        &self,
        filter: &StateFilter,
        after: Option<&Cell>,
        rows: usize,
    ) -> Result<Vec<(Cell, Bytes)>> {
        let [t, k, n] = after
            .map_or(["", "", ""], |cell| [&cell.tenant, &cell.key, &cell.name])
            .map(str::as_bytes);
        let (plugin, rows) = (filter.plugin.as_bytes(), rows as i64);
        let mut params: Vec<&(dyn ToSql + Sync)> = vec![&plugin, &t, &k, &n, &rows];
        let columns = [
            ("tenant", bytes(&filter.tenant)),
            ("key", bytes(&filter.key)),
        ];
        let scope = matching(&mut params, &columns);
        let own = "FROM cells WHERE plugin = $1 AND kind = 0";
        let found = |scope: &str| {
            format!(
                "SELECT tenant, key, name, value {own} {scope} AND (tenant, key, name) > ($2, $3, $4) ORDER BY 1, 2, 3 LIMIT $5"
            )
        };
        let sql = match (&filter.tenant, &filter.key) {
            // Hops from tenant to tenant, where a plain condition on the key would read them whole.
            (None, Some(_)) => format!(
                "WITH RECURSIVE hop(at) AS (
                    SELECT $2::bytea UNION ALL
                    SELECT (SELECT tenant {own} AND tenant > at ORDER BY 1 LIMIT 1) FROM hop WHERE at IS NOT NULL)
                 SELECT cell.* FROM hop, LATERAL ({}) AS cell LIMIT $5",
                found(&format!("{scope} AND tenant = at"))
            ),
            _ => found(&scope),
        };
        let cell = |row: &Row| {
            anyhow::Ok(Cell {
                kind: CellKind::State,
                tenant: name(row, 0)?,
                key: name(row, 1)?,
                name: name(row, 2)?,
            })
        };
        self.read(&paged(&sql, "value"), &params, |row| {
            Ok((cell(row)?, value(row, 3)))
        })
        .await
    }

    pub async fn history(&self, uid: &str) -> Result<Vec<Record>> {
        let (uid, mut records) = (Fingerprint::new("", EventId(0), uid).uid, Vec::new());
        // Sorted here, or the planner would walk the whole table in order.
        let mut ids: Vec<u64> = self
            .read(
                "SELECT id FROM history WHERE uids @> ARRAY[$1::bigint]",
                &[&uid.cast_signed()],
                |row| number(row, 0),
            )
            .await?;
        ids.sort_unstable();
        for id in ids {
            let all: Option<Vec<Record>> = self
                .one(
                    "SELECT records FROM history WHERE id = $1",
                    &[&id.cast_signed()],
                    |row| unpack(row, 0),
                )
                .await?;
            records.extend(
                all.into_iter()
                    .flatten()
                    .filter(|record| record.fingerprint.uid == uid),
            );
        }
        Ok(records)
    }

    pub async fn waiting(&self, plugin: &str, page: Page, dead_too: bool) -> Result<Vec<Job>> {
        let mut sql = format!(
            "(SELECT seq, progress, event FROM waiting WHERE plugin = $2 AND seq > $3 AND {OWN} ORDER BY 1 LIMIT $4)"
        );
        if dead_too {
            sql += &format!(
                " UNION ALL (SELECT id, NULL, payload FROM dead WHERE plugin = $2 AND id > $3 AND key != '' AND {OWN}
                  ORDER BY 1 LIMIT $4) ORDER BY 1 LIMIT $4"
            );
        }
        let params: [&(dyn ToSql + Sync); 4] = [
            &self.mask(),
            &plugin.as_bytes(),
            &page.after.cast_signed(),
            &(page.rows as i64),
        ];
        self.read(&paged(&sql, "event"), &params, job).await
    }

    pub async fn first_waiting(&self, plugin: &str) -> Result<Option<Seq>> {
        let sql = "SELECT seq FROM waiting WHERE plugin = $1 ORDER BY 1 LIMIT 1";
        self.one(sql, &[&plugin.as_bytes()], |row| number(row, 0))
            .await
    }

    pub async fn waiting_job(&self, seq: Seq) -> Result<Option<Job>> {
        self.one(
            "SELECT seq, progress, event FROM waiting WHERE seq = $1",
            &[&seq.cast_signed()],
            job,
        )
        .await
    }

    pub async fn due(
        &self,
        after: DuePlace,
        until_ms: i64,
        rows: usize,
    ) -> Result<Vec<(DuePlace, Scheduled)>> {
        let sql = format!(
            "SELECT due_ms, id, scheduled FROM scheduled WHERE (due_ms, id) > ($2, $3) AND due_ms <= $4 AND {OWN}
             ORDER BY 1, 2 LIMIT $5"
        );
        let params: [&(dyn ToSql + Sync); 5] = [
            &self.mask(),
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
        self.read(&paged(&sql, "scheduled"), &params, read).await
    }

    pub async fn next_due_ms(&self, after_ms: i64, before_ms: i64) -> Result<Option<i64>> {
        let sql = format!(
            "SELECT due_ms FROM scheduled WHERE due_ms > $2 AND due_ms < $3 AND {OWN} ORDER BY 1 LIMIT 1"
        );
        self.one(&sql, &[&self.mask(), &after_ms, &before_ms], |row| {
            Ok(row.get(0))
        })
        .await
    }

    pub async fn destinations(&self) -> Result<Vec<Destination>> {
        let sql = "WITH RECURSIVE hop(at) AS (
                SELECT ''::bytea UNION ALL
                SELECT (SELECT destination FROM outbox WHERE destination > at ORDER BY 1 LIMIT 1) FROM hop WHERE at IS NOT NULL)
            SELECT at FROM hop WHERE at != ''";
        self.read(sql, &[], |row| unpack(row, 0)).await
    }

    pub async fn outbox(&self, destination: &Destination, page: Page) -> Result<Vec<OutboxRow>> {
        let sql = format!(
            "SELECT id, event FROM outbox WHERE destination = $2 AND id > $3 AND {OWN} ORDER BY id LIMIT $4"
        );
        let params: [&(dyn ToSql + Sync); 4] = [
            &self.mask(),
            &pack(destination)?,
            &page.after.cast_signed(),
            &(page.rows as i64),
        ];
        self.read(&paged(&sql, "event"), &params, |row| {
            OutboxRow::unpack(number(row, 0)?, row.get(1))
        })
        .await
    }

    pub async fn alerts(&self, filter: &AlertFilter, page: Page) -> Result<Vec<AlertRow>> {
        let (status, after, rows) = (
            filter.status.to_string(),
            page.after.cast_signed(),
            page.rows as i64,
        );
        let mut params: Vec<&(dyn ToSql + Sync)> = vec![&status, &after, &rows];
        let columns = [
            ("plugin", bytes(&filter.plugin)),
            ("tenant", bytes(&filter.tenant)),
        ];
        let scope = matching(&mut params, &columns);
        let sql = format!(
            "SELECT id, rechecking, alert FROM alerts WHERE status = $1 AND id > $2 {scope} ORDER BY id LIMIT $3"
        );
        self.read(&paged(&sql, "alert"), &params, alert).await
    }

    pub async fn alert(&self, id: u64) -> Result<Option<AlertRow>> {
        self.one(
            "SELECT id, rechecking, alert FROM alerts WHERE id = $1",
            &[&id.cast_signed()],
            alert,
        )
        .await
    }

    pub async fn sends(&self, alert: u64) -> Result<Vec<(Name, SendResult)>> {
        self.read(
            "SELECT plugin, result FROM sends WHERE alert = $1 ORDER BY id",
            &[&alert.cast_signed()],
            named,
        )
        .await
    }

    pub async fn switches(&self) -> Result<BTreeSet<Switch>> {
        self.read("TABLE switches", &[], |row| unpack(row, 0)).await
    }

    pub async fn audit(&self, page: Page) -> Result<Vec<(u64, Deed)>> {
        let sql = "SELECT id, deed FROM audit WHERE id < $1 ORDER BY id DESC LIMIT $2";
        self.read(sql, &[&page.before(), &(page.rows as i64)], numbered)
            .await
    }

    pub async fn plugins(&self) -> Result<BTreeMap<Name, PluginRecord>> {
        let sql = "SELECT DISTINCT ON (name) name, record FROM plugins ORDER BY name, host = $1 DESC, saved DESC";
        self.read(sql, &[&self.name], named).await
    }

    pub async fn wasm(&self, version: Version) -> Result<Bytes> {
        let sql = "SELECT wasm FROM versions WHERE version = $1";
        self.one(sql, &[&version.0.cast_signed()], |row| Ok(value(row, 0)))
            .await?
            .with_context(|| format!("version {version}"))
    }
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

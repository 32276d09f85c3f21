//! Turns a commit's writes into statements. Rows that come by the thousand take one statement for
//! each kind of write, with an array for each column.

use andon_model::{
    DeadLetter, Job, Name, Partition, Progress, Record, Seq, TimerName, clock::now_ms,
};
use anyhow::Result;
use foldhash::HashMap;
use tokio_postgres::types::ToSql;

use super::{Postgres, dedup::uid_hashes};
use crate::{
    encoding::{pack, pack_details, pack_outbox_row, pack_timer, version_column},
    write_set::{
        CountDeltas, NewInboxRow, NewOutboxRow, NewScheduled, RowWrite, StateWrites, WriteSet,
    },
};

type Param<'a> = Box<dyn ToSql + Sync + 'a>;

pub(super) struct Statement<'a> {
    pub(super) sql: &'static str,
    pub(super) params: Vec<Param<'a>>,
}

macro_rules! params {
    ($($value:expr),*) => { vec![$(Box::new($value) as Param),*] };
}

/// One array for each column of some rows.
macro_rules! columns {
    ($rows:expr, |$row:pat_param| $($value:expr),+) => {
        params![$(
            $rows
                .iter()
                .map(|#[allow(unused_variables)] $row| Ok($value))
                .collect::<Result<Vec<_>>>()?
        ),+]
    };
}

/// Adds the plugin, count and number that each deleted row returns to host $2's counts.
macro_rules! counted_delete {
    ($delete:literal) => {
        concat!(
            "WITH gone(plugin, name, n) AS (",
            $delete,
            ") INSERT INTO counts SELECT $2, plugin, name, -sum(n) FROM gone GROUP BY 2, 3
               ON CONFLICT (host, plugin, name) DO UPDATE SET n = counts.n + excluded.n"
        )
    };
}

const DELETE_TIMERS: &str = counted_delete!(
    "DELETE FROM scheduled WHERE timer = ANY ($1) RETURNING ''::bytea, 'scheduled', 1"
);
const DELETE_WAITING: &str =
    counted_delete!("DELETE FROM waiting WHERE seq = ANY ($1) RETURNING plugin, 'waiting', 1");
const DELETE_DEAD: &str =
    counted_delete!("DELETE FROM dead WHERE id = ANY ($1) RETURNING plugin, 'dead:' || cause, 1");
const DELETE_SCHEDULED: &str = counted_delete!(
    "DELETE FROM scheduled WHERE id = ANY ($1) RETURNING ''::bytea, 'scheduled', 1"
);
const DELETE_OUTBOX: &str =
    counted_delete!("DELETE FROM outbox WHERE id = ANY ($1) RETURNING ''::bytea, 'outbox', 1");
const DELETE_INBOX: &str = counted_delete!(
    "DELETE FROM inbox WHERE id = ANY ($1) RETURNING ''::bytea, 'scheduled', count"
);

/// All that commit `number` writes, in the order in which it must run.
pub(super) fn for_commit<'a>(
    store: &'a Postgres,
    number: i64,
    writes: &'a WriteSet<'a>,
) -> Result<Vec<Statement<'a>>> {
    let mut builder = Builder {
        store,
        statements: Vec::new(),
    };
    builder.push(
        "UPDATE progress SET commit_number = $2 WHERE host = $1",
        params![store.host, number],
    );
    for write in &writes.row_writes {
        builder.write_row(write)?;
    }
    builder.append_history(&writes.history)?;

    builder.insert_waiting(&writes.parked)?;
    builder.update_waiting(&writes.postponed)?;

    builder.delete_timers(&writes.cleared_timers)?;
    let finished: Vec<Seq> = writes.finished.iter().map(|(_, seq)| *seq).collect();
    builder.delete_by_id(DELETE_WAITING, &finished);
    builder.delete_by_id(DELETE_DEAD, &writes.removed_dead_letters);
    builder.delete_by_id(DELETE_SCHEDULED, &writes.unscheduled);
    builder.delete_by_id(DELETE_OUTBOX, &writes.relayed);
    builder.delete_by_id(DELETE_INBOX, &writes.taken_from_inbox);

    builder.insert_dead_letters(&writes.added_dead_letters)?;
    builder.write_state(&writes.state)?;
    builder.insert_scheduled(&writes.scheduled)?;
    builder.insert_outbox(&writes.outbox)?;
    builder.insert_inbox(&writes.inbox)?;
    builder.add_counts(&writes.counts)?;
    Ok(builder.statements)
}

struct Builder<'a> {
    store: &'a Postgres,
    statements: Vec<Statement<'a>>,
}

impl<'a> Builder<'a> {
    fn push(&mut self, sql: &'static str, params: Vec<Param<'a>>) {
        self.statements.push(Statement { sql, params });
    }

    /// Leaves the statement out if it has no rows to write.
    fn push_batch(&mut self, rows: usize, sql: &'static str, params: Vec<Param<'a>>) {
        if rows > 0 {
            self.push(sql, params);
        }
    }

    fn write_row(&mut self, write: &'a RowWrite<'a>) -> Result<()> {
        match write {
            // An update first, since an insert that fails would still use up an id.
            RowWrite::SaveAlert(alert) => self.push(
                "WITH known AS (
                    UPDATE alerts SET status = $4, updated_ms = $5, alert = $6 WHERE uid = $1
                    RETURNING id)
                 INSERT INTO alerts (uid, plugin, tenant, status, updated_ms, alert)
                 SELECT $1, $2, $3, $4, $5, $6 WHERE NOT EXISTS (TABLE known)",
                params![
                    alert.uid.as_bytes(),
                    alert.plugin.as_bytes(),
                    alert.key.tenant.as_bytes(),
                    alert.status.to_string(),
                    alert.updated_ms,
                    pack(alert)?
                ],
            ),
            RowWrite::SetRechecking { alert_uid, pending } => self.push(
                "UPDATE alerts SET rechecking = $2 WHERE uid = $1",
                params![alert_uid.as_bytes(), i64::from(*pending)],
            ),
            RowWrite::AddSend {
                alert_uid,
                timer,
                result,
            } => self.push(
                "INSERT INTO sends (alert, plugin, timer, result)
                 SELECT id, $1, $2, $3 FROM alerts WHERE uid = $4 FOR KEY SHARE",
                params![
                    timer.plugin.as_bytes(),
                    pack_timer(timer)?,
                    pack(result)?,
                    alert_uid.as_bytes()
                ],
            ),
            RowWrite::UpdateSends { timer, result } => self.push(
                "UPDATE sends SET result = $1 WHERE timer = $2",
                params![pack(result)?, pack_timer(timer)?],
            ),
            RowWrite::SwitchOff(switch) => self.push(
                "INSERT INTO switches VALUES ($1) ON CONFLICT DO NOTHING",
                params![pack(switch)?],
            ),
            RowWrite::SwitchOn(switch) => self.push(
                "DELETE FROM switches WHERE switch = $1",
                params![pack(switch)?],
            ),
            RowWrite::Audit(entry) => self.push(
                "INSERT INTO audit (uid, deed) VALUES ($1, $2)
                 ON CONFLICT (uid) DO UPDATE SET deed = $2",
                params![entry.uid.as_bytes(), pack(entry)?],
            ),
            RowWrite::SavePlugin { name, record, wasm } => {
                if let Some((version, wasm)) = wasm {
                    self.push(
                        "INSERT INTO versions VALUES ($1, $2)
                         ON CONFLICT (version) DO UPDATE SET saved = now()",
                        params![version_column(*version), &**wasm],
                    );
                }
                self.push(
                    "INSERT INTO plugins VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (name, host) DO UPDATE
                     SET serving = $2, previous = $3, record = $4, saved = excluded.saved",
                    params![
                        name.as_bytes(),
                        version_column(record.serving),
                        record.previous.map(version_column),
                        pack(record)?,
                        &self.store.name
                    ],
                );
            }
            RowWrite::Answer { host, answer } => {
                self.push("INSERT INTO answers VALUES ($1, $2)", params![host, answer])
            }
        }
        Ok(())
    }

    /// All of a commit's records go into one row.
    fn append_history(&mut self, records: &[&Record]) -> Result<()> {
        if !records.is_empty() {
            let uids = uid_hashes(records.iter().copied());
            self.push(
                "INSERT INTO history (at_ms, records, uids) VALUES ($1, $2, $3)",
                params![now_ms(), pack(&records)?, uids],
            );
        }
        Ok(())
    }

    fn insert_waiting(&mut self, jobs: &[(&'a Name, &'a Job)]) -> Result<()> {
        let sql = "INSERT INTO waiting
             SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bytea[],
             $5::bigint[])";
        let params = columns!(
            jobs,
            |&(plugin, job)| job.seq.cast_signed(),
            plugin.as_bytes(),
            pack(&job.progress)?,
            pack(&job.event)?,
            i64::from(Partition::of(&job.event))
        );
        self.push_batch(jobs.len(), sql, params);
        Ok(())
    }

    fn update_waiting(&mut self, jobs: &HashMap<Seq, &Progress>) -> Result<()> {
        let sql = "UPDATE waiting SET progress = new.progress
            FROM unnest($1::bigint[], $2::bytea[]) AS new(seq, progress)
             WHERE waiting.seq = new.seq";
        let params = columns!(jobs, |(seq, progress)| seq.cast_signed(), pack(progress)?);
        self.push_batch(jobs.len(), sql, params);
        Ok(())
    }

    fn delete_timers(&mut self, timers: &[&TimerName]) -> Result<()> {
        let names = timers.iter().map(|timer| pack_timer(timer));
        let names: Vec<_> = names.collect::<Result<_>>()?;
        self.push_batch(timers.len(), DELETE_TIMERS, params![names, self.store.host]);
        Ok(())
    }

    fn delete_by_id(&mut self, sql: &'static str, ids: &[u64]) {
        let ids: Vec<i64> = ids.iter().map(|id| id.cast_signed()).collect();
        self.push_batch(ids.len(), sql, params![ids, self.store.host]);
    }

    fn insert_dead_letters(&mut self, letters: &[&'a DeadLetter]) -> Result<()> {
        let sql = "INSERT INTO dead SELECT *
            FROM unnest($1::bigint[], $2::bytea[], $3::text[], $4::bytea[], $5::bytea[],
             $6::bytea[], $7::bigint[], $8::bytea[], $9::bytea[], $10::bigint[])";
        let rows: Vec<_> = letters
            .iter()
            .map(|&letter| (letter, letter.names()))
            .collect();
        let params = columns!(
            rows,
            |&(letter, names)| letter.id.cast_signed(),
            names.plugin.as_bytes(),
            letter.failure.cause.to_string(),
            names.tenant.as_bytes(),
            names.key.as_bytes(),
            names.uid.as_bytes(),
            letter.at_ms,
            pack_details(letter)?,
            pack(&letter.payload)?,
            i64::from(Partition::within(names.tenant, names.key))
        );
        self.push_batch(rows.len(), sql, params);
        Ok(())
    }

    fn write_state(&mut self, state: &'a StateWrites<'a>) -> Result<()> {
        let (set, deleted): (Vec<_>, Vec<_>) = state.iter().partition(|(_, value)| value.is_some());

        let sql = "INSERT INTO cells
             SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bytea[], $5::bytea[],
             $6::bytea[])
             ON CONFLICT (plugin, kind, tenant, key, name) DO UPDATE SET value = excluded.value";
        let params = columns!(
            set,
            |&((plugin, key), value)| plugin.as_bytes(),
            key.kind as i64,
            key.tenant.as_bytes(),
            key.key.as_bytes(),
            key.name.as_bytes(),
            value.as_deref()
        );
        self.push_batch(set.len(), sql, params);

        let sql = "DELETE FROM cells WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM cells
                WHERE (plugin, kind, tenant, key, name) = (a, b, c, d, e))
                FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bytea[], $5::bytea[])
                AS gone(a, b, c, d, e)))";
        let params = columns!(
            deleted,
            |&((plugin, key), _)| plugin.as_bytes(),
            key.kind as i64,
            key.tenant.as_bytes(),
            key.key.as_bytes(),
            key.name.as_bytes()
        );
        self.push_batch(deleted.len(), sql, params);
        Ok(())
    }

    fn insert_scheduled(&mut self, rows: &[NewScheduled]) -> Result<()> {
        let sql = "INSERT INTO scheduled (due_ms, timer, scheduled, part)
             SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bigint[])";
        let params = columns!(
            rows,
            |row| row.due_ms,
            row.timer.map(pack_timer).transpose()?,
            pack(row.scheduled)?,
            i64::from(Partition::of(&row.scheduled.event))
        );
        self.push_batch(rows.len(), sql, params);
        Ok(())
    }

    fn insert_outbox(&mut self, rows: &[NewOutboxRow]) -> Result<()> {
        let sql = "INSERT INTO outbox (destination, event, part)
             SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bigint[])";
        let params = columns!(
            rows,
            |row| pack(&row.destination.line())?,
            pack_outbox_row(row.event, row.destination)?,
            i64::from(row.partition)
        );
        self.push_batch(rows.len(), sql, params);
        Ok(())
    }

    fn insert_inbox(&mut self, rows: &[NewInboxRow]) -> Result<()> {
        let sql = "INSERT INTO inbox (part, count, events)
             SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])";
        let params = columns!(
            rows,
            |row| i64::from(row.partition),
            row.events.len() as i64,
            pack(&(row.wait, &row.events))?
        );
        self.push_batch(rows.len(), sql, params);
        Ok(())
    }

    /// Each host adds to rows of its own, so that no two wait for each other.
    fn add_counts(&mut self, counts: &CountDeltas<'a>) -> Result<()> {
        let sql = "INSERT INTO counts SELECT *
            FROM unnest($1::bigint[], $2::bytea[], $3::text[], $4::bigint[])
             ON CONFLICT (host, plugin, name) DO UPDATE SET n = counts.n + excluded.n";
        let params = columns!(
            counts,
            |(&(plugin, count), &delta)| self.store.host,
            plugin.as_bytes(),
            count.name().to_string(),
            delta
        );
        self.push_batch(counts.len(), sql, params);
        Ok(())
    }
}

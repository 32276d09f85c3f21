//! Turns a commit's changes into statements. Those that come by the thousand are one statement for each kind.

use std::collections::BTreeMap;

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use tokio_postgres::types::ToSql;

use super::{Postgres, uid_hashes};
use crate::{
    event::{Name, now_ms},
    store::{
        Alert, Cell, Change, Count, DeadLetter, Inbound, Intake, Job, OutboxRow, Partition, Record,
        SendResult, Seq, Version, pack,
    },
};

/// So that a page of the inbox can end near its size.
const INBOX_ROW_BYTES: usize = 256 << 10;

type Param<'a> = Box<dyn ToSql + Sync + 'a>;
type Statement<'a> = (&'static str, Vec<Param<'a>>);

macro_rules! params {
    ($($value:expr),*) => { vec![$(Box::new($value) as Param),*] };
}

/// One array for each column of some rows.
macro_rules! columns {
    ($rows:expr, |$row:pat_param| $($value:expr),+) => {
        params![$($rows.iter().map(|#[allow(unused_variables)] $row| Ok($value)).collect::<Result<Vec<_>>>()?),+]
    };
}

/// Adds the plugin, count and number that each deleted row returns to host $2's counts.
macro_rules! counted {
    ($delete:literal) => {
        concat!(
            "WITH gone(plugin, name, n) AS (",
            $delete,
            ") INSERT INTO counts SELECT $2, plugin, name, -sum(n) FROM gone GROUP BY 2, 3
               ON CONFLICT (host, plugin, name) DO UPDATE SET n = counts.n + excluded.n"
        )
    };
}

pub(super) struct Statements<'a> {
    store: &'a Postgres,
    /// In the order of their changes.
    single: Vec<Statement<'a>>,
    counts: HashMap<(&'a str, Count), i64>,
    inbox: Vec<(Partition, i64, Vec<u8>)>,
    parked: Vec<(&'a Name, &'a Job)>,
    buried: Vec<&'a DeadLetter>,
    relays: Vec<(Vec<u8>, Vec<u8>, Partition)>,
    /// Of several changes to one of these, the last counts.
    postponed: HashMap<Seq, &'a Job>,
    cells: HashMap<(&'a Name, &'a Cell), &'a Option<Bytes>>,
    /// Each timer that is touched, and its place in `scheduled`, where one that was replaced is `None`.
    timers: HashMap<Vec<u8>, Option<usize>>,
    scheduled: Vec<Option<ScheduledRow>>,
    /// The ids that go from each table.
    finished: Vec<i64>,
    unburied: Vec<i64>,
    unscheduled: Vec<i64>,
    relayed: Vec<i64>,
    taken: Vec<i64>,
}

struct ScheduledRow {
    due_ms: i64,
    timer: Option<Vec<u8>>,
    scheduled: Vec<u8>,
    partition: Partition,
}

impl<'a> Statements<'a> {
    pub(super) fn new(store: &'a Postgres) -> Self {
        let (single, counts, inbox, parked, buried, relays, postponed, cells, timers, scheduled) =
            Default::default();
        let (finished, unburied, unscheduled, relayed, taken) = Default::default();
        Self {
            store,
            single,
            counts,
            inbox,
            parked,
            buried,
            relays,
            postponed,
            cells,
            timers,
            scheduled,
            finished,
            unburied,
            unscheduled,
            relayed,
            taken,
        }
    }

    pub(super) fn push(&mut self, sql: &'static str, params: Vec<Param<'a>>) {
        self.single.push((sql, params));
    }

    fn add(&mut self, plugin: &'a str, count: Count, n: i64) {
        *self.counts.entry((plugin, count)).or_default() += n;
    }

    /// `events` are those of the intake that are not duplicates.
    pub(super) fn append(&mut self, intake: &Intake, events: Vec<&Inbound>) -> Result<()> {
        self.add("", Count::Scheduled, events.len() as i64);
        self.add(
            "",
            Count::Duplicates,
            (intake.events.len() - events.len()) as i64,
        );
        let mut partitions: BTreeMap<_, Vec<_>> = BTreeMap::new();
        events.into_iter().for_each(|inbound| {
            partitions
                .entry(Partition::of(&inbound.event))
                .or_default()
                .push(inbound)
        });
        for (partition, events) in partitions {
            let mut bytes = 0;
            let is_last = |inbound: &&Inbound| {
                bytes = bytes % INBOX_ROW_BYTES + inbound.event.weight_bytes();
                bytes >= INBOX_ROW_BYTES
            };
            for row in events.split_inclusive(is_last) {
                self.inbox
                    .push((partition, row.len() as i64, pack(&(&intake.ask, row))?));
            }
        }
        Ok(())
    }

    pub(super) fn with(
        mut self,
        changes: &'a [Change],
        history: &[&Record],
    ) -> Result<Vec<Statement<'a>>> {
        changes.iter().try_for_each(|change| self.change(change))?;
        if !history.is_empty() {
            let row = params![
                now_ms(),
                pack(&history)?,
                uid_hashes(history.iter().copied())
            ];
            self.push(
                "INSERT INTO history (at_ms, records, uids) VALUES ($1, $2, $3)",
                row,
            );
        }
        self.finish()
    }

    fn change(&mut self, change: &'a Change) -> Result<()> {
        match change {
            Change::Park { plugin, jobs } => {
                self.parked.extend(jobs.iter().map(|job| (plugin, job)));
                self.add(plugin, Count::Waiting, jobs.len() as i64);
            }
            Change::Postpone { job } => _ = self.postponed.insert(job.seq, job),
            Change::Finish { seq, .. } => self.finished.push(seq.cast_signed()),
            Change::Bury(letter) => {
                self.buried.push(letter);
                self.add(letter.names()[0], Count::Dead(letter.failure.cause), 1);
            }
            Change::Unbury { id } => self.unburied.push(id.cast_signed()),
            Change::SetCell { plugin, cell, value } => _ = self.cells.insert((plugin, cell), value),
            Change::Schedule { due_ms, scheduled, timer } => {
                let (timer, partition) = (timer.as_ref().map(pack).transpose()?, Partition::of(&scheduled.event));
                if let Some(timer) = timer.clone() {
                    self.replace_timer(timer, Some(self.scheduled.len()));
                }
                self.scheduled.push(Some(ScheduledRow {
                    due_ms: *due_ms,
                    timer,
                    scheduled: pack(scheduled)?,
                    partition,
                }));
            }
            Change::CancelTimer { plugin, cell } => self.replace_timer(pack(&(plugin, cell))?, None),
            Change::Unschedule { id } => self.unscheduled.push(id.cast_signed()),
            Change::Relay { destination, event, partition } => {
                self.relays.push((pack(&destination.line())?, OutboxRow::pack(event, destination)?, *partition))
            }
            Change::Relayed { id } => self.relayed.push(id.cast_signed()),
            Change::Take { id } => self.taken.push(id.cast_signed()),
            Change::Add { plugin, count, n } => self.add(plugin, *count, *n),

            Change::Answer { host, answer } => self.push("INSERT INTO answers VALUES ($1, $2)", params![host, answer]),
            Change::SaveAlert(alert) => {
                let Alert { uid, plugin, cell, status, updated_ms, .. } = &**alert;
                // An update first, since an insert that fails would still use up an id.
                self.push(
                    "WITH known AS (UPDATE alerts SET status = $4, updated_ms = $5, alert = $6 WHERE uid = $1 RETURNING id)
                     INSERT INTO alerts (uid, plugin, tenant, status, updated_ms, alert)
                     SELECT $1, $2, $3, $4, $5, $6 WHERE NOT EXISTS (TABLE known)",
                    params![uid.as_bytes(), plugin.as_bytes(), cell.tenant.as_bytes(), status.to_string(), updated_ms, pack(alert)?],
                );
            }
            Change::Rechecking { alert_uid, pending } => {
                self.push(
                    "UPDATE alerts SET rechecking = $2 WHERE uid = $1",
                    params![alert_uid.as_bytes(), i64::from(*pending)],
                );
            }
            Change::Carry { plugin, carried, at_ms } => {
                let (timer, result) =
                    (pack(&(plugin, &carried.timer))?, SendResult { at_ms: *at_ms, ..SendResult::default() });
                self.push(
                    "INSERT INTO sends (alert, plugin, timer, result) SELECT id, $1, $2, $3 FROM alerts WHERE uid = $4 FOR KEY SHARE",
                    params![plugin.as_bytes(), timer, pack(&result)?, carried.alert_uid.as_bytes()],
                );
            }
            Change::Sent { plugin, timer, result } => {
                self.push(
                    "UPDATE sends SET result = $1 WHERE timer = $2",
                    params![pack(result)?, pack(&(plugin, timer))?],
                );
            }
            Change::Switch { switch, off: true } => {
                self.push("INSERT INTO switches VALUES ($1) ON CONFLICT DO NOTHING", params![pack(switch)?]);
            }
            Change::Switch { switch, off: false } => {
                self.push("DELETE FROM switches WHERE switch = $1", params![pack(switch)?])
            }
            Change::Audit(deed) => self.push(
                "INSERT INTO audit (uid, deed) VALUES ($1, $2) ON CONFLICT (uid) DO UPDATE SET deed = $2",
                params![deed.uid.as_bytes(), pack(deed)?],
            ),
            Change::SavePlugin { name, record, wasm } => {
                let column = |version: Version| version.0.cast_signed();
                if let Some((version, wasm)) = wasm {
                    let sql = "INSERT INTO versions VALUES ($1, $2) ON CONFLICT (version) DO UPDATE SET saved = now()";
                    self.push(sql, params![column(*version), &**wasm]);
                }
                self.push(
                    "INSERT INTO plugins VALUES ($1, $2, $3, $4, $5)
                     ON CONFLICT (name, host) DO UPDATE SET serving = $2, previous = $3, record = $4, saved = excluded.saved",
                    params![name.as_bytes(), column(record.serving), record.previous.map(column), pack(record)?, &self.store.name],
                );
            }
        }
        Ok(())
    }

    fn replace_timer(&mut self, timer: Vec<u8>, place: Option<usize>) {
        if let Some(Some(earlier)) = self.timers.insert(timer, place) {
            self.scheduled[earlier] = None;
        }
    }

    /// Within one commit a job may be parked, postponed and finished, but never in another order.
    fn finish(mut self) -> Result<Vec<Statement<'a>>> {
        let scheduled: Vec<_> = std::mem::take(&mut self.scheduled)
            .into_iter()
            .flatten()
            .collect();
        self.add("", Count::Scheduled, scheduled.len() as i64);
        self.add("", Count::Outbox, self.relays.len() as i64);
        let (set, deleted): (Vec<_>, Vec<_>) = self
            .cells
            .into_iter()
            .partition(|(_, value)| value.is_some());
        let (postponed, timers) = (
            Vec::from_iter(self.postponed.into_values()),
            Vec::from_iter(self.timers.into_keys()),
        );
        let counts: Vec<_> = self.counts.into_iter().filter(|(_, n)| *n != 0).collect();
        let (host, mut statements) = (self.store.host, self.single);
        let mut add =
            |rows: usize, sql, params| statements.extend((rows > 0).then_some((sql, params)));

        add(
            self.parked.len(),
            "INSERT INTO waiting SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bytea[], $5::bigint[])",
            columns!(
                self.parked,
                |&(plugin, job)| job.seq.cast_signed(),
                plugin.as_bytes(),
                pack(&job.progress)?,
                pack(&job.event)?,
                i64::from(Partition::of(&job.event))
            ),
        );
        add(
            postponed.len(),
            "UPDATE waiting SET progress = new.progress FROM unnest($1::bigint[], $2::bytea[]) AS new(seq, progress)
             WHERE waiting.seq = new.seq",
            columns!(postponed, |job| job.seq.cast_signed(), pack(&job.progress)?),
        );
        let timer_sql = counted!(
            "DELETE FROM scheduled WHERE timer = ANY ($1) RETURNING ''::bytea, 'scheduled', 1"
        );
        add(timers.len(), timer_sql, params![timers, host]);
        for (ids, sql) in [
            (
                self.finished,
                counted!("DELETE FROM waiting WHERE seq = ANY ($1) RETURNING plugin, 'waiting', 1"),
            ),
            (
                self.unburied,
                counted!(
                    "DELETE FROM dead WHERE id = ANY ($1) RETURNING plugin, 'dead:' || cause, 1"
                ),
            ),
            (
                self.unscheduled,
                counted!(
                    "DELETE FROM scheduled WHERE id = ANY ($1) RETURNING ''::bytea, 'scheduled', 1"
                ),
            ),
            (
                self.relayed,
                counted!("DELETE FROM outbox WHERE id = ANY ($1) RETURNING ''::bytea, 'outbox', 1"),
            ),
            (
                self.taken,
                counted!(
                    "DELETE FROM inbox WHERE id = ANY ($1) RETURNING ''::bytea, 'scheduled', count"
                ),
            ),
        ] {
            add(ids.len(), sql, params![ids, host]);
        }

        let buried: Vec<_> = self
            .buried
            .iter()
            .map(|letter| (*letter, letter.names()))
            .collect();
        add(
            buried.len(),
            "INSERT INTO dead SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::text[], $4::bytea[], $5::bytea[],
             $6::bytea[], $7::bigint[], $8::bytea[], $9::bytea[], $10::bigint[])",
            columns!(
                buried,
                |&(letter, [plugin, tenant, key, uid])| letter.id.cast_signed(),
                plugin.as_bytes(),
                letter.failure.cause.to_string(),
                tenant.as_bytes(),
                key.as_bytes(),
                uid.as_bytes(),
                letter.at_ms,
                letter.details()?,
                pack(&letter.payload)?,
                i64::from(Partition::within(tenant, key))
            ),
        );
        add(
            set.len(),
            "INSERT INTO cells SELECT * FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bytea[], $5::bytea[], $6::bytea[])
             ON CONFLICT (plugin, kind, tenant, key, name) DO UPDATE SET value = excluded.value",
            columns!(set, |&((plugin, cell), value)|
                plugin.as_bytes(), cell.kind as i64, cell.tenant.as_bytes(), cell.key.as_bytes(), cell.name.as_bytes(), value.as_deref()),
        );
        add(
            deleted.len(),
            "DELETE FROM cells WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM cells WHERE (plugin, kind, tenant, key, name) = (a, b, c, d, e))
                FROM unnest($1::bytea[], $2::bigint[], $3::bytea[], $4::bytea[], $5::bytea[]) AS gone(a, b, c, d, e)))",
            columns!(
                deleted,
                |&((plugin, cell), _)| plugin.as_bytes(),
                cell.kind as i64,
                cell.tenant.as_bytes(),
                cell.key.as_bytes(),
                cell.name.as_bytes()
            ),
        );
        add(
            scheduled.len(),
            "INSERT INTO scheduled (due_ms, timer, scheduled, part) SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::bytea[], $4::bigint[])",
            columns!(
                scheduled,
                |row| row.due_ms,
                row.timer.clone(),
                row.scheduled.clone(),
                i64::from(row.partition)
            ),
        );
        add(
            self.relays.len(),
            "INSERT INTO outbox (destination, event, part) SELECT * FROM unnest($1::bytea[], $2::bytea[], $3::bigint[])",
            columns!(
                self.relays,
                |(destination, event, partition)| destination.clone(),
                event.clone(),
                i64::from(*partition)
            ),
        );
        add(
            self.inbox.len(),
            "INSERT INTO inbox (part, count, events) SELECT * FROM unnest($1::bigint[], $2::bigint[], $3::bytea[])",
            columns!(
                self.inbox,
                |(partition, count, events)| i64::from(*partition),
                *count,
                events.clone()
            ),
        );
        add(
            counts.len(),
            "INSERT INTO counts SELECT * FROM unnest($1::bigint[], $2::bytea[], $3::text[], $4::bigint[])
             ON CONFLICT (host, plugin, name) DO UPDATE SET n = counts.n + excluded.n",
            columns!(counts, |&((plugin, count), n)| host, plugin.as_bytes(), count.name().to_string(), n),
        );
        Ok(statements)
    }
}

//! Applies a commit in one transaction.

use std::sync::Arc;

use anyhow::Result;
use bytes::Bytes;
use foldhash::HashMap;
use rusqlite::{Connection, OptionalExtension, Params};

use super::{SqliteWriter, cells::Writes, pack, uids};
use crate::{
    event::{Name, now_ms},
    store::{
        Alert, Cell, Change, Commit, Count, DeadLetter, Job, OutboxRow, PluginRecord, SendResult,
        Version,
    },
};

impl SqliteWriter {
    pub(super) fn apply(&mut self, commit: &Commit) -> Result<()> {
        let entries = uids::entries(commit);
        let mut cells = Writes::default();
        for change in &commit.changes {
            if let Change::SetCell {
                plugin,
                cell,
                value,
            } = change
            {
                cells.insert((plugin, cell), value);
            }
        }
        let number = commit.number.cast_signed();
        let transaction = self.db.transaction()?;
        let mut apply = Apply {
            db: &transaction,
            counts: HashMap::default(),
        };

        let sql = "UPDATE progress SET commit_number = ?1, last_seq = ?2, clock_ms = ?3 WHERE commit_number < ?1";
        if apply.run(sql, (number, commit.last_seq.cast_signed(), self.clock_ms))? == 1 {
            if !commit.history.is_empty() {
                apply.run(
                    "INSERT INTO history VALUES (?, ?, ?)",
                    (number, now_ms(), pack(&commit.history)?),
                )?;
                apply.run(
                    "INSERT INTO uid_log VALUES (?, ?)",
                    (number, entries.as_flattened()),
                )?;
            }
            if !cells.is_empty() {
                apply.run(
                    "INSERT INTO cell_log VALUES (?, ?)",
                    (number, pack(&cells)?),
                )?;
            }
            apply.park(&commit.changes)?;
            commit
                .changes
                .iter()
                .try_for_each(|change| apply.change(change))?;
            apply.finish()?;
        }
        let _mirroring = self.store.cells.mirroring.lock();
        transaction.commit()?;

        (self.commit_number, self.last_seq) = (commit.number, commit.last_seq);
        self.store.uids.committed(entries, self.clock_ms);
        self.store.cells.committed(&cells);
        self.checkpointer.prompt();
        Ok(())
    }
}

struct Apply<'a> {
    db: &'a Connection,
    counts: HashMap<(Name, Count), i64>,
}

impl Apply<'_> {
    /// Returns how many rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.db.prepare_cached(sql)?.execute(params)? as i64)
    }

    fn add(&mut self, plugin: &str, count: Count, n: i64) {
        *self.counts.entry((plugin.into(), count)).or_default() += n;
    }

    fn change(&mut self, change: &Change) -> Result<()> {
        match change {
            Change::Park { plugin, jobs } => self.add(plugin, Count::Waiting, jobs.len() as i64),
            Change::Postpone { job } => {
                self.run(
                    "UPDATE waiting SET progress = ? WHERE seq = ?",
                    (pack(&job.progress)?, job.seq.cast_signed()),
                )?;
            }
            Change::Finish { plugin, seq } => {
                let removed = self.run("DELETE FROM waiting WHERE seq = ?", [seq.cast_signed()])?;
                self.add(plugin, Count::Waiting, -removed);
            }
            Change::Bury(letter) => self.bury(letter)?,
            Change::Unbury { id } => {
                let mut delete = self
                    .db
                    .prepare_cached("DELETE FROM dead WHERE id = ? RETURNING plugin, cause")?;
                let gone = delete
                    .query_one([id.cast_signed()], |row| <(String, String)>::try_from(row))
                    .optional()?;
                if let Some((plugin, cause)) = gone {
                    self.add(&plugin, Count::Dead(cause.parse()?), -1);
                }
            }
            // They went into the log, all together.
            Change::SetCell { .. } => {}
            Change::Schedule {
                due_ms,
                scheduled,
                timer,
            } => {
                if let Some((plugin, cell)) = timer.as_deref() {
                    self.cancel_timer(plugin, cell)?;
                }
                let row = (
                    due_ms,
                    timer.as_ref().map(pack).transpose()?,
                    pack(scheduled)?,
                );
                let added = self.run(
                    "INSERT INTO scheduled (due_ms, timer, scheduled) VALUES (?, ?, ?)",
                    row,
                )?;
                self.add("", Count::Scheduled, added);
            }
            Change::CancelTimer { plugin, cell } => self.cancel_timer(plugin, cell)?,
            Change::Unschedule { id } => {
                let removed = self.run("DELETE FROM scheduled WHERE id = ?", [id.cast_signed()])?;
                self.add("", Count::Scheduled, -removed);
            }
            Change::Relay {
                destination, event, ..
            } => {
                let added = self.run(
                    "INSERT INTO outbox (destination, event) VALUES (?, ?)",
                    (
                        pack(&destination.line())?,
                        OutboxRow::pack(event, destination)?,
                    ),
                )?;
                self.add("", Count::Outbox, added);
            }
            Change::Relayed { id } => {
                let removed = self.run("DELETE FROM outbox WHERE id = ?", [id.cast_signed()])?;
                self.add("", Count::Outbox, -removed);
            }
            Change::SaveAlert(alert) => self.save_alert(alert)?,
            Change::Rechecking { alert_uid, pending } => {
                self.run(
                    "UPDATE alerts SET rechecking = ? WHERE uid = ?",
                    (pending, &**alert_uid),
                )?;
            }
            Change::Carry {
                plugin,
                carried,
                at_ms,
            } => {
                let (timer, result) = (
                    pack(&(plugin, &carried.timer))?,
                    SendResult {
                        at_ms: *at_ms,
                        ..SendResult::default()
                    },
                );
                self.run(
                    "INSERT INTO sends (alert, plugin, timer, result) SELECT id, ?, ?, ? FROM alerts WHERE uid = ?",
                    (&**plugin, timer, pack(&result)?, &*carried.alert_uid),
                )?;
            }
            Change::Sent {
                plugin,
                timer,
                result,
            } => {
                self.run(
                    "UPDATE sends SET result = ? WHERE timer = ?",
                    (pack(result)?, pack(&(plugin, timer))?),
                )?;
            }
            Change::Switch { switch, off: true } => {
                _ = self.run("INSERT OR IGNORE INTO switches VALUES (?)", [pack(switch)?])?
            }
            Change::Switch { switch, off: false } => {
                _ = self.run("DELETE FROM switches WHERE switch = ?", [pack(switch)?])?
            }
            Change::Audit(deed) => {
                let sql = "INSERT INTO audit (uid, deed) VALUES (?1, ?2) ON CONFLICT DO UPDATE SET deed = ?2";
                self.run(sql, (&*deed.uid, pack(deed)?))?;
            }
            Change::SavePlugin { name, record, wasm } => {
                self.save_plugin(name, record, wasm.as_ref())?
            }
            // Only a shared store has an inbox.
            Change::Take { .. } | Change::Answer { .. } => {}
            Change::Add { plugin, count, n } => self.add(plugin, *count, *n),
        }
        Ok(())
    }

    /// All plugins' jobs in one order, so that rows are only appended. Within one commit a job may be parked,
    /// postponed and finished, but never in another order.
    fn park(&self, changes: &[Change]) -> Result<()> {
        let mut parked: Vec<(&Name, &Job)> = Vec::new();
        for change in changes {
            if let Change::Park { plugin, jobs } = change {
                parked.extend(jobs.iter().map(|job| (plugin, job)));
            }
        }
        parked.sort_by_key(|(_, job)| job.seq);
        let mut insert = self
            .db
            .prepare_cached("INSERT INTO waiting VALUES (?, ?, ?, ?)")?;
        for of_one_event in
            parked.chunk_by(|(_, one), (_, next)| Arc::ptr_eq(&one.event, &next.event))
        {
            let event = pack(&of_one_event[0].1.event)?;
            for (plugin, job) in of_one_event {
                insert.execute((
                    job.seq.cast_signed(),
                    plugin.as_str(),
                    pack(&job.progress)?,
                    &event,
                ))?;
            }
        }
        Ok(())
    }

    fn bury(&mut self, letter: &DeadLetter) -> Result<()> {
        let [plugin, tenant, key, uid] = letter.names();
        let (id, cause) = (letter.id.cast_signed(), letter.failure.cause.to_string());
        let row = (
            id,
            plugin,
            cause,
            tenant,
            key,
            uid,
            letter.at_ms,
            letter.details()?,
            pack(&letter.payload)?,
        );
        let added = self.run("INSERT INTO dead VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        self.add(plugin, Count::Dead(letter.failure.cause), added);
        Ok(())
    }

    fn cancel_timer(&mut self, plugin: &Name, cell: &Cell) -> Result<()> {
        let removed = self.run(
            "DELETE FROM scheduled WHERE timer = ?",
            [pack(&(plugin, cell))?],
        )?;
        self.add("", Count::Scheduled, -removed);
        Ok(())
    }

    fn save_alert(&self, alert: &Alert) -> Result<()> {
        let Alert {
            uid,
            plugin,
            cell,
            status,
            updated_ms,
            ..
        } = alert;
        self.run(
            "INSERT INTO alerts (uid, plugin, tenant, status, updated_ms, alert) VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT DO UPDATE SET status = ?4, updated_ms = ?5, alert = ?6",
            (&**uid, &**plugin, &*cell.tenant, status.to_string(), updated_ms, pack(alert)?),
        )?;
        Ok(())
    }

    fn save_plugin(
        &self,
        name: &str,
        record: &PluginRecord,
        wasm: Option<&(Version, Bytes)>,
    ) -> Result<()> {
        let column = |version: Version| version.0.cast_signed();
        if let Some((version, wasm)) = wasm {
            self.run(
                "INSERT OR IGNORE INTO versions VALUES (?, ?)",
                (column(*version), &**wasm),
            )?;
        }
        let row = (
            name,
            column(record.serving),
            record.previous.map(column),
            pack(record)?,
        );
        self.run("INSERT OR REPLACE INTO plugins VALUES (?, ?, ?, ?)", row)?;
        self.run(
            "DELETE FROM versions WHERE version NOT IN
             (SELECT serving FROM plugins UNION SELECT previous FROM plugins WHERE previous IS NOT NULL)",
            [],
        )?;
        Ok(())
    }

    fn finish(self) -> Result<()> {
        for ((plugin, count), n) in self.counts.iter().filter(|(_, n)| **n != 0) {
            let sql = "INSERT INTO counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET n = n + ?3";
            self.run(sql, (plugin.as_str(), count.name().as_str(), n))?;
        }
        Ok(())
    }
}

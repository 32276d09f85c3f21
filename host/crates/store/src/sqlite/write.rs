//! Applies a commit in one transaction.

use std::sync::Arc;

use andon_model::{
    Alert, Commit, Count, DeadLetter, Job, Name, PluginRecord, Seq, Version, clock::now_ms,
};
use anyhow::Result;
use bytes::Bytes;
use rusqlite::{Connection, OptionalExtension, Params};

use super::SqliteWriter;
use crate::{
    encoding::{pack, pack_details, pack_outbox_row, pack_timer, version_column},
    write_set::{RowWrite, WriteSet},
};

impl SqliteWriter {
    pub(super) fn apply(&mut self, commit: &Commit) -> Result<()> {
        // Only a shared store has an inbox, so no claim is asked about.
        let mut writes = WriteSet::new(commit, |_| true);
        // Jobs go in by number, whatever their plugin, so that rows are only appended.
        writes.parked.sort_by_key(|(_, job)| job.seq);
        let uid_entries = self.store.uid_entries(commit)?;

        let number = commit.number.cast_signed();
        let transaction = self.db.transaction()?;
        let tables = Tables { db: &transaction };
        let advanced = tables.run(
            "UPDATE progress SET commit_number = ?1, last_seq = ?2, clock_ms = ?3
             WHERE commit_number < ?1",
            (number, commit.last_seq.cast_signed(), self.clock_ms),
        )?;
        // Otherwise an earlier try has applied this commit already.
        if advanced == 1 {
            if !writes.history.is_empty() {
                tables.run(
                    "INSERT INTO history VALUES (?, ?, ?)",
                    (number, now_ms(), pack(&writes.history)?),
                )?;
                tables.run(
                    "INSERT INTO uid_log VALUES (?, ?)",
                    (number, uid_entries.as_flattened()),
                )?;
            }
            if !writes.state.is_empty() {
                tables.run(
                    "INSERT INTO cell_log VALUES (?, ?)",
                    (number, pack(&writes.state)?),
                )?;
            }
            tables.write(&writes)?;
        }
        let _mirroring = self.store.state_log.mirroring.lock();
        transaction.commit()?;

        self.commit_number = commit.number;
        self.last_seq = commit.last_seq;
        self.store.uids.committed(uid_entries, self.clock_ms);
        self.store.state_log.committed(&writes.state);
        self.checkpointer.wake();
        Ok(())
    }
}

/// The tables other than the logs, within a transaction.
struct Tables<'a> {
    db: &'a Connection,
}

/// How to change each count of each plugin, by the rows that were added and those really removed.
#[derive(Default)]
struct Deltas(foldhash::HashMap<(Name, Count), i64>);

impl Deltas {
    fn add(&mut self, plugin: &str, count: Count, delta: i64) {
        *self.0.entry((plugin.into(), count)).or_default() += delta;
    }
}

impl Tables<'_> {
    /// Returns how many rows changed.
    fn run(&self, sql: &str, params: impl Params) -> Result<i64> {
        Ok(self.db.prepare_cached(sql)?.execute(params)? as i64)
    }

    fn write(&self, writes: &WriteSet) -> Result<()> {
        let mut deltas = Deltas::default();
        for (&(plugin, count), &delta) in &writes.counts {
            deltas.add(plugin, count, delta);
        }

        self.write_waiting(writes, &mut deltas)?;
        for &id in &writes.removed_dead_letters {
            self.remove_dead_letter(id, &mut deltas)?;
        }
        for letter in &writes.added_dead_letters {
            self.add_dead_letter(letter)?;
        }
        self.write_scheduled(writes, &mut deltas)?;
        self.write_outbox(writes, &mut deltas)?;
        for write in &writes.row_writes {
            self.write_row(write)?;
        }

        for ((plugin, count), delta) in deltas.0.iter().filter(|(_, delta)| **delta != 0) {
            let sql = "INSERT INTO counts VALUES (?1, ?2, ?3) ON CONFLICT DO UPDATE SET n = n + ?3";
            self.run(sql, (plugin.as_str(), count.name().as_str(), delta))?;
        }
        Ok(())
    }

    fn write_waiting(&self, writes: &WriteSet, deltas: &mut Deltas) -> Result<()> {
        self.park(&writes.parked)?;
        for (seq, progress) in &writes.postponed {
            self.run(
                "UPDATE waiting SET progress = ? WHERE seq = ?",
                (pack(progress)?, seq.cast_signed()),
            )?;
        }
        for (plugin, seq) in &writes.finished {
            let removed = self.run("DELETE FROM waiting WHERE seq = ?", [seq.cast_signed()])?;
            deltas.add(plugin, Count::Waiting, -removed);
        }
        Ok(())
    }

    /// An event that goes to several plugins is packed only once.
    fn park(&self, parked: &[(&Name, &Job)]) -> Result<()> {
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

    fn remove_dead_letter(&self, id: Seq, deltas: &mut Deltas) -> Result<()> {
        let mut delete = self
            .db
            .prepare_cached("DELETE FROM dead WHERE id = ? RETURNING plugin, cause")?;
        let removed = delete.query_one([id.cast_signed()], |row| <(String, String)>::try_from(row));
        if let Some((plugin, cause)) = removed.optional()? {
            deltas.add(&plugin, Count::Dead(cause.parse()?), -1);
        }
        Ok(())
    }

    fn add_dead_letter(&self, letter: &DeadLetter) -> Result<()> {
        let names = letter.names();
        let row = (
            letter.id.cast_signed(),
            names.plugin,
            letter.failure.cause.to_string(),
            names.tenant,
            names.key,
            names.uid,
            letter.at_ms,
            pack_details(letter)?,
            pack(&letter.payload)?,
        );
        self.run("INSERT INTO dead VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)", row)?;
        Ok(())
    }

    fn write_scheduled(&self, writes: &WriteSet, deltas: &mut Deltas) -> Result<()> {
        let mut removed = 0;
        for timer in &writes.cleared_timers {
            removed += self.run(
                "DELETE FROM scheduled WHERE timer = ?",
                [pack_timer(timer)?],
            )?;
        }
        for id in &writes.unscheduled {
            removed += self.run("DELETE FROM scheduled WHERE id = ?", [id.cast_signed()])?;
        }
        deltas.add("", Count::Scheduled, -removed);

        for new in &writes.scheduled {
            let row = (
                new.due_ms,
                new.timer.map(pack_timer).transpose()?,
                pack(new.scheduled)?,
            );
            self.run(
                "INSERT INTO scheduled (due_ms, timer, scheduled) VALUES (?, ?, ?)",
                row,
            )?;
        }
        Ok(())
    }

    fn write_outbox(&self, writes: &WriteSet, deltas: &mut Deltas) -> Result<()> {
        let mut removed = 0;
        for id in &writes.relayed {
            removed += self.run("DELETE FROM outbox WHERE id = ?", [id.cast_signed()])?;
        }
        deltas.add("", Count::Outbox, -removed);

        for new in &writes.outbox {
            let row = (
                pack(&new.destination.line())?,
                pack_outbox_row(new.event, new.destination)?,
            );
            self.run("INSERT INTO outbox (destination, event) VALUES (?, ?)", row)?;
        }
        Ok(())
    }

    fn write_row(&self, write: &RowWrite) -> Result<()> {
        match write {
            RowWrite::SaveAlert(alert) => self.save_alert(alert)?,
            RowWrite::SetRechecking { alert_uid, pending } => {
                self.run(
                    "UPDATE alerts SET rechecking = ? WHERE uid = ?",
                    (pending, alert_uid.as_str()),
                )?;
            }
            RowWrite::AddSend {
                alert_uid,
                timer,
                result,
            } => {
                self.run(
                    "INSERT INTO sends (alert, plugin, timer, result)
                     SELECT id, ?, ?, ? FROM alerts WHERE uid = ?",
                    (
                        timer.plugin.as_str(),
                        pack_timer(timer)?,
                        pack(result)?,
                        alert_uid.as_str(),
                    ),
                )?;
            }
            RowWrite::UpdateSends { timer, result } => {
                self.run(
                    "UPDATE sends SET result = ? WHERE timer = ?",
                    (pack(result)?, pack_timer(timer)?),
                )?;
            }
            RowWrite::SwitchOff(switch) => {
                self.run("INSERT OR IGNORE INTO switches VALUES (?)", [pack(switch)?])?;
            }
            RowWrite::SwitchOn(switch) => {
                self.run("DELETE FROM switches WHERE switch = ?", [pack(switch)?])?;
            }
            RowWrite::Audit(entry) => {
                let sql = "INSERT INTO audit (uid, deed) VALUES (?1, ?2)
                    ON CONFLICT DO UPDATE SET deed = ?2";
                self.run(sql, (entry.uid.as_str(), pack(entry)?))?;
            }
            RowWrite::SavePlugin { name, record, wasm } => self.save_plugin(name, record, *wasm)?,
            // There is no other host to answer.
            RowWrite::Answer { .. } => {}
        }
        Ok(())
    }

    fn save_alert(&self, alert: &Alert) -> Result<()> {
        let Alert {
            uid,
            plugin,
            key,
            status,
            updated_ms,
            ..
        } = alert;
        self.run(
            "INSERT INTO alerts (uid, plugin, tenant, status, updated_ms, alert)
             VALUES (?1, ?2, ?3, ?4, ?5, ?6)
             ON CONFLICT DO UPDATE SET status = ?4, updated_ms = ?5, alert = ?6",
            (
                &**uid,
                &**plugin,
                &*key.tenant,
                status.to_string(),
                updated_ms,
                pack(alert)?,
            ),
        )?;
        Ok(())
    }

    /// Also drops the versions that no plugin can serve or roll back to any more.
    fn save_plugin(
        &self,
        name: &str,
        record: &PluginRecord,
        wasm: Option<&(Version, Bytes)>,
    ) -> Result<()> {
        if let Some((version, wasm)) = wasm {
            self.run(
                "INSERT OR IGNORE INTO versions VALUES (?, ?)",
                (version_column(*version), &**wasm),
            )?;
        }
        let row = (
            name,
            version_column(record.serving),
            record.previous.map(version_column),
            pack(record)?,
        );
        self.run("INSERT OR REPLACE INTO plugins VALUES (?, ?, ?, ?)", row)?;
        self.run(
            "DELETE FROM versions WHERE version NOT IN
             (SELECT serving FROM plugins
              UNION SELECT previous FROM plugins WHERE previous IS NOT NULL)",
            [],
        )?;
        Ok(())
    }
}

//! Keeps the store at a steady size: prunes uids, history and closed alerts, a little at a time.
//!
//! Waiting events, dead letters, state and the outbox are never pruned.

use std::time::{Duration, Instant};

use andon_model::clock::now_ms;
use anyhow::Result;
use bytesize::ByteSize;

use super::{SqliteWriter, number};

/// How long a commit may be kept waiting.
const SLICE: Duration = Duration::from_millis(5);
/// Kept free on the disk, or a tenth of a small one, so that what was taken in can still be
/// committed.
const RESERVE_BYTES: u64 = 256 << 20;

struct Space {
    used_bytes: u64,
    under_budget_bytes: u64,
    on_disk_bytes: u64,
}

impl SqliteWriter {
    /// Returns whether there is more to prune.
    pub(super) fn run_maintenance(&mut self, window_moves: bool) -> Result<bool> {
        let passed = Duration::from_millis(self.clock_read.elapsed().as_millis() as u64);
        self.clock_read += passed;
        if window_moves {
            self.clock_ms += passed.as_millis() as i64;
        }
        self.store
            .uids
            .seal(&mut self.db, self.clock_ms, self.retention.dedup.ms())?;

        if self.store.state_log.is_due() {
            self.store.state_log.fold(&mut self.db)?;
        }
        self.prune()
    }

    /// Deletes what has expired, for one slice of time. Returns whether there is more.
    fn prune(&mut self) -> Result<bool> {
        let dedup_ms = self.retention.dedup.ms();
        let history_ms = self.retention.history.ms();
        // History gives way long before intake has to.
        let space = self.space()?;
        let cramped = space.under_budget_bytes.min(space.on_disk_bytes) < space.used_bytes / 3;
        let expired_ms = now_ms() - history_ms;
        // The uid index also finds an event's history, and so outlasts the window only while the
        // history does.
        let segments_expired_ms = self.clock_ms
            - if cramped {
                dedup_ms
            } else {
                dedup_ms.max(history_ms)
            };
        let steps = [
            (
                "DELETE FROM history WHERE at_ms < ?
                 AND commit_number IN (SELECT commit_number FROM history ORDER BY 1 LIMIT 8)",
                if cramped { i64::MAX } else { expired_ms },
            ),
            (
                "DELETE FROM alerts WHERE id IN
                 (SELECT id FROM alerts WHERE status != 'open' AND updated_ms < ? LIMIT 64)",
                expired_ms,
            ),
            (
                "DELETE FROM uid_blocks WHERE rowid IN (SELECT rowid FROM uid_blocks
                 WHERE segment IN (SELECT id FROM uid_segments WHERE clock_ms < ?) LIMIT 64)",
                segments_expired_ms,
            ),
            (
                "DELETE FROM uid_segments
                 WHERE clock_ms < ? AND NOT EXISTS (SELECT 1 FROM uid_blocks WHERE segment = id)",
                segments_expired_ms,
            ),
        ];

        let transaction = self.db.transaction()?;
        let began = Instant::now();
        let mut more = true;
        while more && began.elapsed() < SLICE {
            more = false;
            for (sql, before_ms) in steps {
                more |= transaction.prepare_cached(sql)?.execute([before_ms])? > 0;
            }
        }
        transaction.commit()?;
        Ok(more)
    }

    pub(super) fn limit_reached(&self) -> Result<Option<String>> {
        let space = self.space()?;
        Ok(if space.under_budget_bytes == 0 {
            Some(format!(
                "the store has reached its budget of {} (limits.store)",
                ByteSize(self.budget_bytes)
            ))
        } else if space.on_disk_bytes == 0 {
            Some(format!(
                "the disk that holds {} is full",
                self.store.folder.display()
            ))
        } else {
            None
        })
    }

    fn space(&self) -> Result<Space> {
        let pragma = |name| self.db.pragma_query_value(None, name, |row| number(row, 0));
        let page_bytes = pragma("page_size")?;
        let reusable_bytes = pragma("freelist_count")? * page_bytes;
        let used_bytes = pragma("page_count")? * page_bytes - reusable_bytes;
        let disk = rustix::fs::statvfs(&self.store.folder)?;
        let reserve_bytes = RESERVE_BYTES.min(disk.f_blocks * disk.f_frsize / 10);
        Ok(Space {
            used_bytes,
            under_budget_bytes: self.budget_bytes.saturating_sub(used_bytes),
            on_disk_bytes: (disk.f_bavail * disk.f_frsize + reusable_bytes)
                .saturating_sub(reserve_bytes),
        })
    }
}

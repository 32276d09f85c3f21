//! Runs the dedup clock, and prunes what has expired. One host does it for all, beside its commits.

use andon_model::{Retention, clock::now_ms};
use anyhow::Result;

use super::Postgres;

/// Time counts only from one tick to the next, so no more than this of an outage does.
const TICK: &str = "
    UPDATE service SET ticked = now(), clock_ms = clock_ms + CASE
        WHEN (SELECT bool_and(intake_up) FROM hosts WHERE willing)
        THEN least(greatest(extract(epoch FROM now() - ticked) * 1000, 0), 1000)::bigint ELSE 0 END
    RETURNING clock_ms";

/// Each deletes a little of what is older than $1, and returns a row if it found any.
const UIDS: &str = "
    WITH old AS (DELETE FROM uid_log WHERE id = ANY (ARRAY(SELECT id FROM uid_log
    WHERE clock_ms < $1 ORDER BY clock_ms LIMIT 8))
                 RETURNING fingerprints),
         gone AS (DELETE FROM uids WHERE fingerprint = ANY (ARRAY(SELECT unnest(fingerprints)
         FROM old)))
    SELECT 1 FROM old";
const HISTORY: &str = "DELETE FROM history WHERE id = ANY (ARRAY(SELECT id FROM history
    ORDER BY id LIMIT 64)) AND at_ms < $1 RETURNING id";
const ALERTS: &str = "
    DELETE FROM alerts WHERE id = ANY (ARRAY(SELECT id FROM alerts
    WHERE status != 'open' AND updated_ms < $1 LIMIT 256))
    RETURNING id";

/// What hosts that have gone leave behind. A plugin's newest record stays, whoever saved it.
const LEFTOVERS: [&str; 5] = [
    "WITH old AS (DELETE FROM counts
     WHERE host != 0 AND host NOT IN (SELECT id FROM hosts) RETURNING *)
     INSERT INTO counts SELECT 0, plugin, name, sum(n) FROM old GROUP BY 2, 3
     ON CONFLICT (host, plugin, name) DO UPDATE SET n = counts.n + excluded.n",
    "DELETE FROM answers WHERE host NOT IN (SELECT id FROM hosts)",
    "DELETE FROM paces WHERE next_us < extract(epoch FROM now() - interval '1 minute') * 1000000",
    "DELETE FROM plugins AS old
     WHERE saved < now() - interval '30 days' AND host NOT IN (SELECT name FROM hosts)
     AND saved < (SELECT max(saved) FROM plugins WHERE name = old.name)",
    "DELETE FROM versions WHERE saved < now() - interval '1 hour'
     AND version NOT IN (SELECT serving FROM plugins UNION SELECT coalesce(previous, serving)
     FROM plugins)",
];

impl Postgres {
    /// Returns whether there is more to prune.
    pub async fn prune(&self, retention: Retention) -> Result<bool> {
        let clock_ms: i64 = self
            .readers
            .first(TICK, &[], |row| Ok(row.get(0)))
            .await?
            .unwrap_or_default();
        let expired_ms = now_ms() - retention.history.ms();
        let mut more = false;
        for (sql, before_ms) in [
            (UIDS, clock_ms - retention.dedup.ms()),
            (HISTORY, expired_ms),
            (ALERTS, expired_ms),
        ] {
            more |= !self.readers.query(sql, &[&before_ms]).await?.is_empty();
        }
        Ok(more)
    }

    /// Removes what hosts that have gone left behind.
    pub async fn sweep(&self) -> Result<()> {
        for sql in LEFTOVERS {
            self.readers.query(sql, &[]).await?;
        }
        Ok(())
    }
}

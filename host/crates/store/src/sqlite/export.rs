//! Reads a whole store out, for a move to PostgreSQL. It holds the store's lock meanwhile.

use std::{fs, path::Path};

use andon_model::{Fingerprint, Retention, Seq};
use anyhow::{Result, bail, ensure};
use rusqlite::types::Value;

use super::{FILE, MOVED, Sqlite, SqliteWriter, uids::claimed_fingerprint};

pub struct Export(SqliteWriter);

impl Export {
    pub fn open(folder: &Path, retention: Retention) -> Result<Self> {
        ensure!(folder.join(FILE).exists(), "there is no store there");
        let (store, mut writer) = Sqlite::open(folder, retention, u64::MAX)?;
        store.state_log.fold(&mut writer.db)?;
        Ok(Self(writer))
    }

    pub fn store_id(&self) -> u64 {
        self.0.store.id
    }

    pub fn dedup_clock_ms(&self) -> i64 {
        self.0.clock_ms
    }

    pub fn last_seq(&self) -> Seq {
        self.0.last_seq
    }

    pub async fn rows(
        &self,
        query: &str,
        mut take: impl AsyncFnMut(Vec<Value>) -> Result<()>,
    ) -> Result<u64> {
        let mut query = self.0.db.prepare(query)?;
        let columns = query.column_count();
        let mut rows = query.query([])?;
        let mut count = 0;
        while let Some(row) = rows.next()? {
            take(
                (0..columns)
                    .map(|column| row.get(column))
                    .collect::<Result<_, _>>()?,
            )
            .await?;
            count += 1;
        }
        Ok(count)
    }

    /// The uids that are still in the window, newest first, a few at a time, each with its time on
    /// the dedup clock.
    pub async fn uids(
        &self,
        mut take: impl AsyncFnMut(i64, Vec<Fingerprint>) -> Result<()>,
    ) -> Result<()> {
        let now_ms = self.0.clock_ms;
        let since_ms = now_ms - self.0.retention.dedup.ms();
        let segments =
            "SELECT clock_ms, entries FROM uid_segments CROSS JOIN uid_blocks ON segment = id";
        for query in [
            format!("SELECT {now_ms}, entries FROM uid_log"),
            format!("{segments} WHERE clock_ms >= {since_ms} ORDER BY id DESC"),
        ] {
            let block = async |row: Vec<Value>| match &*row {
                [Value::Integer(clock_ms), Value::Blob(entries)] => {
                    take(
                        *clock_ms,
                        entries
                            .as_chunks()
                            .0
                            .iter()
                            .filter_map(claimed_fingerprint)
                            .collect(),
                    )
                    .await
                }
                _ => bail!("the uid index is damaged"),
            };
            self.rows(&query, block).await?;
        }
        Ok(())
    }

    /// From then on no host opens it, so that no event is handled in both stores.
    pub fn mark_moved(&self) -> Result<()> {
        Ok(fs::write(
            self.0.store.folder.join(MOVED),
            "`andon store migrate` has moved this store to PostgreSQL.\n",
        )?)
    }
}

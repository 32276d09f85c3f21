//! Takes events from a producer's outbox table. A row is deleted only after Andon's commit, and one
//! that is read again after a crash has the same uid, and so is a duplicate.

use std::{
    hash::BuildHasher,
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::{Incoming, Intake, Stalls};
use andon_model::{Body, Source};
use andon_sql::{OutboxRow, Pool};
use anyhow::{Context, Result, ensure};
use foldhash::{HashSet, quality::RandomState};

const POLL_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_secs(1);
/// After a failover the old server may still answer, with a table that stays empty. Only a write
/// shows that.
const CHECK_EVERY: Duration = Duration::from_secs(2);

/// Runs until it is dropped.
pub(super) async fn follow(
    intake: &Intake,
    stalls: &Stalls,
    database: &str,
    table: &str,
    pool: &Arc<Pool>,
) {
    let mut stall = stalls.watch(format!("the outbox {table} in {database}"));
    let mut reader = Reader {
        intake,
        table,
        pool,
        checked: None,
        hasher: RandomState::default(),
        taken: HashSet::default(),
    };
    loop {
        if !intake.is_open() {
            tokio::time::sleep(POLL_EVERY).await;
            continue;
        }
        match reader.take_page().await {
            Ok(rows) => {
                stall.recovered();
                if rows == 0 {
                    tokio::time::sleep(POLL_EVERY).await;
                }
            }
            Err(error) => {
                stall.failed(&error);
                reader.checked = None;
                tokio::time::sleep(RETRY_EVERY).await;
            }
        }
    }
}

struct Reader<'a> {
    intake: &'a Intake,
    table: &'a str,
    pool: &'a Arc<Pool>,
    /// When it was last seen that rows can be deleted.
    checked: Option<Instant>,
    hasher: RandomState,
    /// The hashes of the last page's rows. If their delete failed they are read again, and dedup
    /// would not keep the unreadable ones from becoming dead letters twice. Ids would not do: MySQL
    /// 5.7 reuses them after a restart.
    taken: HashSet<u64>,
}

impl Reader<'_> {
    /// Returns how many rows it found.
    async fn take_page(&mut self) -> Result<usize> {
        // Before reading: a row that is taken but stays would be taken again once dedup has
        // forgotten its uid.
        if self
            .checked
            .is_none_or(|checked| checked.elapsed() >= CHECK_EVERY)
        {
            self.pool
                .check_outbox(self.table)
                .await
                .context("cannot delete from it")?;
            self.checked = Some(Instant::now());
        }
        let rows = self
            .pool
            .read_outbox(self.table)
            .await
            .context("cannot read it")?;
        let found = rows.len();

        let mut incoming = self.intake.begin(Source::Outbox);
        let mut ids = Vec::new();
        let mut hashes = HashSet::default();
        for row in rows {
            let Some(id) = row.id else { continue };
            let hash = self.hasher.hash_one(&row);
            ids.push(id);
            hashes.insert(hash);
            if !self.taken.contains(&hash) {
                add_row(&mut incoming, row);
            }
        }

        let has_new_rows = !incoming.is_empty();
        if has_new_rows {
            self.intake.submit(incoming).await?;
        }
        self.taken = hashes;
        if !ids.is_empty() {
            self.pool
                .delete_from_outbox(self.table, &ids)
                .await
                .context("cannot delete what was taken")?;
            if !has_new_rows {
                self.ensure_deleted().await?;
            }
        }
        ensure!(ids.len() == found, "the id of a row is not an integer");
        Ok(found)
    }

    /// A row-level policy or a trigger can keep a row without any error, and the reader would go
    /// round for ever.
    async fn ensure_deleted(&self) -> Result<()> {
        let rows = self
            .pool
            .read_outbox(self.table)
            .await
            .context("cannot read it")?;
        let any_stayed = rows
            .iter()
            .any(|row| self.taken.contains(&self.hasher.hash_one(row)));
        ensure!(
            !any_stayed,
            "DELETE leaves its rows in place: check the table's policies, rules and triggers"
        );
        Ok(())
    }
}

/// Adds the row as an event, or else as a dead letter.
fn add_row(incoming: &mut Incoming, row: OutboxRow) {
    let has_event = row.event.is_some();
    let body = Body {
        bytes: row.event.unwrap_or_default(),
        message_id: row.uid,
        ..Body::default()
    };
    incoming.add_message(body, |envelope, body, arrived_ms| {
        ensure!(
            has_event,
            "the outbox row's event is NULL, or is not text or JSON"
        );
        let decoded = envelope.decode(body, arrived_ms)?;
        // With no uid at all, it could take effect twice after a crash.
        let has_uid = body.message_id.is_some() || !decoded.anonymous;
        ensure!(
            has_uid,
            "the outbox row's uid is NULL or is not text, and its event has none"
        );
        Ok(decoded)
    });
}

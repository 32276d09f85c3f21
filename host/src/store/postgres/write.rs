//! Applies a commit in one transaction of two round trips. The first proves that this host may still commit, and
//! claims the uids. The second writes everything else.

use std::{
    cmp::Ordering,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use anyhow::{Result, anyhow, bail};
use foldhash::HashSet;
use tokio_postgres::error::SqlState;
use uuid::Uuid;

use super::{Connection, Line, Postgres, changes::Statements};
use crate::{
    event::Fingerprint,
    store::{Commit, Record, Seq, Step, Writer},
};

const COMMIT_WITHIN: Duration = Duration::from_secs(60);

/// In one order on every host, so that no two wait for each other.
const CLAIM: &str = "
    WITH new AS (INSERT INTO uids SELECT unnest($1::uuid[]) ON CONFLICT DO NOTHING RETURNING fingerprint)
    INSERT INTO uid_log (clock_ms, fingerprints)
    SELECT coalesce($2, (SELECT clock_ms FROM service)), array_agg(fingerprint) FROM new HAVING count(*) > 0
    RETURNING fingerprints";

pub struct PostgresWriter {
    store: Arc<Postgres>,
    line: Line,
    first_seq: Seq,
    /// Of the last try that got as far as its COMMIT, in case the answer to that is lost.
    duplicates: Vec<usize>,
}

impl PostgresWriter {
    pub(super) fn new(store: Arc<Postgres>, first_seq: Seq) -> Self {
        Self {
            store,
            line: Line::default(),
            first_seq,
            duplicates: Vec::new(),
        }
    }
}

impl Writer for PostgresWriter {
    fn position(&self) -> (u64, Seq) {
        (0, self.first_seq)
    }

    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>> {
        let Self {
            store,
            line,
            duplicates,
            ..
        } = self;
        loop {
            let apply = async |db: &Connection| apply(db, store, commit, duplicates).await;
            let Err(error) = store.wait(line.run(&store.address, COMMIT_WITHIN, apply)) else {
                return Ok(std::mem::take(duplicates));
            };
            // Two hosts may touch the same alerts, in different orders.
            if error.downcast_ref().and_then(tokio_postgres::Error::code)
                != Some(&SqlState::T_R_DEADLOCK_DETECTED)
            {
                bail!("{error:#}");
            }
        }
    }

    fn tidy(&mut self, intake_up: bool) -> Result<bool> {
        self.store.intake_up.store(intake_up, Relaxed);
        self.store
            .lease
            .trouble
            .lock()
            .as_ref()
            .map_or(Ok(false), |trouble| Err(anyhow!("{trouble}")))
    }
}

async fn apply(
    db: &Connection,
    store: &Postgres,
    commit: &Commit,
    duplicates: &mut Vec<usize>,
) -> Result<()> {
    let arriving = commit
        .intakes
        .iter()
        .flat_map(|intake| &intake.events)
        .map(|(_, record, _)| record);
    let begun_here = commit
        .history
        .iter()
        .filter(|record| matches!(record.step, Step::Received { .. }));
    let fingerprints = arriving
        .chain(begun_here)
        .map(|record| record.fingerprint)
        .collect();

    // The lock also waits out an earlier try whose connection was lost.
    let fence = db
        .prepared("SELECT commit_number FROM progress WHERE host = $1 FOR UPDATE")
        .await?;
    db.prepared(CLAIM).await?;
    let (begin, host) = (
        async { Ok(db.client.batch_execute("BEGIN").await?) },
        [&store.host as _],
    );
    let fence = async { Ok(db.client.query_opt(&fence, &host).await?) };
    let ((), progress, mut fresh) =
        tokio::try_join!(biased; begin, fence, claim(db, fingerprints, None))?;
    let number = commit.number.cast_signed();
    match progress.map(|row| row.get::<_, i64>(0).cmp(&(number - 1))) {
        Some(Ordering::Equal) => {}
        Some(Ordering::Greater) => return Ok(db.client.batch_execute("ROLLBACK").await?),
        // A server that has lost commits has also lost what this host's memory rests on.
        None | Some(Ordering::Less) => {
            store.fenced.cancel();
            bail!("the store no longer knows this host, or has lost its last commits");
        }
    }

    let mut statements = Statements::new(store);
    statements.push(
        "UPDATE progress SET commit_number = $2 WHERE host = $1",
        vec![Box::new(store.host), Box::new(number)],
    );
    let mut history: Vec<&Record> = Vec::new();
    duplicates.clear();
    for intake in &commit.intakes {
        let events = intake
            .events
            .iter()
            .filter(|(_, record, dedup)| fresh.remove(&uuid(record.fingerprint)) || !dedup);
        let (events, records): (Vec<_>, Vec<_>) =
            events.map(|(inbound, record, _)| (inbound, record)).unzip();
        duplicates.push(intake.events.len() - events.len());
        history.extend(records);
        statements.append(intake, events)?;
    }
    history.extend(&commit.history);
    let statements = statements.with(&commit.changes, &history)?;

    let mut prepared = Vec::new();
    for (sql, _) in &statements {
        prepared.push(db.prepared(sql).await?);
    }
    // The driver sends a request when its future is first polled, and the server runs requests in the order sent. So
    // each is polled here, one by one, and COMMIT is reached only once all are on their way. A combinator such as
    // `try_join_all` promises neither: it may yield part way through, and may hold back an error.
    let mut answers = Vec::with_capacity(statements.len());
    for (statement, (_, params)) in prepared.iter().zip(&statements) {
        let mut answer = Box::pin(
            db.client
                .execute_raw(statement, params.iter().map(|param| &**param)),
        );
        match futures_util::poll!(&mut answer) {
            Poll::Pending => answers.push(answer),
            Poll::Ready(early) => _ = early?,
        }
    }
    let all_answered = async {
        for answer in answers {
            answer.await?;
        }
        Ok(())
    };
    // COMMIT does not wait for their answers. If one of them fails, the server makes it a rollback.
    tokio::try_join!(biased; all_answered, db.client.batch_execute("COMMIT"))?;
    Ok(())
}

fn uuid(fingerprint: Fingerprint) -> Uuid {
    Uuid::from_u64_pair(fingerprint.uid, fingerprint.rest)
}

/// Returns those that had not been claimed. With no `clock_ms`, they are claimed as of now.
pub async fn claim(
    db: &Connection,
    fingerprints: Vec<Fingerprint>,
    clock_ms: Option<i64>,
) -> Result<HashSet<Uuid>> {
    let mut uids: Vec<_> = fingerprints.into_iter().map(uuid).collect();
    if uids.is_empty() {
        return Ok(HashSet::default());
    }
    uids.sort_unstable();
    let new = db
        .client
        .query_opt(&db.prepared(CLAIM).await?, &[&uids, &clock_ms])
        .await?;
    Ok(new
        .into_iter()
        .flat_map(|row| row.get::<_, Vec<Uuid>>(0))
        .collect())
}

/// What a row of the history is found by.
pub fn uid_hashes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<i64> {
    let hashes: HashSet<_> = records
        .into_iter()
        .map(|record| record.fingerprint.uid.cast_signed())
        .collect();
    hashes.into_iter().collect()
}

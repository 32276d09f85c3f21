//! Applies a commit in one transaction of two round trips. The first proves that this host may
//! still commit, and claims the uids. The second writes everything else.

use std::{
    cmp::Ordering,
    sync::{Arc, atomic::Ordering::Relaxed},
    task::Poll,
    time::Duration,
};

use andon_engine::Writer;
use andon_model::{Commit, Seq};
use anyhow::{Result, bail};
use foldhash::HashSet;
use tokio_postgres::error::SqlState;
use uuid::Uuid;

use super::{
    Connection, Postgres,
    dedup::{CLAIM, claim, uuid},
    lazy_connection::LazyConnection,
    statements::{self, Statement},
};
use crate::write_set::{self, WriteSet};

const COMMIT_WITHIN: Duration = Duration::from_secs(60);

pub struct PostgresWriter {
    store: Arc<Postgres>,
    connection: LazyConnection,
    first_seq: Seq,
    /// Of the last try that got as far as its COMMIT, in case the answer to that is lost.
    duplicates: Vec<usize>,
}

impl PostgresWriter {
    pub(super) fn new(store: Arc<Postgres>, first_seq: Seq) -> Self {
        Self {
            store,
            connection: LazyConnection::default(),
            first_seq,
            duplicates: Vec::new(),
        }
    }
}

impl Writer for PostgresWriter {
    /// Each run of a host numbers its own commits.
    fn last_commit_number(&self) -> u64 {
        0
    }

    fn last_seq(&self) -> Seq {
        self.first_seq
    }

    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>> {
        let Self {
            store,
            connection,
            duplicates,
            ..
        } = self;
        loop {
            let apply = async |db: &Connection| apply(db, store, commit, duplicates).await;
            match store.block_on(connection.run(&store.address, COMMIT_WITHIN, apply)) {
                Ok(()) => return Ok(std::mem::take(duplicates)),
                // Two hosts may touch the same alerts, in different orders.
                Err(error) if is_deadlock(&error) => {}
                Err(error) => bail!("{error:#}"),
            }
        }
    }

    /// One host prunes for all, in [`Postgres::prune`]. This only tells the heartbeat whether the
    /// intake is up, and fails while the heartbeat does.
    fn maintain(&mut self, window_moves: bool) -> Result<bool> {
        self.store.intake_up.store(window_moves, Relaxed);
        match &*self.store.lease.heartbeat_error.lock() {
            Some(error) => bail!("{error}"),
            None => Ok(false),
        }
    }
}

fn is_deadlock(error: &anyhow::Error) -> bool {
    let code = error.downcast_ref().and_then(tokio_postgres::Error::code);
    code == Some(&SqlState::T_R_DEADLOCK_DETECTED)
}

async fn apply(
    db: &Connection,
    store: &Postgres,
    commit: &Commit,
    duplicates: &mut Vec<usize>,
) -> Result<()> {
    let mut begun = begin(db, store.host, commit).await?;
    let number = commit.number.cast_signed();
    match begun.last_commit_number.map(|last| last.cmp(&(number - 1))) {
        Some(Ordering::Equal) => {}
        // An earlier try was committed, and only its answer was lost.
        Some(Ordering::Greater) => return Ok(db.client().batch_execute("ROLLBACK").await?),
        // A server that has lost commits has also lost what this host's memory rests on.
        None | Some(Ordering::Less) => {
            store.fenced.cancel();
            bail!("the store no longer knows this host, or has lost its last commits");
        }
    }

    let writes = WriteSet::new(commit, |fingerprint| {
        begun.claimed.remove(&uuid(fingerprint))
    });
    duplicates.clone_from(&writes.duplicates);
    let statements = statements::for_commit(store, number, &writes)?;
    run_and_commit(db, &statements).await
}

/// What the first round trip finds.
struct Begun {
    /// `None` if the other hosts have given this one up.
    last_commit_number: Option<i64>,
    /// The fingerprints that were not in the dedup window.
    claimed: HashSet<Uuid>,
}

/// Begins the transaction, locks the host's row of `progress` as its fence, and claims the uids.
async fn begin(db: &Connection, host: i64, commit: &Commit) -> Result<Begun> {
    let fingerprints = write_set::claims(commit)
        .map(|record| record.fingerprint)
        .collect();

    // The lock also waits out an earlier try whose connection was lost.
    let fence = db
        .prepared("SELECT commit_number FROM progress WHERE host = $1 FOR UPDATE")
        .await?;
    // Prepared ahead, so that the three requests below are sent together.
    db.prepared(CLAIM).await?;
    let begin = async { Ok(db.client().batch_execute("BEGIN").await?) };
    let fence = async { Ok(db.client().query_opt(&fence, &[&host]).await?) };
    let ((), progress, claimed) =
        tokio::try_join!(biased; begin, fence, claim(db, fingerprints, None))?;
    Ok(Begun {
        last_commit_number: progress.map(|row| row.get(0)),
        claimed,
    })
}

/// Sends the statements and COMMIT in one round trip.
async fn run_and_commit(db: &Connection, statements: &[Statement<'_>]) -> Result<()> {
    let mut prepared = Vec::new();
    for statement in statements {
        prepared.push(db.prepared(statement.sql).await?);
    }
    // The driver sends a request when its future is first polled, and the server runs requests in
    // the order sent. So each is polled here, one by one, and COMMIT is reached only once all are
    // on their way. A combinator such as `try_join_all` promises neither: it may yield part way
    // through, and may hold back an error.
    let mut answers = Vec::with_capacity(statements.len());
    for (prepared, statement) in prepared.iter().zip(statements) {
        let params = statement.params.iter().map(|param| &**param);
        let mut answer = Box::pin(db.client().execute_raw(prepared, params));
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
    tokio::try_join!(biased; all_answered, db.client().batch_execute("COMMIT"))?;
    Ok(())
}

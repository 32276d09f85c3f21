//! A call's SQL transactions, and how they end with it.
//!
//! They are committed before Andon's own commit, one after another. Each records that the call was
//! made, and the last also what the call did inside Andon. If the job runs again, as after a crash in
//! between, those effects are taken in place of a call.
//!
//! The records before the last are partial. They outlast a dead letter, and a replay looks for them under the
//! letter's id, so that it does not change those databases again.

use anyhow::{Context, Result, bail};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Effects, Grants, Verdict};
use crate::{
    event::{Event, Name},
    sql::{CallId, Fault, Transaction},
    store::{Cause, Failure, Seq, Store},
};

/// The first byte of what is recorded.
const FORMAT: u8 = 1;

pub fn ledger_scope(store: &Store, plugin: &str) -> u64 {
    xxh3_64_with_seed(plugin.as_bytes(), store.id())
}

/// The ids of the first and the last dead letter that an event has been, if it is a replay. They may be the same.
pub fn replayed_from(event: &Event) -> impl Iterator<Item = Seq> {
    ["first_replay", "replay"]
        .into_iter()
        .filter_map(|name| event.meta(name)?.parse().ok())
}

/// What the databases hold of a job's earlier calls.
#[derive(Default)]
pub struct Recorded {
    /// The effects of a call whose SQL has all been committed.
    pub effects: Option<Effects>,
    /// The databases in which a call committed, before it failed to in another.
    pub partly_in: Vec<Name>,
}

/// What is needed to commit a call's transactions.
pub struct Committing {
    pub call: CallId,
    /// The number for its partial records: that of the event's first job, which every later replay knows too.
    pub first_seq: Seq,
    /// The databases that an earlier call has changed, where this one is rolled back.
    pub skip: Vec<Name>,
}

#[derive(Default)]
pub struct Transactions {
    pub(super) open: Vec<(Name, Transaction)>,
    /// The first statement that failed. Whatever the guest makes of it, nothing can be committed.
    pub(super) fault: Option<Fault>,
}

impl Grants {
    pub fn uses_sql(&self) -> bool {
        !self.databases.is_empty()
    }

    /// Looks in every database for the call's event under each of these job numbers.
    pub async fn recorded(&self, call: CallId, seqs: &[Seq]) -> Result<Recorded> {
        let mut recorded = Recorded::default();
        for (name, pool) in self.databases.iter().filter(|(_, pool)| pool.records()) {
            for &seq in seqs {
                let found = pool.recorded(CallId { seq, ..call }).await;
                let found =
                    found.with_context(|| format!("cannot tell whether {name} has had a call"))?;
                match found.as_deref() {
                    None => {}
                    Some([]) => recorded.partly_in.push(name.clone()),
                    Some([FORMAT, effects @ ..]) => {
                        recorded.effects = Some(postcard::from_bytes(effects)?);
                        return Ok(recorded);
                    }
                    Some(_) => bail!("a call in {name} was recorded by a newer Andon"),
                }
            }
        }
        Ok(recorded)
    }

    /// The verdict, unless it turns out that a run of this job has committed all its SQL.
    async fn recorded_or(&self, verdict: Verdict, call: CallId) -> Result<Verdict> {
        let recorded = self.recorded(call, &[call.seq]).await?;
        Ok(recorded.effects.map_or(verdict, Verdict::Done))
    }

    fn records(&self, database: &Name) -> bool {
        self.databases
            .get(database)
            .is_some_and(|pool| pool.records())
    }
}

impl Transactions {
    /// Commits if the call succeeded. With no `committing`, it rolls back in any case.
    /// `again` says that the job may have run before.
    ///
    /// `Err` means that it is not known whether a commit happened.
    pub async fn end(
        self,
        verdict: Verdict,
        grants: &Grants,
        committing: Option<Committing>,
        again: bool,
    ) -> Result<Verdict> {
        let Self { open, fault } = self;
        let verdict = match (verdict, fault) {
            (Verdict::Done(_), Some(fault)) => {
                failed("a statement failed, so nothing was committed", &fault)
            }
            (verdict, _) => verdict,
        };
        let (Verdict::Done(effects), Some(committing)) = (&verdict, &committing) else {
            for (_, transaction) in open {
                transaction.roll_back().await;
            }
            return match committing {
                // It may have failed on what its last run was still committing when this one began.
                Some(Committing { call, .. }) if again => grants.recorded_or(verdict, call).await,
                _ => Ok(verdict),
            };
        };

        match commit_all(open, effects, grants, committing, again).await? {
            Commit::New => Ok(verdict),
            Commit::Repeated => grants.recorded_or(verdict, committing.call).await,
            Commit::Failed { database, fault } => {
                Ok(failed(&format!("{database} did not commit"), &fault))
            }
            // A commit can lose its connection every time, as to a proxy that takes no large packet. If that were
            // always free, the event would hold up its key for ever. So from the second time on it spends an
            // attempt, provided that the database is there to say that it has no record.
            Commit::InDoubt { database, fault } if again => {
                let verdict = failed(
                    &format!("the connection to {database} was lost in the commit"),
                    &fault,
                );
                grants.recorded_or(verdict, committing.call).await
            }
            Commit::InDoubt { database, fault } => {
                bail!("{database} may or may not have committed: {fault}")
            }
        }
    }
}

/// How the commits of one call ended.
enum Commit {
    New,
    /// Some database had the call's record already, and was rolled back.
    Repeated,
    Failed {
        database: Name,
        fault: Fault,
    },
    InDoubt {
        database: Name,
        fault: Fault,
    },
}

/// Stops at the first that fails. The rest are then dropped, and so rolled back.
async fn commit_all(
    open: Vec<(Name, Transaction)>,
    effects: &Effects,
    grants: &Grants,
    committing: &Committing,
    again: bool,
) -> Result<Commit> {
    let mut recording = Vec::new();
    let mut others = Vec::new();
    for (database, transaction) in open {
        if committing.skip.contains(&database) {
            transaction.roll_back().await;
        } else if grants.records(&database) {
            recording.push((database, transaction));
        } else {
            others.push((database, transaction));
        }
    }

    let always = again || recording.len() > 1 || !committing.skip.is_empty();
    let mut last = None;
    if let Some((database, transaction)) = recording.pop() {
        let record = postcard::to_extend(effects, vec![FORMAT])?;
        // Before any commit, so that a call that can never be recorded changes no database.
        if let Err(fault) = transaction.check_record_size(record.len()) {
            return Ok(Commit::Failed { database, fault });
        }
        last = Some((database, transaction, committing.call, record));
    }

    for (database, transaction) in others {
        if let Err(fault) = transaction.commit().await {
            return Ok(Commit::Failed { database, fault });
        }
    }
    let first_call = CallId {
        seq: committing.first_seq,
        ..committing.call
    };
    let partial = recording
        .into_iter()
        .map(|(database, transaction)| (database, transaction, first_call, Vec::new()));
    let mut commit = Commit::New;
    for (database, transaction, call, record) in partial.chain(last) {
        match transaction.commit_as(call, record, always).await {
            Ok(true) => {}
            Ok(false) => commit = Commit::Repeated,
            Err(fault @ Fault::Lost(_)) => return Ok(Commit::InDoubt { database, fault }),
            Err(fault) => return Ok(Commit::Failed { database, fault }),
        }
    }
    Ok(commit)
}

fn failed(what: &str, fault: &Fault) -> Verdict {
    let reason = format!("{what}: {fault}");
    if fault.may_pass() {
        Verdict::Retry(Failure::new(Cause::Retry, reason))
    } else {
        Verdict::Reject(Failure::new(Cause::Reject, reason))
    }
}

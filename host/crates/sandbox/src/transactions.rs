//! A call's SQL transactions, and how they end with it.
//!
//! They are committed one after another, before Andon's own commit. Each carries a record for the
//! [`ledger`], so that a crash in between does not change a database twice.

use andon_model::{Cause, Effects, Failure, Name, Seq, Verdict};
use andon_sql::{CallId, Fault, Transaction};
use anyhow::{Result, bail};

use crate::{grants::Grants, ledger};

/// What is needed to commit a call's transactions.
pub(crate) struct CommitPlan {
    pub call: CallId,
    /// The number for its partial records. It is that of the event's first job, which every later
    /// replay knows too.
    pub first_seq: Seq,
    /// The databases that an earlier call has changed, where this one is rolled back.
    pub skip: Vec<Name>,
    /// Whether the job may have had a call before whose end was never seen.
    pub is_in_doubt: bool,
}

#[derive(Default)]
pub(crate) struct Transactions {
    /// With the name of each one's database, in the order in which they began.
    pub open: Vec<(Name, Transaction)>,
    /// The first statement that failed. Whatever the guest makes of it, nothing can be committed.
    pub fault: Option<Fault>,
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

/// A transaction, and the ledger record that commits with it.
struct RecordedTransaction {
    database: Name,
    transaction: Transaction,
    call: CallId,
    record: Vec<u8>,
}

impl Transactions {
    /// Commits nothing. Returns the verdict, unless it is a success and a statement has failed.
    pub(crate) async fn roll_back(self, verdict: Verdict) -> Verdict {
        for (_, transaction) in self.open {
            transaction.roll_back().await;
        }
        match (verdict, self.fault) {
            (Verdict::Done(_), Some(fault)) => {
                failed("a statement failed, so nothing was committed", &fault)
            }
            (verdict, _) => verdict,
        }
    }

    /// Commits if the call and all its statements succeeded, and otherwise rolls back.
    ///
    /// `Err` means that it is not known whether a commit happened.
    pub(crate) async fn end(
        self,
        verdict: Verdict,
        grants: &Grants,
        plan: &CommitPlan,
    ) -> Result<Verdict> {
        let (Verdict::Done(effects), None) = (&verdict, &self.fault) else {
            let verdict = self.roll_back(verdict).await;
            if plan.is_in_doubt {
                // It may have failed on what its last run was still committing when this one began.
                return recorded_or(verdict, grants, plan.call).await;
            }
            return Ok(verdict);
        };

        match self.commit_all(effects, grants, plan).await? {
            Commit::New => Ok(verdict),
            Commit::Repeated => recorded_or(verdict, grants, plan.call).await,
            Commit::Failed { database, fault } => {
                Ok(failed(&format!("{database} did not commit"), &fault))
            }
            // A commit can lose its connection every time, as to a proxy that takes no large
            // packet. If that were always free, the event would hold up its key for ever. So from
            // the second time on it spends an attempt, provided that the database is there to say
            // that it has no record.
            Commit::InDoubt { database, fault } if plan.is_in_doubt => {
                let verdict = failed(
                    &format!("the connection to {database} was lost in the commit"),
                    &fault,
                );
                recorded_or(verdict, grants, plan.call).await
            }
            Commit::InDoubt { database, fault } => {
                bail!("{database} may or may not have committed: {fault}")
            }
        }
    }

    /// Stops at the first that fails. The rest are then dropped, and so rolled back.
    async fn commit_all(
        self,
        effects: &Effects,
        grants: &Grants,
        plan: &CommitPlan,
    ) -> Result<Commit> {
        let partial_call = CallId {
            seq: plan.first_seq,
            ..plan.call
        };
        let mut recorded = Vec::new();
        let mut unrecorded = Vec::new();
        for (database, transaction) in self.open {
            if plan.skip.contains(&database) {
                transaction.roll_back().await;
            } else if grants.records_calls_in(&database) {
                recorded.push(RecordedTransaction {
                    database,
                    transaction,
                    call: partial_call,
                    record: Vec::new(),
                });
            } else {
                unrecorded.push((database, transaction));
            }
        }

        // Only the last record holds the effects, since it shows that all the others are committed.
        if let Some(last) = recorded.last_mut() {
            last.call = plan.call;
            last.record = ledger::encode(effects)?;
            // Before any commit, so that a call that can never be recorded changes no database.
            if let Err(fault) = last.transaction.check_record_size(last.record.len()) {
                return Ok(Commit::Failed {
                    database: last.database.clone(),
                    fault,
                });
            }
        }

        for (database, transaction) in unrecorded {
            if let Err(fault) = transaction.commit().await {
                return Ok(Commit::Failed { database, fault });
            }
        }
        let always_record = plan.is_in_doubt || recorded.len() > 1 || !plan.skip.is_empty();
        let mut commit = Commit::New;
        for RecordedTransaction {
            database,
            transaction,
            call,
            record,
        } in recorded
        {
            match transaction.commit_as(call, record, always_record).await {
                Ok(true) => {}
                Ok(false) => commit = Commit::Repeated,
                Err(fault @ Fault::Lost(_)) => return Ok(Commit::InDoubt { database, fault }),
                Err(fault) => return Ok(Commit::Failed { database, fault }),
            }
        }
        Ok(commit)
    }
}

/// The verdict, unless it turns out that a run of this job has committed all its SQL.
async fn recorded_or(verdict: Verdict, grants: &Grants, call: CallId) -> Result<Verdict> {
    let recorded = ledger::look_up(grants, call, &[call.seq]).await?;
    Ok(recorded.effects.map_or(verdict, Verdict::Done))
}

fn failed(what: &str, fault: &Fault) -> Verdict {
    let reason = format!("{what}: {fault}");
    if fault.may_pass() {
        Verdict::Retry(Failure::new(Cause::Retry, reason))
    } else {
        Verdict::Reject(Failure::new(Cause::Reject, reason))
    }
}

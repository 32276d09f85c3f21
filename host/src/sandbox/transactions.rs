//! A call's SQL transactions, and how they end with it.
//!
//! They are committed before Andon's own commit, one after another. Each records that the call was
//! made, and the last also what the call did inside Andon. If the job runs again, as after a crash in
//! between, those effects are taken in place of a call.

use anyhow::{Context, Result, bail};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use super::{Effects, Grants, Verdict};
use crate::{
    event::Name,
    sql::{CallId, Fault, Transaction},
    store::{Cause, Failure, Store},
};

/// The first byte of what is recorded.
const FORMAT: u8 = 1;

pub fn ledger_scope(store: &Store, plugin: &str) -> u64 {
    xxh3_64_with_seed(plugin.as_bytes(), store.id())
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

    /// The effects of the call, if its SQL has all been committed.
    pub async fn recorded(&self, call: CallId) -> Result<Option<Effects>> {
        for (name, pool) in self.databases.iter().filter(|(_, pool)| pool.records()) {
            let found =
                pool.recorded(call).await.with_context(|| format!("cannot tell whether {name} has had a call"))?;
            match found.as_deref() {
                None | Some([]) => {}
                Some([FORMAT, effects @ ..]) => return Ok(Some(postcard::from_bytes(effects)?)),
                Some(_) => bail!("a call in {name} was recorded by a newer Andon"),
            }
        }
        Ok(None)
    }
}

impl Transactions {
    /// Commits if the call succeeded. With no `call`, it rolls back in any case. `again` says that it may have run before.
    ///
    /// `Err` means that it is not known whether a commit happened.
    pub async fn end(self, verdict: Verdict, grants: &Grants, call: Option<CallId>, again: bool) -> Result<Verdict> {
        let Self { open, fault } = self;
        let verdict = match (verdict, fault) {
            (Verdict::Done(_), Some(fault)) => failed("a statement failed, so nothing was committed", &fault),
            (verdict, _) => verdict,
        };
        let (Verdict::Done(effects), Some(call)) = (&verdict, call) else {
            for (_, transaction) in open {
                transaction.roll_back().await;
            }
            // It may have failed on what its last run was still committing when this one began.
            let recorded = match call.filter(|_| again) {
                Some(call) => grants.recorded(call).await?,
                None => None,
            };
            return Ok(recorded.map_or(verdict, Verdict::Done));
        };

        let records = |name: &Name| grants.databases.get(name).is_some_and(|pool| pool.records());
        let (recording, others): (Vec<_>, Vec<_>) = open.into_iter().partition(|(name, _)| records(name));
        let (total, several) = (others.len() + recording.len(), recording.len() > 1);
        let mut repeated = false;
        for (place, (name, transaction)) in (1..).zip(others.into_iter().chain(recording)) {
            let committed = if records(&name) {
                let record = if place == total { postcard::to_extend(effects, vec![FORMAT])? } else { Vec::new() };
                transaction.commit_as(call, record, again || several).await
            } else {
                transaction.commit().await.map(|()| true)
            };
            match committed {
                Ok(new) => repeated |= !new,
                Err(Fault::Lost(why)) if records(&name) => bail!("{name} may or may not have committed: {why}"),
                Err(fault) => return Ok(failed(&format!("{name} did not commit"), &fault)),
            }
        }
        let recorded = if repeated { grants.recorded(call).await? } else { None };
        Ok(recorded.map_or(verdict, Verdict::Done))
    }
}

fn failed(what: &str, fault: &Fault) -> Verdict {
    match fault {
        Fault::Failed(_) | Fault::Lost(_) => Verdict::Retry(Failure::new(Cause::Retry, format!("{what}: {fault}"))),
        _ => Verdict::Reject(Failure::new(Cause::Reject, format!("{what}: {fault}"))),
    }
}

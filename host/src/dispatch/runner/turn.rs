//! One job's call, from its start to a verdict that nothing can change any more.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::{
    dispatch::{Committed, cascade::Cascades},
    sandbox::{Cells, Committing, Instance, Verdict, replayed_from},
    sql::CallId,
    store::{Job, Store},
};

/// What all of a runner's calls share.
pub(super) struct Turns {
    pub store: Store,
    pub cells: Arc<Cells>,
    pub cascades: Arc<Cascades>,
    pub committed: Arc<Committed>,
    pub ledger_scope: u64,
}

impl Turns {
    /// `again` says that the job's SQL may have been committed already.
    pub(super) async fn take(
        &self,
        instance: Box<Instance>,
        job: &Job,
        again: bool,
    ) -> (Box<Instance>, Result<Verdict>) {
        let (instance, verdict) = match instance.grants().uses_sql() {
            true => Box::pin(self.call_with_sql(instance, job, again)).await,
            false => self.call(instance, job).await,
        };
        let verdict = match verdict {
            Ok(Verdict::Done(effects)) => self
                .cells
                .settle_alerts(&job.event, effects)
                .map(Verdict::Done),
            other => other,
        };
        (instance, verdict)
    }

    async fn call(&self, instance: Box<Instance>, job: &Job) -> (Box<Instance>, Result<Verdict>) {
        let (instance, verdict) = instance.handle(job.event.clone(), job.attempt()).await;
        if let Ok(Verdict::Done(effects)) = &verdict
            && let Err(failure) = self.cascades.admit(&job.event, effects.undelayed_emits())
        {
            return (instance, Ok(Verdict::Reject(failure)));
        }
        (instance, verdict)
    }

    async fn call_with_sql(
        &self,
        instance: Box<Instance>,
        job: &Job,
        again: bool,
    ) -> (Box<Instance>, Result<Verdict>) {
        // Once its row is on disk, the job keeps its number and its place through any crash.
        self.committed.reach(job.seq).await;
        let (grants, event) = (instance.grants().clone(), job.event.fingerprint().rest);
        let call = CallId {
            scope: self.ledger_scope,
            seq: job.seq,
            event,
        };
        let mut earlier_seqs: Vec<_> = replayed_from(&job.event).collect();
        let first_seq = earlier_seqs.first().copied().unwrap_or(job.seq);
        earlier_seqs.extend(again.then_some(job.seq));
        earlier_seqs.dedup();
        let recorded = match grants.recorded(call, &earlier_seqs).await {
            Ok(recorded) => recorded,
            Err(error) => return (instance, Err(error)),
        };
        if let Some(effects) = recorded.effects {
            return (instance, Ok(Verdict::Done(effects)));
        }
        let committing = Committing {
            call,
            first_seq,
            skip: recorded.partly_in,
        };
        let (mut instance, verdict) = self.call(instance, job).await;
        let transactions = instance.take_transactions();
        // Another host may have made this call since, so long ago that its record is gone.
        if !self.store.is_leased() {
            return (
                instance,
                Err(anyhow!(
                    "the host's lease ran out during a call, so its SQL is rolled back"
                )),
            );
        }
        (
            instance,
            async {
                transactions
                    .end(verdict?, &grants, Some(committing), again)
                    .await
            }
            .await,
        )
    }
}

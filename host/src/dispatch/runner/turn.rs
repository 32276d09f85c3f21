//! One job's call, from its start to a verdict that nothing can change any more.

use std::sync::Arc;

use anyhow::{Result, anyhow};

use crate::{
    dispatch::{Committed, cascade::Cascades},
    sandbox::{Cells, Instance, Verdict},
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
            Ok(Verdict::Done(effects)) => self.cells.settle_alerts(&job.event, effects).map(Verdict::Done),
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

    async fn call_with_sql(&self, instance: Box<Instance>, job: &Job, again: bool) -> (Box<Instance>, Result<Verdict>) {
        // Once its row is on disk, the job keeps its number and its place through any crash.
        self.committed.reach(job.seq).await;
        let (grants, event) = (instance.grants().clone(), job.event.fingerprint().rest);
        let call = CallId { scope: self.ledger_scope, seq: job.seq, event };
        if again && let Some(recorded) = grants.recorded(call).await.transpose() {
            return (instance, recorded.map(Verdict::Done));
        }
        let (mut instance, verdict) = self.call(instance, job).await;
        let transactions = instance.take_transactions();
        // Another host may have made this call since, so long ago that its record is gone.
        if !self.store.is_leased() {
            return (instance, Err(anyhow!("the host's lease ran out during a call, so its SQL is rolled back")));
        }
        (instance, async { transactions.end(verdict?, &grants, Some(call), again).await }.await)
    }
}

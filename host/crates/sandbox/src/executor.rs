//! Runs the engine's calls on one version's instances, and commits their SQL.

use std::{cell::RefCell, sync::Arc, time::Duration};

use andon_engine::{Call, CallReport, Executor};
use andon_model::{Verdict, replayed_from};
use andon_sql::CallId;
use anyhow::{Result, ensure};
use futures_util::future::LocalBoxFuture;

use crate::{
    grants::Grants,
    instance::Instance,
    ledger::{self, ledger_scope},
    pool::Pool,
    transactions::CommitPlan,
};

pub(crate) struct WasmExecutor {
    grants: Arc<Grants>,
    pool: RefCell<Pool>,
}

impl WasmExecutor {
    pub(crate) fn new(grants: Arc<Grants>, pool: Pool) -> Self {
        Self {
            grants,
            pool: RefCell::new(pool),
        }
    }

    /// Makes the call and commits its SQL, unless the ledger shows that both have been done before.
    async fn call_with_sql(&self, instance: &mut Instance, call: &Call) -> Result<Verdict> {
        let job = &call.job;
        let id = CallId {
            scope: ledger_scope(call.store_id(), &self.grants.name),
            seq: job.seq,
            event: job.event.fingerprint().rest,
        };
        let mut earlier_seqs: Vec<_> = replayed_from(&job.event).collect();
        let first_seq = earlier_seqs.first().copied().unwrap_or(job.seq);
        if call.is_in_doubt {
            earlier_seqs.push(job.seq);
        }
        earlier_seqs.dedup();
        let recorded = ledger::look_up(&self.grants, id, &earlier_seqs).await?;
        if let Some(effects) = recorded.effects {
            return Ok(Verdict::Done(effects));
        }

        let verdict = call_guest(instance, call).await;
        // Taken before any return, so that the instance's next call cannot inherit them.
        let transactions = instance.take_transactions();
        // Another host may have made this call since, so long ago that its record is gone.
        ensure!(
            call.is_leased(),
            "the host's lease ran out during a call, so its SQL is rolled back"
        );
        let plan = CommitPlan {
            call: id,
            first_seq,
            skip: recorded.partly_in,
            is_in_doubt: call.is_in_doubt,
        };
        transactions.end(verdict?, &self.grants, &plan).await
    }
}

impl Executor for WasmExecutor {
    fn call<'a>(&'a self, call: &'a Call) -> LocalBoxFuture<'a, CallReport> {
        Box::pin(async move {
            let mut instance = self.pool.borrow_mut().take(&call.job.event.tenant);
            let verdict = if self.grants.uses_sql() {
                // Boxed, so that calls with no SQL do not carry its size.
                Box::pin(self.call_with_sql(&mut instance, call)).await
            } else {
                call_guest(&mut instance, call).await
            };
            let memory_bytes = instance.memory_bytes();
            self.pool.borrow_mut().put(instance);
            CallReport {
                verdict,
                memory_bytes,
            }
        })
    }

    fn drop_idle(&self) -> Option<Duration> {
        self.pool.borrow_mut().sweep()
    }

    fn retire(&self) {
        self.pool.borrow_mut().close();
    }
}

async fn call_guest(instance: &mut Instance, call: &Call) -> Result<Verdict> {
    let Some(data) = call.input()? else {
        return Ok(Verdict::Cancelled);
    };
    let verdict = instance
        .handle(&call.job.event, data, call.job.attempt())
        .await?;
    call.conclude(verdict)
}

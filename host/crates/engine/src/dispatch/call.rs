//! One job's call, from its start to a verdict that nothing can change any more.

use std::{future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use andon_model::{Job, Seq, Verdict};
use anyhow::Result;
use futures_util::future::LocalBoxFuture;

use super::lanes::Ticket;
use crate::{
    alerts,
    executor::{Call, CallReport, Executor, Plugin},
    runtime::Runtime,
    watermarks::Durable,
};

/// A call that runs longer than this at a stretch is computing, and not waiting.
const COMPUTING_AFTER: Duration = Duration::from_millis(2);
/// With this, a throttled call gets an eighth of a core.
const REST_TIMES_AS_LONG: u32 = 7;
/// A stretch may have been long only because the machine is busy.
const LONGEST_REST: Duration = Duration::from_millis(100);

pub(super) type RunningCall = LocalBoxFuture<'static, EndedCall>;

pub(super) struct PlannedCall {
    pub ticket: Ticket,
    pub call: Call,
    pub plugin: Arc<dyn Plugin>,
    pub executor: Rc<dyn Executor>,
    pub durable: Arc<Durable>,
    /// Its job is on disk once `durable` has reached this number.
    pub durable_at: Seq,
    /// On the steady clock.
    pub began: Duration,
}

pub(super) struct EndedCall {
    pub ticket: Ticket,
    pub job: Job,
    pub plugin: Arc<dyn Plugin>,
    pub verdict: Result<Verdict>,
    pub memory_bytes: usize,
    pub began: Duration,
}

impl PlannedCall {
    pub(super) async fn run(self) -> EndedCall {
        let Self {
            ticket,
            call,
            plugin,
            executor,
            durable,
            durable_at,
            began,
        } = self;
        // What a call commits elsewhere is recorded under its job's number. Only once its row is
        // on disk does the job keep that number, and its place, through a crash.
        if plugin.info().uses_sql {
            durable.until_job_is_on_disk(durable_at).await;
        }
        let CallReport {
            verdict,
            memory_bytes,
        } = executor.call(&call).await;
        let verdict = verdict.and_then(|verdict| settle_alerts(&call, verdict));
        EndedCall {
            ticket,
            job: call.job,
            plugin,
            verdict,
            memory_bytes,
            began,
        }
    }
}

fn settle_alerts(call: &Call, mut verdict: Verdict) -> Result<Verdict> {
    if let Verdict::Done(effects) = &mut verdict
        && !effects.acts.is_empty()
    {
        let now_ms = call.context.services.now().wall_ms;
        alerts::settle(&call.context.state, &call.job.event, effects, now_ms)?;
    }
    Ok(verdict)
}

/// Makes a call rest whenever it has computed for a while, so that a plugin whose breaker is open
/// cannot take a whole core with its probes. The call's time limit does not count the rests.
pub(super) async fn throttled(mut call: RunningCall, runtime: Arc<dyn Runtime>) -> EndedCall {
    loop {
        let stretch = poll_fn(|context| {
            let began = runtime.now().steady;
            let progress = call.as_mut().poll(context);
            let took = runtime.now().steady - began;
            if progress.is_pending() && took < COMPUTING_AFTER {
                Poll::Pending
            } else {
                Poll::Ready((progress, took))
            }
        });
        match stretch.await {
            (Poll::Ready(ended), _) => return ended,
            (Poll::Pending, took) => {
                runtime
                    .sleep(LONGEST_REST.min(took * REST_TIMES_AS_LONG))
                    .await
            }
        }
    }
}

//! Turns a call's verdict into its job's fate, and keeps score of the version. No I/O and no clock.

use super::{Fate, Health, breaker::Breaker, retry};
use crate::{
    clock::Now,
    config::Policy,
    sandbox::Verdict,
    store::{Cause, Failure, Progress, Seq},
};

/// How many events a new version may fail or reject before its first success.
const PROBATION_EVENTS: usize = 20;

/// The score of one version.
#[derive(Default)]
pub(super) struct Judge {
    pub breaker: Breaker,
    /// `Some` until the first success of a version on probation.
    suspects: Option<Vec<Seq>>,
    succeeded: bool,
}

impl Judge {
    pub(super) fn new(probation: bool) -> Self {
        Self {
            suspects: probation.then(Vec::new),
            ..Self::default()
        }
    }

    pub(super) fn end_probation(&mut self) {
        self.suspects = None;
    }

    pub(super) fn suspects(&self) -> Vec<Seq> {
        self.suspects.clone().unwrap_or_default()
    }

    pub(super) fn health(&self) -> Health {
        if self
            .suspects
            .as_ref()
            .is_some_and(|suspects| suspects.len() >= PROBATION_EVENTS)
        {
            Health::Condemned
        } else if self.breaker.is_open() {
            Health::BreakerOpen
        } else if self.succeeded {
            Health::Healthy
        } else {
            Health::Unknown
        }
    }

    /// A `lossy` event gets no retries.
    pub(super) fn rule(
        &mut self,
        seq: Seq,
        progress: &mut Progress,
        verdict: Verdict,
        policy: &Policy,
        lossy: bool,
        now: Now,
    ) -> Fate {
        let now_ms = now.wall_ms;
        let failure = match verdict {
            Verdict::Done(effects) => {
                if self.health() != Health::Condemned {
                    self.end_probation();
                }
                self.succeeded = true;
                self.breaker.close();
                return Fate::Done(effects);
            }
            Verdict::Cancelled => return Fate::Cancelled,
            Verdict::Reject(failure) => {
                self.suspect(seq);
                progress.attempts_ms.push(now_ms);
                return Fate::Dead(failure);
            }
            Verdict::Defer { delay_ms } if retry::spare(progress, delay_ms.max(1), now_ms) => {
                return Fate::Waiting(Failure::new(
                    Cause::Retry,
                    format!("deferred by {delay_ms} ms"),
                ));
            }
            Verdict::Defer { .. } => Failure::new(Cause::Retry, "deferred for more than a day"),
            Verdict::Retry(failure) => failure,
        };

        self.suspect(seq);
        self.breaker.fail(seq, policy.breaker, now.steady_ms);
        // A trap or a passed limit says more about the event than about an outage.
        let outage =
            self.breaker.is_open() && matches!(failure.cause, Cause::Retry | Cause::Timeout);
        let schedule = if lossy { &[][..] } else { &policy.retry };
        if (outage && !lossy && retry::spare(progress, 0, now_ms))
            || retry::spend(progress, schedule, now_ms)
        {
            Fate::Waiting(failure)
        } else {
            Fate::Dead(failure)
        }
    }

    fn suspect(&mut self, seq: Seq) {
        if let Some(suspects) = self
            .suspects
            .as_mut()
            .filter(|suspects| !suspects.contains(&seq))
        {
            suspects.push(seq);
        }
    }
}

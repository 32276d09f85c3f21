//! Turns a call's verdict into its job's disposition, and keeps score of the version that made it.

use andon_model::{Cause, Disposition, Failure, Now, Policy, Progress, Seq, Verdict};

use super::{breaker::Breaker, messages::Health, retry};

/// How many events a new version may fail or reject before its first success.
const PROBATION_EVENTS: usize = 20;

#[derive(Default)]
pub(super) struct VersionHealth {
    pub breaker: Breaker,
    /// The jobs that it has failed or rejected. `Some` while it is on probation.
    suspects: Option<Vec<Seq>>,
    has_succeeded: bool,
}

impl VersionHealth {
    pub(super) fn new(on_probation: bool) -> Self {
        Self {
            suspects: on_probation.then(Vec::new),
            ..Self::default()
        }
    }

    pub(super) fn end_probation(&mut self) {
        self.suspects = None;
    }

    pub(super) fn suspects(&self) -> &[Seq] {
        self.suspects.as_deref().unwrap_or_default()
    }

    pub(super) fn health(&self) -> Health {
        if self.suspects().len() >= PROBATION_EVENTS {
            Health::FailedProbation
        } else if self.breaker.is_open() {
            Health::BreakerOpen
        } else if self.has_succeeded {
            Health::Healthy
        } else {
            Health::Unknown
        }
    }

    /// An event that `is_lossy` gets no retries.
    pub(super) fn dispose(
        &mut self,
        seq: Seq,
        progress: &mut Progress,
        verdict: Verdict,
        policy: &Policy,
        is_lossy: bool,
        now: Now,
    ) -> Disposition {
        let failure = match verdict {
            Verdict::Done(effects) => {
                self.succeed();
                return Disposition::Done(effects);
            }
            Verdict::Cancelled => return Disposition::Cancelled,
            Verdict::Reject(failure) => {
                self.suspect(seq);
                progress.attempts_ms.push(now.wall_ms);
                return Disposition::Dead(failure);
            }
            Verdict::Defer { delay_ms } => {
                let is_postponed = retry::postpone(progress, delay_ms.max(1), now.wall_ms);
                if is_postponed {
                    let reason = format!("deferred by {delay_ms} ms");
                    return Disposition::Waiting(Failure::new(Cause::Retry, reason));
                }
                Failure::new(Cause::Retry, "deferred for more than a day")
            }
            Verdict::Retry(failure) => failure,
        };

        self.suspect(seq);
        self.breaker.fail(seq, policy.breaker, now.steady_ms());
        // A trap or a passed limit says more about the event than about an outage.
        let is_outage =
            self.breaker.is_open() && matches!(failure.cause, Cause::Retry | Cause::Timeout);
        if is_outage && !is_lossy {
            let is_postponed = retry::postpone(progress, 0, now.wall_ms);
            if is_postponed {
                return Disposition::Waiting(failure);
            }
        }
        let schedule = if is_lossy { &[][..] } else { &policy.retry };
        let runs_again = retry::spend_attempt(progress, schedule, now.wall_ms);
        if runs_again {
            Disposition::Waiting(failure)
        } else {
            Disposition::Dead(failure)
        }
    }

    fn succeed(&mut self) {
        // A call that was still running when the probation was failed does not undo that.
        if self.health() != Health::FailedProbation {
            self.end_probation();
        }
        self.has_succeeded = true;
        self.breaker.close();
    }

    fn suspect(&mut self, seq: Seq) {
        if let Some(suspects) = &mut self.suspects
            && !suspects.contains(&seq)
        {
            suspects.push(seq);
        }
    }
}

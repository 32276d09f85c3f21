//! Stops a plugin from spending its events' attempts while everything fails.
//!
//! Once enough different events in a row have failed, the breaker opens. Then only one call at a
//! time is made, as a probe, with a growing pause in between. Its times are on the steady clock.

use andon_model::Seq;
use foldhash::HashSet;

const FIRST_BACKOFF_MS: i64 = 250;
const MAX_BACKOFF_MS: i64 = 30_000;

#[derive(Default)]
pub(super) struct Breaker {
    /// The different jobs that have failed since the last success.
    failed: HashSet<Seq>,
    open: Option<Open>,
}

struct Open {
    probe_ms: i64,
    backoff_ms: i64,
}

impl Breaker {
    /// While the breaker is open: when the next probe may start.
    pub(super) fn probe_ms(&self) -> Option<i64> {
        self.open.as_ref().map(|open| open.probe_ms)
    }

    pub(super) fn is_open(&self) -> bool {
        self.open.is_some()
    }

    pub(super) fn close(&mut self) {
        if !self.failed.is_empty() {
            *self = Self::default();
        }
    }

    /// With a `threshold` of 0 it never opens.
    pub(super) fn fail(&mut self, seq: Seq, threshold: usize, now_ms: i64) {
        let backoff_ms = match &self.open {
            // A call that was already running when the breaker opened is no probe.
            Some(open) if now_ms < open.probe_ms => return,
            Some(open) => MAX_BACKOFF_MS.min(open.backoff_ms * 2),
            None if threshold == 0 => return,
            None => {
                self.failed.insert(seq);
                if self.failed.len() < threshold {
                    return;
                }
                FIRST_BACKOFF_MS
            }
        };
        self.open = Some(Open {
            probe_ms: now_ms + backoff_ms,
            backoff_ms,
        });
    }
}

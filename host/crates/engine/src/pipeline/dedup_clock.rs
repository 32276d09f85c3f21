//! Decides when time counts towards the dedup window.
//!
//! A duplicate cannot arrive while its queue is out of reach, so the window waits for it. But only
//! the passing of the window frees the room that uids take, so it must not wait for ever, and never
//! while that room is needed.

use std::time::Duration;

use super::signals::Gate;

/// For how many windows a queue may be out of reach before the window moves on without it: a week
/// by default.
const MAX_OUTAGE_WINDOWS: u32 = 7;

pub(super) struct DedupClock {
    max_outage: Duration,
    queue_down_since: Option<Duration>,
}

impl DedupClock {
    pub(super) fn new(window: Duration) -> Self {
        Self {
            max_outage: window.saturating_mul(MAX_OUTAGE_WINDOWS),
            queue_down_since: None,
        }
    }

    /// Whether time counts towards the window now. Also records when a queue outage begins and
    /// ends.
    pub(super) fn runs(&mut self, gate: &Gate, all_queues_up: bool, now: Duration) -> bool {
        if all_queues_up {
            self.queue_down_since = None;
        }
        match gate {
            Gate::Failing(_) => false,
            Gate::Full(_) => true,
            Gate::Open if all_queues_up => true,
            Gate::Open => {
                let down_since = *self.queue_down_since.get_or_insert(now);
                now - down_since > self.max_outage
            }
        }
    }
}

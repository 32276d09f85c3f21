//! The halts that a runner is under. They may overlap, and the last to end resumes it.

use std::time::Duration;

use andon_model::Seq;
use tokio::sync::oneshot;

/// How long a halt waits for running calls. The rest are dropped, at no cost to their events.
const GRACE: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct Halts {
    count: usize,
    unanswered: Vec<oneshot::Sender<Vec<Seq>>>,
    /// On the steady clock.
    grace_ends: Duration,
    /// Whether anyone has been told that the runner stands still, and so may have changed its rows.
    was_reached: bool,
}

impl Halts {
    pub(super) fn is_halted(&self) -> bool {
        self.count > 0
    }

    pub(super) fn begin(&mut self, reply: oneshot::Sender<Vec<Seq>>, now: Duration) {
        if self.count == 0 {
            self.grace_ends = now + GRACE;
        }
        self.count += 1;
        self.unanswered.push(reply);
    }

    pub(super) fn grace_ends(&self) -> Option<Duration> {
        self.is_halted().then_some(self.grace_ends)
    }

    pub(super) fn reach(&mut self, suspects: &[Seq]) {
        self.was_reached = true;
        for reply in self.unanswered.drain(..) {
            // One who has stopped waiting has sent its resume already.
            let _ = reply.send(suspects.to_vec());
        }
    }

    /// Returns whether the runner now resumes, and must read its jobs afresh.
    pub(super) fn end_one(&mut self) -> bool {
        self.count -= 1;
        self.count == 0 && std::mem::take(self).was_reached
    }
}

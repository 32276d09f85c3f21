//! A runner's failures that are the host's and not the plugin's, such as a store that cannot be read.
//!
//! They spend no attempt. The runner rests, tries again, and is reported as stalled meanwhile.

use std::time::Duration;

use andon_model::Seq;
use anyhow::{Error, anyhow};

use crate::stalls::StallWatch;

const REST: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Work {
    ReadingBacklog,
    BookingRate,
    Job(Seq),
}

pub(super) struct HostFailures {
    /// What last failed, until that very work succeeds. Other work may succeed between its tries.
    failing: Option<Work>,
    /// On the steady clock.
    rest_ends: Duration,
    stall: StallWatch,
}

impl HostFailures {
    pub(super) fn new(stall: StallWatch) -> Self {
        Self {
            failing: None,
            rest_ends: Duration::ZERO,
            stall,
        }
    }

    pub(super) fn rest_ends(&self) -> Duration {
        self.rest_ends
    }

    pub(super) fn failed(&mut self, work: Work, error: &Error, now: Duration) {
        self.failing = Some(work);
        self.rest_ends = now + REST;
        self.stall.failed(&anyhow!(
            "{error:#}; its events wait, and no attempt is spent"
        ));
    }

    pub(super) fn succeeded(&mut self, work: Work) {
        if self.failing == Some(work) {
            self.forget();
        }
    }

    pub(super) fn forget(&mut self) {
        self.failing = None;
        self.stall.recovered();
    }
}

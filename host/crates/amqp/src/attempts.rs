//! A link's attempts to connect: each failure is reported, waited out, and followed by the next
//! URL.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use tokio_util::sync::CancellationToken;

use crate::{
    context::BrokerContext,
    link::Link,
    status::{LinkId, LinkState},
};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// The link is in the reports until this is dropped.
pub(crate) struct Attempts {
    context: Arc<BrokerContext>,
    pub id: LinkId,
    pub stop: CancellationToken,
    failures: usize,
    backoff: Duration,
    /// When the latest attempt began.
    began: Instant,
}

impl Attempts {
    pub fn new(context: Arc<BrokerContext>, id: LinkId, stop: CancellationToken) -> Self {
        context.statuses.set_state(&id, LinkState::Connecting);
        Self {
            context,
            id,
            stop,
            failures: 0,
            backoff: FIRST_BACKOFF,
            began: Instant::now(),
        }
    }

    pub fn set_state(&self, state: LinkState) {
        self.context.statuses.set_state(&self.id, state);
    }

    /// `None` if the link is stopped first.
    pub async fn connect(&mut self) -> Result<Option<Link>> {
        self.began = Instant::now();
        let label = format!("andon {} {}", self.context.service, self.id.name);
        let connect = self.context.endpoints.connect(self.failures, label);
        self.stop.run_until_cancelled(connect).await.transpose()
    }

    /// Reports the failure, and waits until the next attempt is due.
    pub async fn back_off(&mut self, error: &Error) {
        self.set_state(LinkState::Down(describe(error)));
        self.context.statuses.set_queue_depth(&self.id, None);
        self.failures += 1;

        let has_lasted = self.began.elapsed() > MAX_BACKOFF;
        self.backoff = if has_lasted {
            FIRST_BACKOFF
        } else {
            MAX_BACKOFF.min(self.backoff * 2)
        };
        // Links fail together, and jitter keeps them from all coming back at one instant.
        let wait = self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0);
        self.stop
            .run_until_cancelled(tokio::time::sleep(wait))
            .await;
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.context.statuses.remove(&self.id);
    }
}

/// Gives each cause once, although the text of a lapin error ends with that of its cause.
fn describe(error: &Error) -> String {
    let mut chain: Vec<String> = error.chain().map(ToString::to_string).collect();
    chain.dedup_by(|cause, outer| outer.ends_with(cause.as_str()));
    chain.join(": ")
}

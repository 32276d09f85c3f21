//! Knows whether a queue has been read up to the depth that it had when its link came up.
//!
//! Until then, an event that would cancel an overdue timer may still be in the queue, so the host
//! holds such timers back.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    link::{Link, with_timeout},
    status::{CAUGHT_UP_LASTS, LinkId, LinkStatuses},
    topology::{inspect_queue, short_string},
};

const CHECK_EVERY: Duration = Duration::from_millis(20);
const CONFIRM_EVERY: Duration = Duration::from_millis(250);
/// When nothing has come for this long the queue is asked again, since its messages may have
/// expired or been purged.
const MEASURE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(crate) struct CatchUp<'a> {
    statuses: &'a LinkStatuses,
    link: &'a Link,
    id: &'a LinkId,
    /// The link has caught up once it has committed this many messages.
    target: u64,
}

impl<'a> CatchUp<'a> {
    /// Call this before consuming, when nothing is on its way and so the queue's depth is exact.
    pub async fn begin(statuses: &'a LinkStatuses, link: &'a Link, id: &'a LinkId) -> Result<Self> {
        let mut catch_up = Self {
            statuses,
            link,
            id,
            target: 0,
        };
        catch_up.target = catch_up.measure(0).await?;
        Ok(catch_up)
    }

    /// Runs until it is dropped.
    pub async fn run(mut self) -> Result<()> {
        loop {
            self.reach_target().await?;
            let mut confirmed = Instant::now();
            while confirmed.elapsed() < CAUGHT_UP_LASTS {
                confirmed = Instant::now();
                self.statuses.confirm_caught_up(self.id, confirmed);
                tokio::time::sleep(CONFIRM_EVERY).await;
            }
            // What the broker has sent meanwhile is no longer in the queue's depth, so it is read
            // off the socket first.
            tokio::time::sleep(CONFIRM_EVERY).await;
            self.target = self.measure(1).await?;
        }
    }

    async fn reach_target(&mut self) -> Result<()> {
        let mut committed = self.link.deliveries.committed_messages.load(Relaxed);
        let mut last_progress = Instant::now();
        while committed < self.target {
            tokio::time::sleep(CHECK_EVERY).await;
            let before = committed;
            committed = self.link.deliveries.committed_messages.load(Relaxed);
            if committed > before {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > MEASURE_AGAIN_AFTER {
                self.target = self.target.min(self.measure(1).await?);
                last_progress = Instant::now();
            }
        }
        Ok(())
    }

    /// How many messages the link will have committed once it has read all that is in the queue
    /// now. `own_consumers` is how many of the queue's consumers are this link's.
    async fn measure(&self, own_consumers: u32) -> Result<u64> {
        let ask = async {
            let channel = self.link.connection.create_channel().await?;
            // A user may be allowed to consume and not to ask.
            Ok(inspect_queue(&channel, short_string(&self.id.name)?)
                .await
                .ok())
        };
        let queue = with_timeout(ask).await?;
        let delivered = self.link.deliveries.delivered_messages.load(Relaxed);
        let Some(queue) = queue else {
            return Ok(delivered);
        };
        // Another consumer, such as a host that froze, may hold messages that the depth leaves out.
        let may_be_held = delivered == 0 && queue.consumer_count() > own_consumers;
        let remaining = queue.message_count().max(u32::from(may_be_held));
        Ok(delivered + u64::from(remaining))
    }
}

impl Drop for CatchUp<'_> {
    fn drop(&mut self) {
        self.statuses.clear_caught_up(self.id);
    }
}

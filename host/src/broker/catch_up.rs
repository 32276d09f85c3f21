//! Knows whether a queue has been read up to the depth that it had when its link came up.
//!
//! Until then, an event that would cancel an overdue timer may still be in the queue. See `timer_hold.rs`.

use std::{
    sync::atomic::Ordering::Relaxed,
    time::{Duration, Instant},
};

use anyhow::Result;
use lapin::{options::QueueDeclareOptions, types::FieldTable};

use super::{
    Broker,
    attempts::LinkName,
    link::{Link, promptly},
    topology::short,
};

const CHECK_EVERY: Duration = Duration::from_millis(20);
const CONFIRM_EVERY: Duration = Duration::from_millis(250);
/// A link is caught up only while it keeps confirming that. A longer gap means that the whole process has stood
/// still, and its queue has filled meanwhile.
pub(super) const CONFIRMATION_LASTS: Duration = Duration::from_millis(1500);
/// When nothing has come for this long the queue is asked again, since its messages may have expired or been purged.
const MEASURE_AGAIN_AFTER: Duration = Duration::from_secs(1);

pub(super) struct CatchUp<'a> {
    broker: &'a Broker,
    link: &'a Link,
    name: &'a LinkName,
    /// The link has caught up once it has committed this many messages.
    target: u64,
}

impl<'a> CatchUp<'a> {
    /// Call this before consuming, when nothing is on its way and so the queue's depth is exact.
    pub(super) async fn begin(
        broker: &'a Broker,
        link: &'a Link,
        name: &'a LinkName,
    ) -> Result<Self> {
        let mut catch_up = Self {
            broker,
            link,
            name,
            target: 0,
        };
        catch_up.target = catch_up.measure(0).await?;
        Ok(catch_up)
    }

    /// Runs until it is dropped.
    pub(super) async fn run(mut self) -> Result<()> {
        loop {
            self.reach_target().await?;
            let mut confirmed = Instant::now();
            while confirmed.elapsed() < CONFIRMATION_LASTS {
                confirmed = Instant::now();
                self.broker
                    .caught_up
                    .lock()
                    .insert(self.name.clone(), confirmed);
                tokio::time::sleep(CONFIRM_EVERY).await;
            }
            // What the broker has sent meanwhile is no longer in the queue's depth, so it is read off the socket first.
            tokio::time::sleep(CONFIRM_EVERY).await;
            self.target = self.measure(1).await?;
        }
    }

    async fn reach_target(&mut self) -> Result<()> {
        let mut committed = self.link.messages.committed.load(Relaxed);
        let mut last_progress = Instant::now();
        while committed < self.target {
            tokio::time::sleep(CHECK_EVERY).await;
            let before = committed;
            committed = self.link.messages.committed.load(Relaxed);
            if committed > before {
                last_progress = Instant::now();
            } else if last_progress.elapsed() > MEASURE_AGAIN_AFTER {
                self.target = self.target.min(self.measure(1).await?);
                last_progress = Instant::now();
            }
        }
        Ok(())
    }

    /// How many messages the link will have committed once it has read all that is in the queue now.
    async fn measure(&self, own_consumers: u32) -> Result<u64> {
        let ask = async {
            let channel = self.link.connection.create_channel().await?;
            let passive = QueueDeclareOptions {
                passive: true,
                ..QueueDeclareOptions::default()
            };
            // A user may be allowed to consume and not to ask.
            Ok(channel
                .queue_declare(short(&self.name.1)?, passive, FieldTable::default())
                .await
                .ok())
        };
        let queue = promptly(ask).await?;
        let delivered = self.link.messages.delivered.load(Relaxed);
        let Some(queue) = queue else {
            return Ok(delivered);
        };
        // Another consumer, such as a host that froze, may hold messages that the depth leaves out.
        let may_be_held = delivered == 0 && queue.consumer_count() > own_consumers;
        Ok(delivered + u64::from(queue.message_count().max(may_be_held.into())))
    }
}

impl Drop for CatchUp<'_> {
    fn drop(&mut self) {
        self.broker.caught_up.lock().remove(self.name);
    }
}

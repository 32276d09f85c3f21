//! Keeps one queue consumed: declared, bound, and fed into the pipeline whenever the store has
//! room.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use andon_engine::Intake;
use anyhow::{Context, Result};
use lapin::{options::QueueBindOptions, types::FieldTable};
use tokio_util::sync::CancellationToken;

use crate::{
    attempts::Attempts,
    catch_up::CatchUp,
    claim::Claim,
    context::BrokerContext,
    feed::{Feed, Origin},
    link::{Link, with_timeout},
    status::{LinkId, LinkState, Role},
    topology::{
        Binding, ServiceQueue, declare_exchange, inspect_queue, queue_exists, short_string,
    },
};

const MEASURE_DEPTH_EVERY: Duration = Duration::from_secs(2);

pub(crate) struct QueueConsumer {
    context: Arc<BrokerContext>,
    intake: Intake,
    queue: ServiceQueue,
    attempts: Attempts,
}

impl QueueConsumer {
    pub fn new(context: Arc<BrokerContext>, queue: ServiceQueue, stop: CancellationToken) -> Self {
        let id = LinkId {
            role: Role::Consume,
            name: context.topology.queue_name(&queue),
        };
        Self {
            intake: Intake::new(context.pipeline.clone()),
            attempts: Attempts::new(context.clone(), id, stop),
            context,
            queue,
        }
    }

    pub async fn run(mut self) {
        let stop = self.attempts.stop.clone();
        while !stop.is_cancelled() {
            if !self.intake.is_open() {
                self.attempts.set_state(LinkState::Held);
                stop.run_until_cancelled(self.intake.until_open()).await;
            } else if let Err(error) = self.session().await {
                self.attempts.back_off(&error).await;
            }
        }
    }

    fn queue_name(&self) -> &str {
        &self.attempts.id.name
    }

    /// One connection's work. It ends well when the host stops or the gate shuts, with all that it
    /// took acked.
    async fn session(&mut self) -> Result<()> {
        let Some(link) = self.attempts.connect().await? else {
            return Ok(());
        };

        // A service that has never subscribed to broadcasts or system events needs no queue for
        // them.
        let is_unwanted = !self.queue.is_module() && self.wanted_bindings().is_empty();
        if is_unwanted && !with_timeout(queue_exists(&link.connection, self.queue_name())).await? {
            link.close().await;
            self.context.statuses.remove(&self.attempts.id);
            let no_bindings = BTreeSet::new();
            let wanted = self.until_bindings_differ(&no_bindings);
            self.attempts
                .stop
                .run_until_cancelled(wanted)
                .await
                .transpose()?;
            return Ok(());
        }

        tokio::select! {
            biased;
            result = self.consume(&link) => result?,
            error = link.until_lost(|_| ()) => return Err(error),
        }
        link.close().await;
        Ok(())
    }

    async fn consume(&self, link: &Link) -> Result<()> {
        let context = &*self.context;
        let catalogue = context.catalogue();
        let _claim = Claim::take(context, &link.connection, self.queue_name()).await?;
        let declare = context
            .topology
            .declare_queue(&link.connection, &self.queue, &catalogue);
        let dead_queue = with_timeout(declare).await?;
        let catch_up = CatchUp::begin(&context.statuses, link, &self.attempts.id).await?;
        let origin = Origin::new(&self.queue);
        let feed = with_timeout(Feed::subscribe(link, self.queue_name(), origin)).await?;

        let feeds = async {
            tokio::try_join!(
                self.run_feed(feed, link),
                self.consume_dead_queue(link, dead_queue.as_deref()),
            )
        };
        tokio::select! {
            result = feeds => result.map(drop),
            result = self.keep_bound(link) => result,
            result = self.keep_measuring_depth(link) => result,
            result = catch_up.run() => result,
        }
    }

    /// A queue that has no leader never answers, and this one must not hold up the events. So it is
    /// subscribed to while they flow, and with no timeout.
    async fn consume_dead_queue(&self, link: &Link, dead_queue: Option<&str>) -> Result<()> {
        let Some(dead_queue) = dead_queue else {
            return Ok(());
        };
        let origin = Origin {
            is_dead_queue: true,
            ..Origin::new(&self.queue)
        };
        tokio::select! {
            feed = Feed::subscribe(link, dead_queue, origin) => self.run_feed(feed?, link).await,
            () = self.until_stopped_or_shut() => Ok(()),
        }
    }

    async fn run_feed(&self, feed: Feed, link: &Link) -> Result<()> {
        let stop = self.until_stopped_or_shut();
        feed.run(&self.intake, &self.context.statuses, link, stop)
            .await
    }

    async fn keep_measuring_depth(&self, link: &Link) -> Result<()> {
        let channel = link.connection.create_channel().await?;
        while let Ok(queue) = inspect_queue(&channel, short_string(self.queue_name())?).await {
            self.context
                .statuses
                .set_queue_depth(&self.attempts.id, Some(queue.message_count()));
            tokio::time::sleep(MEASURE_DEPTH_EVERY).await;
        }
        // A user may be allowed to consume and not to ask. If the queue is gone, the feed finds
        // that out.
        std::future::pending().await
    }

    async fn keep_bound(&self, link: &Link) -> Result<()> {
        let mut bound = BTreeSet::new();
        let mut wanted = self.wanted_bindings();
        loop {
            for binding in wanted.symmetric_difference(&bound) {
                let is_wanted = wanted.contains(binding);
                with_timeout(self.set_binding(link, binding, is_wanted)).await?;
            }
            self.attempts.set_state(LinkState::Up);
            bound = wanted;
            wanted = self.until_bindings_differ(&bound).await?;
        }
    }

    async fn set_binding(&self, link: &Link, binding: &Binding, is_wanted: bool) -> Result<()> {
        // A module's queue is bound to other people's exchanges, which Andon does not declare.
        if !self.queue.is_module() {
            declare_exchange(&link.connection, &binding.exchange).await?;
        }
        let channel = link.connection.create_channel().await?;
        let queue = short_string(self.queue_name())?;
        let exchange = short_string(&binding.exchange)?;
        let key = short_string(&binding.key)?;
        let arguments = FieldTable::default();
        let result = if is_wanted {
            channel
                .queue_bind(queue, exchange, key, QueueBindOptions::default(), arguments)
                .await
        } else {
            channel.queue_unbind(queue, exchange, key, arguments).await
        };
        result.with_context(|| format!("cannot bind to {}", binding.exchange))
    }

    fn wanted_bindings(&self) -> BTreeSet<Binding> {
        let context = &*self.context;
        context.topology.bindings(
            &self.queue,
            &context.catalogue(),
            &context.system_routes.borrow(),
            &context.pipeline.listeners().borrow(),
        )
    }

    /// Returns the wanted bindings, once the config or the plugins' subscriptions make them differ
    /// from `bound`.
    async fn until_bindings_differ(&self, bound: &BTreeSet<Binding>) -> Result<BTreeSet<Binding>> {
        let mut listeners = self.context.pipeline.listeners();
        let mut envelope = self.context.pipeline.envelope();
        let mut system_routes = self.context.system_routes.clone();
        while self.wanted_bindings() == *bound {
            tokio::select! {
                changed = listeners.changed() => changed?,
                changed = envelope.changed() => changed?,
                changed = system_routes.changed() => changed?,
            }
        }
        Ok(self.wanted_bindings())
    }

    async fn until_stopped_or_shut(&self) {
        self.attempts
            .stop
            .run_until_cancelled(self.intake.until_shut())
            .await;
    }
}

//! Keeps a consumer running for each queue of this host, and a relay for each destination.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
    time::Duration,
};

use andon_engine::Pipeline;
use andon_model::{BROADCAST_MODULE, Catalogue, EventId, Subscription};
use anyhow::Result;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::{
    config::{BrokerConfig, Settings},
    consume::QueueConsumer,
    context::BrokerContext,
    endpoints::Endpoints,
    relay::Relay,
    status::LinkReport,
    topology::{ServiceQueue, Topology},
};

/// Only the first event for a destination waits for this, so it need not keep pace with commits.
const DESTINATION_CHECK_INTERVAL: Duration = Duration::from_millis(100);

/// All of a host's links to RabbitMQ.
pub struct Broker {
    context: Arc<BrokerContext>,
}

impl Broker {
    /// Nothing is connected until [`Self::run`].
    pub fn new(settings: Settings, pipeline: Arc<Pipeline>) -> Result<Arc<Self>> {
        let context = Arc::new(BrokerContext::new(settings, pipeline)?);
        Ok(Arc::new(Self { context }))
    }

    /// Fails for whatever [`Self::new`] would refuse.
    pub fn check(config: &BrokerConfig, service: &str, catalogue: &Catalogue) -> Result<()> {
        Endpoints::new(config)?;
        Topology::new(&config.queue_prefix, service).check(catalogue)
    }

    pub fn links(&self) -> Vec<LinkReport> {
        self.context.statuses.reports()
    }

    /// The queue that this service consumes for the events of a subscription, if there is one.
    pub fn queue_for(&self, subscription: Subscription) -> Option<String> {
        let queue = match subscription.module() {
            BROADCAST_MODULE => ServiceQueue::Broadcast,
            _ if subscription.covers(EventId::SYSTEM) => ServiceQueue::System,
            module => {
                ServiceQueue::Module(self.context.catalogue().consumed_queue(module)?.clone())
            }
        };
        Some(self.context.topology.queue_name(&queue))
    }

    /// Returns after `stop`, once every delivery that was taken is committed and acked.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let pipeline = &self.context.pipeline;
        let mut envelope = pipeline.envelope();
        let mut outbox = pipeline.outbox();
        let mut stall = pipeline.services.stalls.watch("the outbox");
        let mut consumers = BTreeMap::new();
        let mut relays = HashSet::new();
        let mut tasks = JoinSet::new();

        while !stop.is_cancelled() {
            envelope.mark_unchanged();
            self.update_consumers(&mut consumers, &mut tasks, &stop);

            outbox.mark_unchanged();
            let destinations = pipeline.services.read(|store| store.destinations()).await;
            match stall.check(destinations) {
                Some(destinations) => {
                    for destination in destinations {
                        let is_new = relays.insert(destination.clone());
                        if is_new {
                            let relay = Relay::new(self.context.clone(), destination, stop.clone());
                            tasks.spawn(relay.run());
                        }
                    }
                }
                // The read is tried again, even if no commit adds to the outbox.
                None => outbox.mark_changed(),
            }

            let outbox_grew = async {
                tokio::time::sleep(DESTINATION_CHECK_INTERVAL).await;
                outbox.changed().await
            };
            tokio::select! {
                _ = envelope.changed() => {}
                _ = outbox_grew => {}
                () = stop.cancelled() => {}
            }
        }
        tasks.join_all().await;
    }

    /// Stops the consumers of queues that are no longer this host's, and starts the missing ones.
    fn update_consumers(
        &self,
        consumers: &mut BTreeMap<ServiceQueue, CancellationToken>,
        tasks: &mut JoinSet<()>,
        stop: &CancellationToken,
    ) {
        let queues = self.own_queues();
        if queues.is_empty() {
            self.context.pipeline.set_all_queues_up(true);
        }
        for (_, stop_consumer) in consumers.extract_if(.., |queue, _| !queues.contains(queue)) {
            stop_consumer.cancel();
        }
        for queue in queues {
            if consumers.contains_key(&queue) {
                continue;
            }
            let stop_consumer = stop.child_token();
            consumers.insert(queue.clone(), stop_consumer.clone());
            tasks.spawn(QueueConsumer::new(self.context.clone(), queue, stop_consumer).run());
        }
    }

    /// The queues that the service consumes, less those that another of its hosts is given.
    fn own_queues(&self) -> Vec<ServiceQueue> {
        let coordinator = &self.context.pipeline.services.coordinator;
        let catalogue = self.context.catalogue();
        catalogue
            .queues()
            .filter(|(name, _)| catalogue.consumes(name))
            .map(|(name, _)| ServiceQueue::Module(name.clone()))
            .chain([ServiceQueue::Broadcast, ServiceQueue::System])
            .filter(|queue| coordinator.owns(&self.context.topology.queue_name(queue)))
            .collect()
    }
}

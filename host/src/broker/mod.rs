//! RabbitMQ: consumes module queues, and relays the outbox. The only lapin.
//!
//! Each queue and each destination has a connection of its own, which is made again for ever.
//! So a deleted queue, a full one or a memory alarm holds up nothing else.

mod attempts;
mod catch_up;
mod claim;
mod consume;
mod feed;
mod frames;
mod link;
mod publish;
mod relay;
mod topology;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    path::Path,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use lapin::uri::AMQPUri;
use parking_lot::Mutex;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

pub use self::attempts::{LinkReport, LinkState, Role};
use self::{
    attempts::{LinkName, Traffic},
    consume::Consume,
    link::Endpoints,
    relay::Relay,
    topology::{Inlet, Topology},
};
use crate::{
    config::Config,
    event::{BROADCAST_MODULE, EventId, Subscription},
    pipeline::Pipeline,
};

const HEARTBEAT_SECONDS: u16 = 10;
/// How deep an event is in a chain of emits, so that a loop between services ends too.
const DEPTH_HEADER: &str = "x-andon-depth";

pub struct Broker {
    config: watch::Receiver<Arc<Config>>,
    pipeline: Arc<Pipeline>,
    endpoints: Endpoints,
    topology: Topology,
    /// Whether it consumes queues that a host with another store was once seen to read, if that one is gone.
    take_over: bool,
    links: Mutex<BTreeMap<LinkName, LinkState>>,
    traffic: Mutex<BTreeMap<LinkName, Traffic>>,
    /// The links that have caught up with their queues, and when each last confirmed that.
    caught_up: Mutex<BTreeMap<LinkName, Instant>>,
}

impl Broker {
    /// `None` if the config has no broker. Nothing is connected yet.
    pub fn new(
        config: watch::Receiver<Arc<Config>>,
        pipeline: Arc<Pipeline>,
        take_over: bool,
    ) -> Result<Option<Arc<Self>>> {
        let first = config.borrow().clone();
        let settings = Self::settings(&first)?;
        Ok(settings.map(|(endpoints, topology)| {
            Arc::new(Self {
                config,
                pipeline,
                endpoints,
                topology,
                take_over,
                links: Mutex::default(),
                traffic: Mutex::default(),
                caught_up: Mutex::default(),
            })
        }))
    }

    pub fn check(config: &Config) -> Result<()> {
        Self::settings(config).map(drop)
    }

    fn settings(config: &Config) -> Result<Option<(Endpoints, Topology)>> {
        let Some(broker) = &config.broker else {
            return Ok(None);
        };
        let parse = |(number, url): (usize, &String)| {
            // The parser's own message may quote the password.
            let mut uri: AMQPUri = url.parse().map_err(|_| {
                anyhow!("broker.url number {number} is not of the form amqp://user:password@host:5672/vhost")
            })?;
            // No broker has a virtual host without a name, so a bare `/` means the default one.
            if uri.vhost.is_empty() {
                uri.vhost.push('/');
            }
            uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
            Ok(uri)
        };
        let uris = (1..).zip(&broker.url.0).map(parse).collect::<Result<_>>()?;
        let read = |path: &Path| {
            fs::read_to_string(path)
                .with_context(|| format!("cannot read broker.ca_file, {}", path.display()))
        };
        let ca_pem = broker.ca_file.as_deref().map(read).transpose()?;
        ensure!(
            ca_pem
                .as_ref()
                .is_none_or(|pem| pem.contains("-----BEGIN CERTIFICATE-----")),
            "broker.ca_file holds no PEM certificate"
        );

        let topology = Topology::new(&broker.queue_prefix, &config.service);
        topology.check(config.catalogue())?;
        Ok(Some((Endpoints { uris, ca_pem }, topology)))
    }

    /// The queue that this service consumes for the events of a subscription, if there is one.
    pub fn queue_for(&self, subscription: Subscription) -> Option<String> {
        let inlet = match subscription.module() {
            BROADCAST_MODULE => Inlet::Broadcast,
            _ if subscription.covers(EventId::SYSTEM) => Inlet::System,
            module => Inlet::Queue(
                self.config
                    .borrow()
                    .catalogue()
                    .consumed_queue(module)?
                    .clone(),
            ),
        };
        Some(self.topology.queue(&inlet))
    }

    /// Returns after `stop`, once every delivery that was taken is committed and acked.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let (mut config, mut outbox) = (self.config.clone(), self.pipeline.outbox());
        let (mut consumers, mut relays, mut tasks) =
            (BTreeMap::new(), HashSet::new(), JoinSet::new());
        let mut stall = self.pipeline.stalls().watch("the outbox");
        while !stop.is_cancelled() {
            let catalogue = config.borrow_and_update().envelope.catalogue.clone();
            let queues = catalogue
                .queues()
                .filter(|(queue, _)| catalogue.consumes(queue));
            let inlets = queues
                .map(|(queue, _)| Inlet::Queue(queue.clone()))
                .chain([Inlet::Broadcast, Inlet::System]);
            let inlets: Vec<_> = inlets
                .filter(|inlet| self.pipeline.store.holds(&self.topology.queue(inlet)))
                .collect();
            if inlets.is_empty() {
                self.pipeline.set_intake_up(true);
            }
            consumers
                .extract_if(.., |inlet, _| !inlets.contains(inlet))
                .for_each(|(_, stop): (_, CancellationToken)| stop.cancel());
            for inlet in inlets {
                consumers.entry(inlet.clone()).or_insert_with(|| {
                    let stop = stop.child_token();
                    tasks.spawn(Consume::new(self.clone(), inlet, stop.clone()).run());
                    stop
                });
            }

            outbox.mark_unchanged();
            match stall.check(
                self.pipeline
                    .store
                    .blocking(|store| store.destinations())
                    .await,
            ) {
                Some(found) => found
                    .into_iter()
                    .filter(|destination| relays.insert(destination.clone()))
                    .for_each(|destination| {
                        tasks.spawn(Relay::new(self.clone(), destination, stop.clone()).run());
                    }),
                None => outbox.mark_changed(),
            }
            // Only the first event for a destination waits on this loop, so it need not keep pace with commits.
            let outbox_grew = async {
                tokio::time::sleep(Duration::from_millis(100)).await;
                outbox.changed().await
            };
            tokio::select! {
                _ = config.changed() => {}
                _ = outbox_grew => {}
                () = stop.cancelled() => {}
            }
        }
        tasks.join_all().await;
    }
}

//! RabbitMQ: consumes module queues, and relays the outbox. The only lapin.
//!
//! Each queue and each destination has a connection of its own, which is made again for ever.
//! So a deleted queue, a full one or a memory alarm holds up nothing else.

mod consume;
mod frames;
mod link;
mod relay;
mod topology;

use std::{
    collections::{BTreeMap, HashSet},
    fs,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, anyhow, ensure};
use lapin::uri::AMQPUri;
use parking_lot::Mutex;
use serde::Serialize;
use tokio::{sync::watch, task::JoinSet};
use tokio_util::sync::CancellationToken;

use self::{
    consume::Consume,
    link::{Endpoints, Link},
    relay::Relay,
    topology::Topology,
};
use crate::{config::Config, event::Destination, pipeline::Pipeline};

const FIRST_BACKOFF: Duration = Duration::from_millis(100);
const MAX_BACKOFF: Duration = Duration::from_secs(5);
const HEARTBEAT_SECONDS: u16 = 10;
/// How deep an event is in a chain of emits, so that a loop between services ends too.
const DEPTH_HEADER: &str = "x-andon-depth";

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Consume,
    Relay,
}

#[derive(Clone, PartialEq, Serialize)]
#[serde(tag = "state", content = "reason", rename_all = "lowercase")]
pub enum LinkState {
    Connecting,
    Up,
    /// The broker takes no publishes for now.
    Blocked(String),
    Down(String),
    /// Not consuming, since the store has no room.
    Held,
}

/// A role, and the queue or exchange that it is played on.
pub type LinkName = (Role, String);

pub struct Broker {
    config: watch::Receiver<Arc<Config>>,
    pipeline: Arc<Pipeline>,
    endpoints: Endpoints,
    topology: Topology,
    links: Mutex<BTreeMap<LinkName, LinkState>>,
}

impl Broker {
    /// `None` if the config has no broker. Nothing is connected yet.
    pub fn new(config: watch::Receiver<Arc<Config>>, pipeline: Arc<Pipeline>) -> Result<Option<Arc<Self>>> {
        let first = config.borrow().clone();
        let settings = Self::settings(&first)?;
        Ok(settings.map(|(endpoints, topology)| {
            Arc::new(Self { config, pipeline, endpoints, topology, links: Mutex::default() })
        }))
    }

    pub fn check(config: &Config) -> Result<()> {
        Self::settings(config).map(drop)
    }

    fn settings(config: &Config) -> Result<Option<(Endpoints, Topology)>> {
        let Some(broker) = &config.broker else { return Ok(None) };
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
        let read = |path| {
            fs::read_to_string(path)
                .with_context(|| format!("cannot read broker.ca_file, {}", std::path::Path::display(path)))
        };
        let ca_pem = broker.ca_file.as_deref().map(read).transpose()?;
        ensure!(
            ca_pem.as_ref().is_none_or(|pem| pem.contains("-----BEGIN CERTIFICATE-----")),
            "broker.ca_file holds no PEM certificate"
        );

        let topology = Topology::new(&broker.queue_prefix, &config.service);
        topology.check(config.catalogue())?;
        Ok(Some((Endpoints { uris, ca_pem }, topology)))
    }

    pub fn links(&self) -> BTreeMap<LinkName, LinkState> {
        self.links.lock().clone()
    }

    /// Returns after `stop`, once every delivery that was taken is committed and acked.
    pub async fn run(self: Arc<Self>, stop: CancellationToken) {
        let (mut config, mut outbox) = (self.config.clone(), self.pipeline.outbox());
        let (mut consumers, mut relays, mut tasks) = (BTreeMap::new(), HashSet::new(), JoinSet::new());
        tasks.spawn(Consume::new(self.clone(), Destination::Broadcast, stop.clone()).run());
        while !stop.is_cancelled() {
            let catalogue = config.borrow_and_update().envelope.catalogue.clone();
            consumers
                .extract_if(.., |queue: &crate::event::Name, _| !catalogue.consumes(queue))
                .for_each(|(_, stop): (_, CancellationToken)| stop.cancel());
            for (queue, _) in catalogue.queues().filter(|(queue, _)| catalogue.consumes(queue)) {
                consumers.entry(queue.clone()).or_insert_with(|| {
                    let stop = stop.child_token();
                    tasks.spawn(Consume::new(self.clone(), Destination::Queue(queue.clone()), stop.clone()).run());
                    stop
                });
            }

            outbox.mark_unchanged();
            match self.pipeline.store.blocking(|store| store.destinations()).await {
                Ok(found) => {
                    found.into_iter().filter(|destination| relays.insert(destination.clone())).for_each(|destination| {
                        tasks.spawn(Relay::new(self.clone(), destination, stop.clone()).run());
                    })
                }
                Err(error) => {
                    tracing::error!("{error:#}; the outbox waits");
                    outbox.mark_changed();
                }
            }
            // Only the first event for a destination waits on this loop, so it need not keep pace with commits.
            let outbox_grew = async {
                tokio::time::sleep(FIRST_BACKOFF).await;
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

    fn set_link(&self, name: &LinkName, state: Option<LinkState>) {
        let mut links = self.links.lock();
        let before = match state.clone() {
            Some(state) => links.insert(name.clone(), state),
            None => links.remove(name),
        };
        self.pipeline
            .set_intake_up(links.iter().all(|((role, _), state)| *role != Role::Consume || *state == LinkState::Up));
        let (doing, on) = (if name.0 == Role::Consume { "consuming" } else { "relaying to" }, &name.1);
        match state.filter(|state| before.as_ref() != Some(state)) {
            Some(LinkState::Up) => tracing::info!("{doing} {on}"),
            Some(LinkState::Down(reason)) => tracing::error!("not {doing} {on}: {reason}; trying again"),
            Some(LinkState::Blocked(reason)) => {
                tracing::warn!("the broker has blocked {doing} {on}: {reason}; events wait in the outbox")
            }
            _ => {}
        }
    }
}

/// One connection's life: each failure is reported, waited out, and followed by the next URL.
struct Attempts {
    broker: Arc<Broker>,
    name: LinkName,
    stop: CancellationToken,
    count: usize,
    backoff: Duration,
    began: Instant,
}

impl Attempts {
    fn new(broker: Arc<Broker>, name: LinkName, stop: CancellationToken) -> Self {
        broker.set_link(&name, Some(LinkState::Connecting));
        Self { broker, name, stop, count: 0, backoff: FIRST_BACKOFF, began: Instant::now() }
    }

    fn set(&self, state: LinkState) {
        self.broker.set_link(&self.name, Some(state));
    }

    async fn connect(&mut self) -> Result<Link> {
        self.began = Instant::now();
        let label = format!("andon {} {}", self.broker.config.borrow().service, self.name.1);
        self.broker.endpoints.connect(self.count, label).await
    }

    async fn failed(&mut self, error: &anyhow::Error) {
        self.set(LinkState::Down(link::describe(error)));
        self.count += 1;
        self.backoff =
            if self.began.elapsed() > MAX_BACKOFF { FIRST_BACKOFF } else { MAX_BACKOFF.min(self.backoff * 2) };
        self.stop.run_until_cancelled(tokio::time::sleep(self.backoff.mul_f64(0.5 + fastrand::f64() / 2.0))).await;
    }
}

impl Drop for Attempts {
    fn drop(&mut self) {
        self.broker.set_link(&self.name, None);
    }
}

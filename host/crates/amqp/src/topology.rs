//! Names and declares queues and exchanges. What already exists is used as it is.

use std::collections::{BTreeSet, HashSet};

use andon_engine::Listeners;
use andon_model::{BROADCAST_MODULE, Catalogue, Class, Name, Subscription};
use anyhow::{Context, Result, ensure};
use lapin::{
    Channel, Connection, ExchangeKind, Queue,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use parking_lot::Mutex;

use crate::config::SystemRoutes;

/// In effect no limit. A limit must be set, since without one RabbitMQ 3.13 reorders the messages
/// that it takes back, and RabbitMQ 4 drops a message after 20 deliveries.
const DELIVERY_LIMIT: i32 = 1_000_000;
const LOSSY_TTL_MS: i32 = 30 * 60 * 1000;
const LOSSY_LENGTH: i32 = 1_000_000;
const DEAD_SUFFIX: &str = ".dead";

/// A queue that this service may consume.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum ServiceQueue {
    /// Named without the prefix.
    Module(Name),
    Broadcast,
    System,
}

impl ServiceQueue {
    pub fn is_module(&self) -> bool {
        matches!(self, Self::Module(_))
    }
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Binding {
    pub exchange: String,
    /// A routing key, or a pattern.
    pub key: String,
}

pub(crate) struct Topology {
    prefix: String,
    service: String,
    /// The queues whose risks have been logged.
    warned: Mutex<HashSet<String>>,
}

impl Topology {
    pub fn new(prefix: &str, service: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
            service: service.to_owned(),
            warned: Mutex::default(),
        }
    }

    /// Fails if the broker would refuse the name of any queue.
    pub fn check(&self, catalogue: &Catalogue) -> Result<()> {
        let modules = catalogue
            .queues()
            .map(|(name, _)| ServiceQueue::Module(name.clone()));
        for queue in modules.chain([ServiceQueue::Broadcast, ServiceQueue::System]) {
            let name = self.queue_name(&queue);
            ensure!(
                !name.starts_with("amq."),
                "the queue name {name} begins with amq., which RabbitMQ reserves"
            );
            short_string(&format!("{name}{DEAD_SUFFIX}"))?;
        }
        Ok(())
    }

    pub fn queue_name(&self, queue: &ServiceQueue) -> String {
        match queue {
            ServiceQueue::Module(name) => format!("{}{name}", self.prefix),
            ServiceQueue::Broadcast => format!("{}.{}", self.broadcast_exchange(), self.service),
            ServiceQueue::System => format!("{}system.{}", self.prefix, self.service),
        }
    }

    pub fn broadcast_exchange(&self) -> String {
        format!("{}broadcast", self.prefix)
    }

    /// What a queue should be bound to now.
    pub fn bindings(
        &self,
        queue: &ServiceQueue,
        catalogue: &Catalogue,
        system: &SystemRoutes,
        listeners: &Listeners,
    ) -> BTreeSet<Binding> {
        match queue {
            ServiceQueue::Module(name) => catalogue
                .bound(name)
                // Every queue is bound to the default exchange already.
                .filter(|route| !route.exchange.is_empty())
                .map(|route| Binding {
                    exchange: route.exchange.to_string(),
                    key: route.key.clone(),
                })
                .collect(),
            ServiceQueue::Broadcast => {
                let recheck = catalogue
                    .recheck
                    .filter(|id| id.module() == BROADCAST_MODULE && !listeners.recheck.is_empty());
                let subscriptions = listeners
                    .broadcasts
                    .iter()
                    .copied()
                    .chain(recheck.map(Subscription::Event));
                subscriptions
                    .map(|subscription| Binding {
                        exchange: self.broadcast_exchange(),
                        key: routing_key(subscription),
                    })
                    .collect()
            }
            ServiceQueue::System => match &system.exchange {
                Some(exchange) if listeners.system => system
                    .keys
                    .iter()
                    .map(|key| Binding {
                        exchange: exchange.to_string(),
                        key: key.clone(),
                    })
                    .collect(),
                _ => BTreeSet::new(),
            },
        }
    }

    /// Returns the queue that takes what the broker dead-letters from this one, if Andon declared
    /// it so.
    pub async fn declare_queue(
        &self,
        connection: &Connection,
        queue: &ServiceQueue,
        catalogue: &Catalogue,
    ) -> Result<Option<String>> {
        let name = self.queue_name(queue);
        if is_lossy(queue, catalogue) {
            self.declare(connection, &name, lossy_arguments()).await?;
            return Ok(None);
        }

        let dead_queue = format!("{name}{DEAD_SUFFIX}");
        let is_as_declared = self
            .declare(connection, &name, dead_lettering_arguments(&dead_queue))
            .await?;
        if !is_as_declared {
            return Ok(None);
        }
        self.declare(connection, &dead_queue, quorum_arguments())
            .await?;
        Ok(Some(dead_queue))
    }

    /// Returns whether the queue is as Andon would declare it.
    async fn declare(
        &self,
        connection: &Connection,
        queue: &str,
        arguments: FieldTable,
    ) -> Result<bool> {
        // A refusal closes the channel, so each try has its own.
        let declared = connection
            .create_channel()
            .await?
            .queue_declare(
                short_string(queue)?,
                QueueDeclareOptions::durable(),
                arguments,
            )
            .await;
        let refusal = match declared {
            Ok(_) => return Ok(true),
            Err(error) if error.is_amqp_soft_error() => error,
            Err(error) => return Err(error.into()),
        };
        if !queue_exists(connection, queue).await? {
            return Err(refusal).with_context(|| format!("cannot declare {queue}"));
        }
        let is_first_warning = self.warned.lock().insert(queue.to_owned());
        if is_first_warning {
            tracing::warn!(
                "{queue} already exists, and is used as it is ({refusal}). At risk: unless it is a \
                 quorum queue, events on a lost node; without a single active consumer, order; \
                 with a TTL, a length cap or a low delivery limit (20 by default on RabbitMQ 4), \
                 events that the broker drops"
            );
        }
        Ok(false)
    }
}

fn is_lossy(queue: &ServiceQueue, catalogue: &Catalogue) -> bool {
    let ServiceQueue::Module(name) = queue else {
        return false;
    };
    catalogue
        .queues()
        .any(|(other, class)| other == name && class == Class::Lossy)
}

fn lossy_arguments() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), long_string("classic"));
    arguments.insert("x-single-active-consumer".into(), true.into());
    arguments.insert("x-message-ttl".into(), LOSSY_TTL_MS.into());
    arguments.insert("x-max-length".into(), LOSSY_LENGTH.into());
    arguments
}

fn quorum_arguments() -> FieldTable {
    let mut arguments = FieldTable::default();
    arguments.insert("x-queue-type".into(), long_string("quorum"));
    arguments.insert("x-single-active-consumer".into(), true.into());
    arguments.insert("x-delivery-limit".into(), DELIVERY_LIMIT.into());
    arguments
}

/// For a quorum queue that moves whatever it gives up on to `dead_queue`.
fn dead_lettering_arguments(dead_queue: &str) -> FieldTable {
    let mut arguments = quorum_arguments();
    arguments.insert("x-dead-letter-exchange".into(), long_string(""));
    arguments.insert("x-dead-letter-routing-key".into(), long_string(dead_queue));
    arguments.insert(
        "x-dead-letter-strategy".into(),
        long_string("at-least-once"),
    );
    arguments.insert("x-overflow".into(), long_string("reject-publish"));
    arguments
}

/// Declares one of Andon's own exchanges, unless it exists.
pub(crate) async fn declare_exchange(connection: &Connection, name: &str) -> Result<()> {
    let mut result = Ok(());
    for passive in [true, false] {
        // A refusal closes the channel, so each try has its own.
        let channel = connection.create_channel().await?;
        let options = ExchangeDeclareOptions {
            passive,
            durable: true,
            ..Default::default()
        };
        result = channel
            .exchange_declare(
                short_string(name)?,
                ExchangeKind::Topic,
                options,
                FieldTable::default(),
            )
            .await;
        if result.is_ok() {
            break;
        }
    }
    result.with_context(|| format!("cannot declare {name}"))
}

/// Asks for a queue's depth and consumers, with a passive declare. A refusal closes the channel.
pub(crate) async fn inspect_queue(channel: &Channel, queue: ShortString) -> lapin::Result<Queue> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..QueueDeclareOptions::default()
    };
    channel
        .queue_declare(queue, passive, FieldTable::default())
        .await
}

pub(crate) async fn queue_exists(connection: &Connection, queue: &str) -> Result<bool> {
    let channel = connection.create_channel().await?;
    match inspect_queue(&channel, short_string(queue)?).await {
        Ok(_) => Ok(true),
        Err(error) if error.is_amqp_soft_error() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// `255.1` for one broadcast, and `255.*` for all.
pub(crate) fn routing_key(subscription: Subscription) -> String {
    subscription.to_string().replace(':', ".")
}

fn long_string(text: &str) -> AMQPValue {
    AMQPValue::LongString(text.into())
}

/// Use this for any name from outside, since lapin's own conversion panics past 255 bytes.
pub(crate) fn short_string(name: &str) -> Result<ShortString> {
    ShortString::try_new(name)
        .ok()
        .filter(|_| !name.contains('\0'))
        .with_context(|| format!("{name:?} is not a name that AMQP allows"))
}

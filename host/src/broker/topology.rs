//! Names and declares queues and exchanges. What already exists is used as it is.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use lapin::{
    Connection, ExchangeKind,
    options::{ExchangeDeclareOptions, QueueDeclareOptions},
    types::{AMQPValue, FieldTable, ShortString},
};
use parking_lot::Mutex;

use crate::{
    config::Config,
    event::{BROADCAST_MODULE, Catalogue, Class, Name, Subscription},
    pipeline::Listeners,
};

/// In effect none. With no limit 3.13 reorders what it takes back, and the default of 4.x drops it.
const DELIVERY_LIMIT: i32 = 1_000_000;
const LOSSY_TTL_MS: i32 = 30 * 60 * 1000;
const LOSSY_LENGTH: i32 = 1_000_000;
const DEAD_SUFFIX: &str = ".dead";

/// A queue that this service may consume.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Inlet {
    /// Named without the prefix.
    Queue(Name),
    Broadcast,
    System,
}

/// An exchange, and a routing key or pattern.
pub(super) type Binding = (String, String);

pub(super) struct Topology {
    prefix: String,
    service: String,
    /// The queues whose risks have been logged.
    warned: Mutex<HashSet<String>>,
}

impl Topology {
    pub(super) fn new(prefix: &str, service: &str) -> Self {
        Self {
            prefix: prefix.to_owned(),
            service: service.to_owned(),
            warned: Mutex::default(),
        }
    }

    pub(super) fn check(&self, catalogue: &Catalogue) -> Result<()> {
        let inlets = catalogue
            .queues()
            .map(|(queue, _)| Inlet::Queue(queue.clone()));
        for queue in inlets
            .chain([Inlet::Broadcast, Inlet::System])
            .map(|inlet| self.queue(&inlet))
        {
            ensure!(
                !queue.starts_with("amq."),
                "the queue name {queue} begins with amq., which RabbitMQ reserves"
            );
            short(&format!("{queue}{DEAD_SUFFIX}"))?;
        }
        Ok(())
    }

    pub(super) fn queue(&self, inlet: &Inlet) -> String {
        match inlet {
            Inlet::Queue(name) => format!("{}{name}", self.prefix),
            Inlet::Broadcast => format!("{}.{}", self.exchange(), self.service),
            Inlet::System => format!("{}system.{}", self.prefix, self.service),
        }
    }

    /// The one for broadcasts.
    pub(super) fn exchange(&self) -> String {
        format!("{}broadcast", self.prefix)
    }

    /// What a queue should be bound to now.
    pub(super) fn bindings(
        &self,
        inlet: &Inlet,
        config: &Config,
        listeners: &Listeners,
    ) -> BTreeSet<Binding> {
        let catalogue = config.catalogue();
        match inlet {
            // Every queue is bound to the default exchange already.
            Inlet::Queue(queue) => {
                let routes = catalogue
                    .bound(queue)
                    .filter(|route| !route.exchange.is_empty());
                routes
                    .map(|route| (route.exchange.to_string(), route.key.clone()))
                    .collect()
            }
            Inlet::Broadcast => {
                let recheck = catalogue
                    .recheck
                    .filter(|id| id.module() == BROADCAST_MODULE && !listeners.recheck.is_empty());
                let wanted = listeners
                    .broadcasts
                    .iter()
                    .copied()
                    .chain(recheck.map(Subscription::Event));
                wanted
                    .map(|wanted| (self.exchange(), routing_key(wanted)))
                    .collect()
            }
            Inlet::System => {
                let exchange = catalogue
                    .system_exchange
                    .iter()
                    .filter(|_| listeners.system);
                exchange
                    .flat_map(|exchange| {
                        config
                            .system
                            .bind
                            .0
                            .iter()
                            .map(|key| (exchange.to_string(), key.clone()))
                    })
                    .collect()
            }
        }
    }

    /// Returns the queue that takes what the broker dead-letters from this one, if Andon declared it so.
    pub(super) async fn declare_queue(
        &self,
        connection: &Connection,
        inlet: &Inlet,
        catalogue: &Catalogue,
    ) -> Result<Option<String>> {
        let queue = self.queue(inlet);
        let lossy = catalogue
            .queues()
            .any(|(name, class)| class == Class::Lossy && *inlet == Inlet::Queue(name.clone()));
        let text = |text: &str| AMQPValue::LongString(text.into());
        let one_at_a_time = ("x-single-active-consumer", true.into());
        if lossy {
            let limits = [
                ("x-message-ttl", LOSSY_TTL_MS.into()),
                ("x-max-length", LOSSY_LENGTH.into()),
            ];
            self.declare(
                connection,
                &queue,
                [
                    &[("x-queue-type", text("classic")), one_at_a_time][..],
                    &limits,
                ]
                .concat(),
            )
            .await?;
            return Ok(None);
        }

        let dead = format!("{queue}{DEAD_SUFFIX}");
        let quorum = [
            ("x-queue-type", text("quorum")),
            ("x-delivery-limit", DELIVERY_LIMIT.into()),
            one_at_a_time,
        ];
        let dead_lettering = [
            ("x-dead-letter-exchange", text("")),
            ("x-dead-letter-routing-key", text(&dead)),
            ("x-dead-letter-strategy", text("at-least-once")),
            ("x-overflow", text("reject-publish")),
        ];
        if !self
            .declare(connection, &queue, [&quorum[..], &dead_lettering].concat())
            .await?
        {
            return Ok(None);
        }
        self.declare(connection, &dead, quorum.into()).await?;
        Ok(Some(dead))
    }

    /// Returns whether the queue is as Andon would declare it.
    async fn declare(
        &self,
        connection: &Connection,
        queue: &str,
        arguments: Vec<(&str, AMQPValue)>,
    ) -> Result<bool> {
        let mut table = FieldTable::default();
        arguments
            .into_iter()
            .for_each(|(name, value)| _ = table.insert(name.into(), value));
        // A refusal closes the channel, so each try has its own.
        let refusal = match connection
            .create_channel()
            .await?
            .queue_declare(short(queue)?, QueueDeclareOptions::durable(), table)
            .await
        {
            Ok(_) => return Ok(true),
            Err(error) if error.is_amqp_soft_error() => error,
            Err(error) => return Err(error.into()),
        };
        if !exists(connection, queue).await? {
            return Err(refusal).with_context(|| format!("cannot declare {queue}"));
        }
        if self.warned.lock().insert(queue.to_owned()) {
            tracing::warn!(
                "{queue} already exists, and is used as it is ({refusal}). At risk: unless it is a quorum queue, events on a lost \
                 node; without a single active consumer, order; with a TTL, a length cap or a low delivery limit (20 by \
                 default on RabbitMQ 4), events that the broker drops"
            );
        }
        Ok(false)
    }
}

/// Declares one of Andon's own exchanges, unless it exists.
pub(super) async fn declare_exchange(connection: &Connection, name: &str) -> Result<()> {
    let mut refusal = Ok(());
    // A refusal closes the channel, so each try has its own.
    for passive in [true, false] {
        let (channel, options) = (
            connection.create_channel().await?,
            ExchangeDeclareOptions {
                passive,
                durable: true,
                ..Default::default()
            },
        );
        refusal = channel
            .exchange_declare(
                short(name)?,
                ExchangeKind::Topic,
                options,
                FieldTable::default(),
            )
            .await;
        if refusal.is_ok() {
            break;
        }
    }
    refusal.with_context(|| format!("cannot declare {name}"))
}

pub(super) async fn exists(connection: &Connection, queue: &str) -> Result<bool> {
    let passive = QueueDeclareOptions {
        passive: true,
        ..QueueDeclareOptions::default()
    };
    match connection
        .create_channel()
        .await?
        .queue_declare(short(queue)?, passive, FieldTable::default())
        .await
    {
        Ok(_) => Ok(true),
        Err(error) if error.is_amqp_soft_error() => Ok(false),
        Err(error) => Err(error.into()),
    }
}

/// `255.1` for one broadcast, and `255.*` for all.
pub(super) fn routing_key(subscription: Subscription) -> String {
    subscription.to_string().replace(':', ".")
}

pub(super) fn short(name: &str) -> Result<ShortString> {
    ShortString::try_new(name)
        .ok()
        .filter(|_| !name.contains('\0'))
        .with_context(|| format!("{name:?} is not a name that AMQP allows"))
}

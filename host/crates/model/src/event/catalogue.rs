//! The modules that a service knows: their names, their queues, and which of those it consumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{BROADCAST_MODULE, Bare, Body, EventId, HOST_MODULE, Name, Publication, Route};

/// One `[modules.NAME]` table.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Module {
    pub number: u16,
    pub queue: Option<Name>,
    #[serde(default)]
    pub events: BTreeMap<String, u16>,
    #[serde(default)]
    pub class: Class,
    #[serde(default)]
    pub unhandled: Unhandled,
    #[serde(default)]
    pub retired: bool,
    /// Someone else's, which `bind` and `publish` are about.
    exchange: Option<Name>,
    /// From routing keys or patterns to events.
    #[serde(default)]
    bind: BTreeMap<String, Value>,
    /// From events to routing keys.
    #[serde(default)]
    publish: BTreeMap<String, String>,
    bare: Option<Bare>,
}

impl Module {
    /// What it binds, and what it publishes.
    fn routes(&self, name: &Name) -> Result<[Vec<Route>; 2]> {
        let (Some(exchange), Some(queue)) = (&self.exchange, queue_of(name, self)) else {
            let unused = self.bind.is_empty() && self.publish.is_empty() && self.bare.is_none();
            ensure!(
                unused || self.retired,
                "module {name} has bind, publish or bare, so it needs an exchange and a queue"
            );
            return Ok(Default::default());
        };
        let route = |key: &String, event: &str| {
            let low = self
                .events
                .get(event)
                .copied()
                .or_else(|| event.parse().ok());
            let id = EventId::new(
                self.number,
                low.with_context(|| format!("module {name} has no event {event}"))?,
            );
            ensure!(
                key.len().max(exchange.len()) <= 255,
                "module {name} has a name or a routing key that is too long"
            );
            Ok(Route {
                queue: queue.clone(),
                exchange: exchange.clone(),
                key: key.clone(),
                id,
                bare: self.bare.clone(),
            })
        };
        let bound = self
            .bind
            .iter()
            .map(|(key, event)| route(key, &event.as_str().map_or(event.to_string(), Into::into)));
        let published = self.publish.iter().map(|(event, key)| route(key, event));
        Ok([
            bound.collect::<Result<_>>()?,
            published.collect::<Result<_>>()?,
        ])
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Class {
    #[default]
    Durable,
    Lossy,
}

/// What becomes of an event that no plugin subscribes to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Unhandled {
    #[default]
    Dead,
    Drop,
}

/// Where the outbox sends an event.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Destination {
    /// Named without the prefix.
    Queue(Name),
    Broadcast,
    Exchange(Name),
    /// An exchange, together with all else that the event needs to be published there.
    Published(Arc<Publication>),
}

impl Destination {
    /// The queue or exchange alone. Each has one line in the outbox, so that a key's events keep
    /// their order whatever their routing keys are.
    pub fn line(&self) -> Self {
        match self {
            Self::Published(publication) => Self::Exchange(publication.exchange.clone()),
            other => other.clone(),
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(queue) => write!(f, "queue {queue}"),
            Self::Broadcast => f.write_str("broadcast"),
            Self::Exchange(exchange) => write!(f, "exchange {exchange}"),
            Self::Published(_) => self.line().fmt(f),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    modules: BTreeMap<u16, (Name, Module)>,
    names: BTreeMap<String, EventId>,
    queues: BTreeMap<Name, Class>,
    /// The narrowest first.
    bound: Vec<Route>,
    published: BTreeMap<EventId, Arc<Publication>>,
    /// `None` with no broker.
    consumed: Option<BTreeSet<Name>>,
    /// Whatever is published to it is a system event.
    pub system_exchange: Option<Name>,
    /// The event on which open alerts are rechecked.
    pub recheck: Option<EventId>,
}

impl Catalogue {
    pub fn new(modules: BTreeMap<Name, Module>) -> Result<Self> {
        let mut catalogue = Self::default();
        for (name, module) in modules {
            let number = module.number;
            ensure!(
                number != HOST_MODULE,
                "module {name} has the number {HOST_MODULE}, which is reserved"
            );
            match catalogue.modules.get(&number) {
                Some((old, other)) if other.retired => {
                    bail!("module {name} has the number {number}, which was retired with {old}")
                }
                Some((new, _)) if module.retired => {
                    bail!("module {new} has the number {number}, which was retired with {name}")
                }
                Some((other, _)) => {
                    bail!("modules {other} and {name} both have the number {number}")
                }
                None => {}
            }
            for (event, &low) in &module.events {
                catalogue
                    .names
                    .insert(format!("{name}.{event}"), EventId::new(number, low));
                // A name such as a CloudEvent's type needs no module before it.
                let taken = event.contains('.')
                    && catalogue
                        .names
                        .insert(event.clone(), EventId::new(number, low))
                        .is_some();
                ensure!(!taken, "two modules have an event named {event}");
            }
            let [bound, published] = module.routes(&name)?;
            for route in bound {
                let same = |other: &Route| {
                    (&other.queue, &other.exchange, &other.key)
                        == (&route.queue, &route.exchange, &route.key)
                };
                ensure!(
                    !catalogue.bound.iter().any(same),
                    "two modules of the queue {} bind {}",
                    route.queue,
                    route.key
                );
                catalogue.bound.push(route);
            }
            catalogue.published.extend(
                published
                    .into_iter()
                    .map(|route| (route.id, Arc::new(route.into()))),
            );
            if let Some(queue) = queue_of(&name, &module) {
                let class = *catalogue
                    .queues
                    .entry(queue.clone())
                    .or_insert(module.class);
                ensure!(
                    class == module.class,
                    "queue {queue} mixes lossy and durable modules, one of them {name}"
                );
            }
            catalogue.modules.insert(number, (name, module));
        }
        catalogue.bound.sort_by_key(Route::breadth);
        Ok(catalogue)
    }

    /// Adds a broker, from which this service consumes `queues`, or else all of them.
    pub fn consuming(mut self, queues: Option<&[Name]>) -> Result<Self> {
        let queues = queues.map_or_else(|| self.queues.keys().cloned().collect(), <[Name]>::to_vec);
        if let Some(unknown) = queues
            .iter()
            .find(|queue| !self.queues.contains_key(*queue))
        {
            bail!("broker.consume names {unknown}, which is no module's queue");
        }
        self.consumed = Some(queues.into_iter().collect());
        Ok(self)
    }

    /// Reads any spelling of an event ID that an envelope may use.
    pub fn resolve(&self, text: &str) -> Result<EventId> {
        let text = text.trim();
        let id = self
            .names
            .get(text)
            .copied()
            .map_or_else(|| text.parse(), Ok)?;
        self.check_sendable(id)?;
        Ok(id)
    }

    pub fn check_sendable(&self, id: EventId) -> Result<()> {
        ensure!(
            id.module() != HOST_MODULE,
            "module {HOST_MODULE} is reserved for the host"
        );
        match self.modules.get(&id.module()) {
            Some((name, module)) if module.retired => {
                bail!("module {} ({name}) is retired", module.number)
            }
            _ => Ok(()),
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = (&Name, Class)> {
        self.queues.iter().map(|(queue, class)| (queue, *class))
    }

    pub fn consumes(&self, queue: &str) -> bool {
        self.consumed
            .as_ref()
            .is_some_and(|consumed| consumed.contains(queue))
    }

    /// A module's queue, if this service consumes it.
    pub fn consumed_queue(&self, module: u16) -> Option<&Name> {
        let (name, module) = self.modules.get(&module)?;
        queue_of(name, module).filter(|queue| self.consumes(queue))
    }

    /// Where an event that begins here must be relayed, if anywhere.
    pub fn destination(&self, id: EventId) -> Option<Destination> {
        self.consumed.as_ref()?;
        if id.module() == BROADCAST_MODULE {
            return Some(Destination::Broadcast);
        }
        if let Some(publication) = self.published(id) {
            return Some(Destination::Published(publication.clone()));
        }
        let (name, module) = self.modules.get(&id.module())?;
        queue_of(name, module)
            .filter(|queue| !self.consumes(queue))
            .cloned()
            .map(Destination::Queue)
    }

    pub fn bound(&self, queue: &str) -> impl Iterator<Item = &Route> {
        self.bound.iter().filter(move |route| route.queue == queue)
    }

    /// The route by which a message has come, if it is one of someone else's.
    pub(super) fn route_of(&self, body: &Body) -> Option<&Route> {
        self.bound(&body.queue)
            .find(|route| route.exchange == body.exchange && route.matches(&body.routing_key))
    }

    pub fn published(&self, id: EventId) -> Option<&Arc<Publication>> {
        self.published.get(&id)
    }

    pub fn is_lossy(&self, id: EventId) -> bool {
        self.modules
            .get(&id.module())
            .is_some_and(|(_, module)| module.class == Class::Lossy)
    }

    pub fn unhandled(&self, id: EventId) -> Unhandled {
        match id.module() {
            BROADCAST_MODULE | HOST_MODULE => Unhandled::Drop,
            number => self
                .modules
                .get(&number)
                .map_or(Unhandled::Dead, |(_, module)| module.unhandled),
        }
    }
}

fn queue_of<'a>(name: &'a Name, module: &'a Module) -> Option<&'a Name> {
    (!module.retired && module.number != BROADCAST_MODULE)
        .then(|| module.queue.as_ref().unwrap_or(name))
}

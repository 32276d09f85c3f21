//! The modules that a service knows: their names, their queues, and which of those it consumes.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};

use super::{BROADCAST_MODULE, EventId, HOST_MODULE, Name};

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
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Queue(queue) => write!(f, "queue {queue}"),
            Self::Broadcast => f.write_str("broadcast"),
        }
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Catalogue {
    modules: BTreeMap<u16, (Name, Module)>,
    names: BTreeMap<String, EventId>,
    queues: BTreeMap<Name, Class>,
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
            ensure!(number != HOST_MODULE, "module {name} has the number {HOST_MODULE}, which is reserved");
            match catalogue.modules.get(&number) {
                Some((old, other)) if other.retired => {
                    bail!("module {name} has the number {number}, which was retired with {old}")
                }
                Some((new, _)) if module.retired => {
                    bail!("module {new} has the number {number}, which was retired with {name}")
                }
                Some((other, _)) => bail!("modules {other} and {name} both have the number {number}"),
                None => {}
            }
            for (event, &low) in &module.events {
                catalogue.names.insert(format!("{name}.{event}"), EventId::new(number, low));
            }
            if let Some(queue) = queue_of(&name, &module) {
                let class = *catalogue.queues.entry(queue.clone()).or_insert(module.class);
                ensure!(class == module.class, "queue {queue} mixes lossy and durable modules, one of them {name}");
            }
            catalogue.modules.insert(number, (name, module));
        }
        Ok(catalogue)
    }

    /// Adds a broker, from which this service consumes `queues`, or else all of them.
    pub fn consuming(mut self, queues: Option<&[Name]>) -> Result<Self> {
        let queues = queues.map_or_else(|| self.queues.keys().cloned().collect(), <[Name]>::to_vec);
        if let Some(unknown) = queues.iter().find(|queue| !self.queues.contains_key(*queue)) {
            bail!("broker.consume names {unknown}, which is no module's queue");
        }
        self.consumed = Some(queues.into_iter().collect());
        Ok(self)
    }

    /// Reads any spelling of an event ID that an envelope may use.
    pub fn resolve(&self, text: &str) -> Result<EventId> {
        let text = text.trim();
        let id = self.names.get(text).copied().map_or_else(|| text.parse(), Ok)?;
        self.check_sendable(id)?;
        Ok(id)
    }

    pub fn check_sendable(&self, id: EventId) -> Result<()> {
        ensure!(id.module() != HOST_MODULE, "module {HOST_MODULE} is reserved for the host");
        match self.modules.get(&id.module()) {
            Some((name, module)) if module.retired => bail!("module {} ({name}) is retired", module.number),
            _ => Ok(()),
        }
    }

    pub fn queues(&self) -> impl Iterator<Item = (&Name, Class)> {
        self.queues.iter().map(|(queue, class)| (queue, *class))
    }

    pub fn consumes(&self, queue: &str) -> bool {
        self.consumed.as_ref().is_some_and(|consumed| consumed.contains(queue))
    }

    /// Where an event that begins here must be relayed, if anywhere.
    pub fn destination(&self, id: EventId) -> Option<Destination> {
        self.consumed.as_ref()?;
        if id.module() == BROADCAST_MODULE {
            return Some(Destination::Broadcast);
        }
        let (name, module) = self.modules.get(&id.module())?;
        queue_of(name, module).filter(|queue| !self.consumes(queue)).cloned().map(Destination::Queue)
    }

    pub fn is_lossy(&self, id: EventId) -> bool {
        self.modules.get(&id.module()).is_some_and(|(_, module)| module.class == Class::Lossy)
    }

    pub fn unhandled(&self, id: EventId) -> Unhandled {
        match id.module() {
            BROADCAST_MODULE | HOST_MODULE => Unhandled::Drop,
            number => self.modules.get(&number).map_or(Unhandled::Dead, |(_, module)| module.unhandled),
        }
    }
}

fn queue_of<'a>(name: &'a Name, module: &'a Module) -> Option<&'a Name> {
    (!module.retired && module.number != BROADCAST_MODULE).then(|| module.queue.as_ref().unwrap_or(name))
}

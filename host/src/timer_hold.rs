//! Holds a plugin's timers back while the events that might cancel them are still in the broker.
//!
//! After a restart or an outage, a timer that watches for silence is overdue, though the heartbeats
//! that replace it are waiting in a queue. So a plugin's timers wait until each queue that it reads
//! has been read up to the depth that it had when the link came up. They wait for a minute at most
//! while a queue is not being read at all.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use andon_amqp::{Broker, LinkReport, Role};
use andon_engine::Pipeline;
use andon_model::{Name, clock::now_ms};

use crate::cluster::Cluster;

const PATIENCE: Duration = Duration::from_secs(60);
/// Another host's word on its queues counts only while its heartbeats go on.
const REPORT_LASTS: Duration = Duration::from_millis(1500);

pub struct TimerHold<'a> {
    pipeline: &'a Pipeline,
    broker: Option<&'a Broker>,
    cluster: Option<&'a Cluster>,
    began: Instant,
    queues: BTreeMap<String, Reading>,
}

/// How the reading of one queue stands.
struct Reading {
    /// When it was last seen to be caught up, or to make progress.
    last_moved: Instant,
    messages: u64,
    /// Since when it has been caught up, on the wall clock.
    caught_up_ms: Option<i64>,
}

impl<'a> TimerHold<'a> {
    pub fn new(
        pipeline: &'a Pipeline,
        broker: Option<&'a Broker>,
        cluster: Option<&'a Cluster>,
    ) -> Self {
        Self {
            pipeline,
            broker,
            cluster,
            began: Instant::now(),
            queues: BTreeMap::new(),
        }
    }

    /// The plugins whose timers must wait. Call it at least once a second.
    pub fn held_plugins(&mut self) -> BTreeSet<Name> {
        let Some(broker) = self.broker else {
            return BTreeSet::new();
        };
        let others = self.cluster.iter().flat_map(|cluster| cluster.others());
        let live_others = others.filter(|other| other.heard.elapsed() < REPORT_LASTS);
        let mut links = broker.links();
        links.extend(live_others.flat_map(|other| other.report.links.clone()));
        links.retain(|link| link.role == Role::Consume);

        let inbox_read_ms = self.pipeline.inbox_read_through_ms();
        let mut held = BTreeSet::new();
        for (subscription, plugins) in &self.pipeline.listeners().borrow().subscribers {
            let Some(queue) = broker.queue_for(*subscription) else {
                continue;
            };
            let new = Reading {
                last_moved: self.began,
                messages: 0,
                caught_up_ms: None,
            };
            let reading = self.queues.entry(queue.clone()).or_insert(new);
            reading.update(links.iter().filter(|link| link.name == queue));
            if reading.holds_timers(inbox_read_ms) {
                held.extend(plugins.iter().cloned());
            }
        }
        held
    }
}

impl Reading {
    /// While a queue moves between hosts, it may have a link on two of them, or on none.
    fn update<'a>(&mut self, links: impl Iterator<Item = &'a LinkReport> + Clone) {
        let is_caught_up = links.clone().any(|link| link.caught_up);
        let messages = links.map(|link| link.traffic.messages).sum();
        // The minute begins when the queue is first seen to be behind, even if the process has
        // stood still until then.
        if is_caught_up || self.caught_up_ms.is_some() || messages != self.messages {
            self.last_moved = Instant::now();
        }
        self.messages = messages;
        self.caught_up_ms = is_caught_up.then(|| self.caught_up_ms.unwrap_or_else(now_ms));
    }

    /// In a shared store, what has been read from the queue must also have come through the inbox.
    fn holds_timers(&self, inbox_read_ms: i64) -> bool {
        match self.caught_up_ms {
            Some(caught_up_ms) => inbox_read_ms < caught_up_ms.min(now_ms()),
            None => self.last_moved.elapsed() < PATIENCE,
        }
    }
}

//! Keeps one queue consumed: declared, bound, and fed into the pipeline whenever the store has room.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::{Error, Result};
use lapin::{options::QueueBindOptions, types::FieldTable};
use tokio_util::sync::CancellationToken;

use super::{
    Broker,
    attempts::{Attempts, LinkState, Role},
    feed::Feed,
    link::{Link, promptly},
    topology::{exists, routing_key, short},
};
use crate::{
    event::{Destination, Subscription},
    pipeline::Gate,
};

pub(super) struct Consume {
    broker: Arc<Broker>,
    source: Destination,
    attempts: Attempts,
}

impl Consume {
    pub(super) fn new(broker: Arc<Broker>, source: Destination, stop: CancellationToken) -> Self {
        let attempts = Attempts::new(broker.clone(), (Role::Consume, broker.topology.queue(&source)), stop);
        Self { broker, source, attempts }
    }

    pub(super) async fn run(mut self) {
        let (stop, mut gate) = (self.attempts.stop.clone(), self.broker.pipeline.gate());
        while !stop.is_cancelled() {
            if *gate.borrow() != Gate::Open {
                self.attempts.set(LinkState::Held);
                stop.run_until_cancelled(gate.wait_for(|gate| *gate == Gate::Open)).await;
            } else if let Err(error) = self.session().await {
                self.attempts.failed(&error).await;
            }
        }
    }

    /// Ends well when the host stops or the gate shuts, with all that it took acked.
    async fn session(&mut self) -> Result<()> {
        let (stop, mut broadcasts) = (self.attempts.stop.clone(), self.broker.pipeline.broadcasts());
        let Some(link) = stop.run_until_cancelled(self.attempts.connect()).await.transpose()? else { return Ok(()) };

        // A service that has never subscribed to a broadcast needs no queue for them.
        let unwanted = self.source == Destination::Broadcast && broadcasts.borrow().is_empty();
        if unwanted && !promptly(exists(&link.connection, &self.attempts.name.1)).await? {
            link.close().await;
            self.broker.set_link(&self.attempts.name, None);
            stop.run_until_cancelled(broadcasts.wait_for(|wanted| !wanted.is_empty())).await;
            return Ok(());
        }
        tokio::select! {
            biased;
            result = self.consume(&link) => result?,
            error = link.lost(|_| ()) => return Err(error),
        }
        link.close().await;
        Ok(())
    }

    async fn consume(&self, link: &Link) -> Result<()> {
        let (Broker { topology, pipeline, config, .. }, queue) = (&*self.broker, &self.attempts.name.1);
        let (mut broadcasts, is_broadcast) = (pipeline.broadcasts(), self.source == Destination::Broadcast);
        let catalogue = config.borrow().envelope.catalogue.clone();
        let dead_queue = promptly(topology.declare_queue(&link.connection, &self.source, &catalogue)).await?;
        let feed = promptly(Feed::subscribe(link, queue, false)).await?;
        let channel = feed.channel.clone();
        let mut bound = BTreeSet::new();
        let mut bind = async |wanted: BTreeSet<Subscription>| {
            let (queue, exchange) = (short(queue)?, short(&topology.exchange())?);
            topology.declare_exchange(&channel).await?;
            for &key in wanted.symmetric_difference(&bound) {
                let (queue, exchange, table) = (queue.clone(), exchange.clone(), FieldTable::default());
                match wanted.contains(&key) {
                    true => {
                        channel
                            .queue_bind(queue, exchange, routing_key(key), QueueBindOptions::default(), table)
                            .await?
                    }
                    false => channel.queue_unbind(queue, exchange, routing_key(key), table).await?,
                }
            }
            bound = wanted;
            Ok::<_, Error>(())
        };

        // A queue that has no leader never answers, and this one must not hold up the events.
        let dead_feed = async {
            let Some(dead_queue) = &dead_queue else { return Ok(()) };
            tokio::select! {
                feed = Feed::subscribe(link, dead_queue, true) => feed?.run(&self.broker, link, self.ending()).await,
                () = self.ending() => Ok(()),
            }
        };
        let feeds = async { tokio::try_join!(feed.run(&self.broker, link, self.ending()), dead_feed) };
        let follow_subscriptions = async {
            loop {
                let wanted = broadcasts.borrow_and_update().clone();
                if is_broadcast {
                    bind(wanted).await?;
                }
                self.attempts.set(LinkState::Up);
                broadcasts.changed().await?;
            }
        };
        tokio::select! {
            result = feeds => result.map(drop),
            result = follow_subscriptions => result,
        }
    }

    async fn ending(&self) {
        let mut gate = self.broker.pipeline.gate();
        self.attempts.stop.run_until_cancelled(gate.wait_for(|gate| *gate != Gate::Open)).await;
    }
}

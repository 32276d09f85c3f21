//! Keeps one queue consumed: declared, bound, and fed into the pipeline whenever the store has room.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use anyhow::{Context, Result};
use lapin::{
    options::{QueueBindOptions, QueueDeclareOptions},
    types::FieldTable,
};
use tokio_util::sync::CancellationToken;

use super::{
    Broker,
    attempts::{Attempts, LinkState, Role},
    catch_up::CatchUp,
    feed::Feed,
    link::{Link, promptly},
    topology::{Binding, Inlet, declare_exchange, exists, short},
};
use crate::pipeline::Gate;

const MEASURE_EVERY: Duration = Duration::from_secs(2);

pub(super) struct Consume {
    broker: Arc<Broker>,
    inlet: Inlet,
    attempts: Attempts,
}

impl Consume {
    pub(super) fn new(broker: Arc<Broker>, inlet: Inlet, stop: CancellationToken) -> Self {
        let attempts = Attempts::new(
            broker.clone(),
            (Role::Consume, broker.topology.queue(&inlet)),
            stop,
        );
        Self {
            broker,
            inlet,
            attempts,
        }
    }

    pub(super) async fn run(mut self) {
        let (stop, mut gate) = (self.attempts.stop.clone(), self.broker.pipeline.gate());
        while !stop.is_cancelled() {
            if *gate.borrow() != Gate::Open {
                self.attempts.set(LinkState::Held);
                stop.run_until_cancelled(gate.wait_for(|gate| *gate == Gate::Open))
                    .await;
            } else if let Err(error) = self.session().await {
                self.attempts.failed(&error).await;
            }
        }
    }

    /// Ends well when the host stops or the gate shuts, with all that it took acked.
    async fn session(&mut self) -> Result<()> {
        let stop = self.attempts.stop.clone();
        let Some(link) = stop
            .run_until_cancelled(self.attempts.connect())
            .await
            .transpose()?
        else {
            return Ok(());
        };

        // A service that has never subscribed to broadcasts or system events needs no queue for them.
        let unwanted = !matches!(self.inlet, Inlet::Queue(_)) && self.wanted().is_empty();
        if unwanted && !promptly(exists(&link.connection, &self.attempts.name.1)).await? {
            link.close().await;
            self.broker.set_link(&self.attempts.name, None);
            stop.run_until_cancelled(self.wanted_other_than(&BTreeSet::new()))
                .await
                .transpose()?;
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
        let Broker {
            topology, config, ..
        } = &*self.broker;
        let catalogue = config.borrow().envelope.catalogue.clone();
        let _claim = self
            .broker
            .claim(&link.connection, &self.attempts.name.1)
            .await?;
        let dead_queue =
            promptly(topology.declare_queue(&link.connection, &self.inlet, &catalogue)).await?;
        let catch_up = CatchUp::begin(&self.broker, link, &self.attempts.name).await?;
        let feed = promptly(Feed::subscribe(
            link,
            &self.attempts.name.1,
            &self.inlet,
            false,
        ))
        .await?;

        // A queue that has no leader never answers, and this one must not hold up the events.
        let dead_feed = async {
            let Some(dead_queue) = &dead_queue else {
                return Ok(());
            };
            tokio::select! {
                feed = Feed::subscribe(link, dead_queue, &self.inlet, true) => feed?.run(&self.broker, link, self.ending()).await,
                () = self.ending() => Ok(()),
            }
        };
        let feeds =
            async { tokio::try_join!(feed.run(&self.broker, link, self.ending()), dead_feed) };
        tokio::select! {
            result = feeds => result.map(drop),
            result = self.keep_bound(link) => result,
            result = self.keep_measured(link) => result,
            result = catch_up.run() => result,
        }
    }

    async fn keep_measured(&self, link: &Link) -> Result<()> {
        let (channel, name) = (link.connection.create_channel().await?, &self.attempts.name);
        let passive = QueueDeclareOptions {
            passive: true,
            ..QueueDeclareOptions::default()
        };
        while let Ok(queue) = channel
            .queue_declare(short(&name.1)?, passive, FieldTable::default())
            .await
        {
            self.broker
                .note_traffic(name, |traffic| traffic.ready = Some(queue.message_count()));
            tokio::time::sleep(MEASURE_EVERY).await;
        }
        // A user may be allowed to consume and not to ask. If the queue is gone, the feed finds that out.
        std::future::pending().await
    }

    async fn keep_bound(&self, link: &Link) -> Result<()> {
        let (mut bound, mut wanted) = (BTreeSet::new(), self.wanted());
        loop {
            for binding in wanted.symmetric_difference(&bound) {
                let binding = self.bind(link, binding, wanted.contains(binding));
                promptly(binding).await?;
            }
            self.attempts.set(LinkState::Up);
            bound = wanted;
            wanted = self.wanted_other_than(&bound).await?;
        }
    }

    async fn bind(&self, link: &Link, (exchange, key): &Binding, wanted: bool) -> Result<()> {
        if !matches!(self.inlet, Inlet::Queue(_)) {
            declare_exchange(&link.connection, exchange).await?;
        }
        let (channel, table) = (
            link.connection.create_channel().await?,
            FieldTable::default(),
        );
        let (queue, from, key) = (short(&self.attempts.name.1)?, short(exchange)?, short(key)?);
        let done = match wanted {
            true => {
                channel
                    .queue_bind(queue, from, key, QueueBindOptions::default(), table)
                    .await
            }
            false => channel.queue_unbind(queue, from, key, table).await,
        };
        done.with_context(|| format!("cannot bind to {exchange}"))
    }

    fn wanted(&self) -> BTreeSet<Binding> {
        let Broker {
            topology,
            pipeline,
            config,
            ..
        } = &*self.broker;
        topology.bindings(
            &self.inlet,
            &config.borrow(),
            &pipeline.listeners().borrow(),
        )
    }

    async fn wanted_other_than(&self, bound: &BTreeSet<Binding>) -> Result<BTreeSet<Binding>> {
        let (mut listeners, mut config) =
            (self.broker.pipeline.listeners(), self.broker.config.clone());
        while self.wanted() == *bound {
            tokio::select! {
                changed = listeners.changed() => changed?,
                changed = config.changed() => changed?,
            }
        }
        Ok(self.wanted())
    }

    async fn ending(&self) {
        let mut gate = self.broker.pipeline.gate();
        self.attempts
            .stop
            .run_until_cancelled(gate.wait_for(|gate| *gate != Gate::Open))
            .await;
    }
}

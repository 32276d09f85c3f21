//! Feeds one queue into the pipeline.
//!
//! Acks are cumulative, and follow the commit. They go only to the channel that made the delivery,
//! so after a reconnect the broker delivers again, and dedup recognises what was committed.

use std::{collections::BTreeSet, pin::pin, sync::Arc};

use anyhow::{Error, Result, bail};
use futures_util::{StreamExt, stream};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions, QueueBindOptions},
    types::{AMQPValue, FieldTable},
};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    Attempts, Broker, DEPTH_HEADER, LinkState, Role,
    frames::Delivery,
    link::{Link, promptly},
    topology::{exists, routing_key, short},
};
use crate::{
    event::{Destination, Envelope, Subscription, now_ms},
    pipeline::{Arrival, Batch, Gate, Route},
    store::{Cause, Failure, Source, Target},
};

/// The most that quorum queues are documented to allow.
const PREFETCH: u16 = 2000;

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
        let subscribed = promptly(subscribe(link, queue)).await?;
        let channel = subscribed.channel.clone();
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
                subscribed = subscribe(link, dead_queue) => self.feed(link, subscribed?, true).await,
                () = self.ending() => Ok(()),
            }
        };
        let feeds = async { tokio::try_join!(self.feed(link, subscribed, false), dead_feed) };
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

    async fn feed(&self, link: &Link, subscribed: Subscribed, dead_lettered: bool) -> Result<()> {
        let Broker { pipeline, config, .. } = &*self.broker;
        let Subscribed { channel, mut consumer, mut deliveries } = subscribed;
        let (to_ack, mut submitted) = mpsc::unbounded_channel();

        let read = async {
            let to_ack = to_ack;
            let submit = |chunk: Vec<Delivery>| {
                let (config, mut batch) = (config.borrow().clone(), Batch::default());
                let (mut last_tag, mut bytes, arrival_ms) = (0, 0, now_ms());
                batch.arrivals.reserve(chunk.len());
                for delivery in chunk {
                    (last_tag, bytes) = (delivery.tag, bytes + delivery.body.bytes.len() as u64);
                    add(&mut batch, delivery, &config.envelope, arrival_ms, dead_lettered);
                }
                let _ = to_ack.send((pipeline.submit(batch), last_tag, bytes));
            };
            let mut ending = pin!(self.ending());
            loop {
                tokio::select! {
                    Some(chunk) = deliveries.recv() => submit(chunk),
                    () = &mut ending => break,
                    end = consumer.next() => {
                        end.transpose()?;
                        bail!("the broker cancelled the consumer, as it does when a queue is deleted");
                    }
                }
            }
            deliveries.close();
            std::iter::from_fn(|| deliveries.try_recv().ok()).for_each(submit);
            Ok(())
        };
        let ack = async {
            let committed = stream::poll_fn(|cx| submitted.poll_recv(cx))
                .then(async |(receipt, tag, bytes)| receipt.await.map(|_| (tag, bytes)));
            let mut committed = pin!(committed.ready_chunks(PREFETCH.into()));
            while let Some(batches) = committed.next().await {
                let (tag, bytes) = batches.into_iter().try_fold((0, 0), |(_, sum), batch: Result<(u64, u64)>| {
                    batch.map(|(tag, bytes)| (tag, sum + bytes))
                })?;
                link.released.send_modify(|released| *released += bytes);
                channel.basic_ack(tag, BasicAckOptions { multiple: true }).await?;
            }
            Ok(())
        };
        tokio::try_join!(read, ack)?;
        // This gives back, in order, what was delivered and not taken. Cancelling the consumer would not:
        // RabbitMQ 3.13 then shuffles what is in flight. And closing only the connection can overtake the last acks.
        Ok(channel.close(200, "goodbye".into()).await?)
    }
}

struct Subscribed {
    channel: Channel,
    consumer: Consumer,
    deliveries: mpsc::UnboundedReceiver<Vec<Delivery>>,
}

async fn subscribe(link: &Link, queue: &str) -> Result<Subscribed> {
    let channel = link.connection.create_channel().await?;
    let deliveries = link.deliveries(channel.id());
    channel.basic_qos(PREFETCH, BasicQosOptions::default()).await?;
    let consumer =
        channel.basic_consume(short(queue)?, "".into(), BasicConsumeOptions::default(), FieldTable::default()).await?;
    Ok(Subscribed { channel, consumer, deliveries })
}

fn add(batch: &mut Batch, delivery: Delivery, envelope: &Envelope, arrival_ms: i64, dead_lettered: bool) {
    let Delivery { body, headers, .. } = delivery;
    let header = |name: &str| headers.inner().get(name);
    let mut decoded = match envelope.decode(&body, arrival_ms) {
        Ok(decoded) => decoded,
        Err(error) => return batch.unreadable.push((body, Failure::new(Cause::Unreadable, format!("{error:#}")))),
    };
    decoded.event.cascade.depth =
        header(DEPTH_HEADER).and_then(AMQPValue::as_long_int).map_or(0, |depth| depth.clamp(0, 255) as u8);

    let route = if dead_lettered {
        let why = header("x-first-death-reason")
            .and_then(AMQPValue::as_long_string)
            .map_or("no reason given".into(), ToString::to_string);
        Route::Dead(Box::new(Failure::new(Cause::Broker, format!("RabbitMQ dead-lettered it: {why}"))))
    } else {
        Route::To(Target::Subscribers)
    };
    batch.arrivals.push(Arrival::from_outside(decoded, Source::Broker, route));
}

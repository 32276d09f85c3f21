//! Feeds one channel's deliveries into the pipeline.
//!
//! Acks are cumulative, and follow the commit. They go only to the channel that made the delivery,
//! so after a reconnect the broker delivers again, and dedup recognises what was committed.

use std::{pin::pin, sync::atomic::Ordering::Relaxed};

use anyhow::{Result, bail};
use futures_util::{FutureExt, StreamExt, stream};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::sync::{Semaphore, mpsc};

use super::{
    Broker, DEPTH_HEADER,
    attempts::Role,
    frames::Delivery,
    link::Link,
    topology::{Inlet, short},
};
use crate::{
    event::{Envelope, Name, now_ms},
    pipeline::{Arrival, Batch, Route},
    store::{Cause, Failure, Source, Target},
};

/// The most that quorum queues are documented to allow.
const PREFETCH: u16 = 2000;
/// For events after decompression, which the link cannot see: one batch, and all that await a commit.
const BATCH_BYTES: usize = 4 << 20;
const UNCOMMITTED_BYTES: usize = 32 << 20;

pub(super) struct Feed {
    queue: String,
    module_queue: Name,
    channel: Channel,
    consumer: Consumer,
    deliveries: mpsc::UnboundedReceiver<Vec<Delivery>>,
    /// Whether this queue holds what the broker has dead-lettered from another.
    dead_lettered: bool,
}

impl Feed {
    pub(super) async fn subscribe(
        link: &Link,
        queue: &str,
        inlet: &Inlet,
        dead_lettered: bool,
    ) -> Result<Self> {
        let channel = link.connection.create_channel().await?;
        let deliveries = link.deliveries(channel.id());
        channel
            .basic_qos(PREFETCH, BasicQosOptions::default())
            .await?;
        let consumer = channel
            .basic_consume(
                short(queue)?,
                "".into(),
                BasicConsumeOptions::default(),
                FieldTable::default(),
            )
            .await?;
        let module_queue = if let Inlet::Queue(name) = inlet {
            name.clone()
        } else {
            Name::default()
        };
        Ok(Self {
            queue: queue.to_owned(),
            module_queue,
            channel,
            consumer,
            deliveries,
            dead_lettered,
        })
    }

    /// Ends well after `ending`, with all that it took committed and acked.
    pub(super) async fn run(
        self,
        broker: &Broker,
        link: &Link,
        ending: impl Future<Output = ()>,
    ) -> Result<()> {
        let Self {
            queue,
            module_queue,
            channel,
            mut consumer,
            mut deliveries,
            dead_lettered,
        } = self;
        let room = Semaphore::new(UNCOMMITTED_BYTES);
        let (to_ack, mut submitted) = mpsc::unbounded_channel();

        let read = async {
            let (to_ack, mut ending, mut open) = (to_ack, pin!(ending), true);
            loop {
                let mut chunk = tokio::select! {
                    chunk = deliveries.recv() => match chunk {
                        Some(chunk) => chunk.into_iter(),
                        None => return Ok(()),
                    },
                    () = &mut ending, if open => {
                        open = false;
                        deliveries.close();
                        continue;
                    }
                    end = consumer.next() => {
                        end.transpose()?;
                        bail!("the broker cancelled the consumer, as it does when a queue is deleted");
                    }
                };
                while chunk.len() > 0 {
                    let (config, mut batch, arrival_ms) =
                        (broker.config.borrow().clone(), Batch::default(), now_ms());
                    let (mut last_tag, mut wire_bytes, mut bytes) = (0, 0, 0);
                    batch.arrivals.reserve(chunk.len());
                    while bytes < BATCH_BYTES
                        && let Some(mut delivery) = chunk.next()
                    {
                        delivery.body.queue.clone_from(&module_queue);
                        (last_tag, wire_bytes) =
                            (delivery.tag, wire_bytes + delivery.body.bytes.len() as u64);
                        bytes += add(
                            &mut batch,
                            delivery,
                            &config.envelope,
                            arrival_ms,
                            dead_lettered,
                        );
                    }
                    let held = room
                        .acquire_many(bytes.min(UNCOMMITTED_BYTES) as u32)
                        .await?;
                    let _ = to_ack.send(broker.pipeline.submit(batch).map(move |receipt| {
                        drop(held);
                        receipt.map(|_| (last_tag, wire_bytes))
                    }));
                }
            }
        };
        let ack = async {
            let committed = stream::poll_fn(|cx| submitted.poll_recv(cx)).buffered(1);
            let mut committed = pin!(committed.ready_chunks(PREFETCH.into()));
            let (name, mut last_tag) = ((Role::Consume, queue), 0);
            while let Some(batches) = committed.next().await {
                let acked = last_tag;
                for batch in batches {
                    let wire_bytes;
                    (last_tag, wire_bytes) = batch?;
                    link.released
                        .send_modify(|released| *released += wire_bytes);
                }
                link.messages.committed.fetch_add(last_tag - acked, Relaxed);
                channel
                    .basic_ack(last_tag, BasicAckOptions { multiple: true })
                    .await?;
                broker.note_traffic(&name, |traffic| traffic.messages += last_tag - acked);
            }
            Ok(())
        };
        tokio::try_join!(read, ack)?;
        // This gives back, in order, what was delivered and not taken. Cancelling the consumer would not:
        // RabbitMQ 3.13 then shuffles what is in flight. And closing only the connection can overtake the last acks.
        Ok(channel.close(200, "goodbye".into()).await?)
    }
}

/// Returns the size of the event, or 0 if there is none.
fn add(
    batch: &mut Batch,
    delivery: Delivery,
    envelope: &Envelope,
    arrival_ms: i64,
    dead_lettered: bool,
) -> usize {
    let Delivery { body, .. } = delivery;
    let mut decoded = match envelope.decode(&body, arrival_ms) {
        Ok(decoded) => decoded,
        Err(error) => {
            batch
                .unreadable
                .push((body, Failure::new(Cause::Unreadable, format!("{error:#}"))));
            return 0;
        }
    };
    decoded.event.cascade.depth = body
        .header(DEPTH_HEADER)
        .and_then(|depth| depth.parse().ok())
        .unwrap_or_default();

    let route = if dead_lettered {
        let why = body
            .header("x-first-death-reason")
            .unwrap_or("no reason given");
        Route::Dead(Box::new(Failure::new(
            Cause::Broker,
            format!("RabbitMQ dead-lettered it: {why}"),
        )))
    } else {
        Route::To(Target::Subscribers)
    };
    let bytes = decoded.event.weight_bytes();
    batch
        .arrivals
        .push(Arrival::from_outside(decoded, Source::Broker, route));
    bytes
}

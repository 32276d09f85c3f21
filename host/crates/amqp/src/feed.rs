//! Feeds one channel's deliveries into the pipeline.
//!
//! Acks are cumulative, and follow the commit. They go only to the channel that made the delivery,
//! so after a reconnect the broker delivers again, and dedup recognises what was committed.

use std::{pin::pin, sync::atomic::Ordering::Relaxed, vec};

use andon_engine::{Incoming, Intake, Routing};
use andon_model::{Body, Cause, Envelope, Failure, Name, Source};
use anyhow::{Result, bail};
use futures_util::{FutureExt, Stream, StreamExt, stream};
use lapin::{
    Channel, Consumer,
    options::{BasicAckOptions, BasicConsumeOptions, BasicQosOptions},
    types::FieldTable,
};
use tokio::sync::{Semaphore, mpsc};

use crate::{
    DEPTH_HEADER,
    frames::Delivery,
    link::Link,
    status::{LinkId, LinkStatuses, Role},
    topology::{ServiceQueue, short_string},
};

/// The most that quorum queues are documented to allow.
const PREFETCH: u16 = 2000;
/// The events in one batch, measured after decompression.
const BATCH_BYTES: usize = 4 << 20;
/// All events that await a commit. The pump has a limit too, but cannot see what a compressed
/// body grows to.
const UNCOMMITTED_BYTES: usize = 32 << 20;

pub(crate) struct Feed {
    id: LinkId,
    origin: Origin,
    deliveries: mpsc::UnboundedReceiver<Vec<Delivery>>,
    consumer: Consumer,
    channel: Channel,
}

/// Where a feed's messages come from, which decides how they are read.
pub(crate) struct Origin {
    /// Named without the prefix. It is empty for broadcasts and system events.
    pub module_queue: Name,
    /// Whether they come from the queue that holds what the broker has dead-lettered.
    pub is_dead_queue: bool,
}

/// What is needed to ack a batch once it is committed.
#[derive(Default)]
struct PendingAck {
    last_tag: u64,
    /// The size of its bodies as they were delivered.
    wire_bytes: u64,
}

struct DecodedBatch {
    incoming: Incoming,
    event_bytes: usize,
    ack: PendingAck,
}

impl Feed {
    pub async fn subscribe(link: &Link, queue: &str, origin: Origin) -> Result<Self> {
        let channel = link.connection.create_channel().await?;
        let deliveries = link.deliveries.subscribe(channel.id());
        channel
            .basic_qos(PREFETCH, BasicQosOptions::default())
            .await?;
        let options = BasicConsumeOptions::default();
        let consumer = channel
            .basic_consume(
                short_string(queue)?,
                "".into(),
                options,
                FieldTable::default(),
            )
            .await?;
        let id = LinkId {
            role: Role::Consume,
            name: queue.to_owned(),
        };
        Ok(Self {
            id,
            origin,
            channel,
            consumer,
            deliveries,
        })
    }

    /// Ends well after `stop`, with all that it took committed and acked.
    pub async fn run(
        mut self,
        intake: &Intake,
        statuses: &LinkStatuses,
        link: &Link,
        stop: impl Future<Output = ()>,
    ) -> Result<()> {
        let room = Semaphore::new(UNCOMMITTED_BYTES);
        let (to_ack, mut submitted) = mpsc::unbounded_channel();

        let read = async {
            // The sender is moved in here, so that acking ends once reading has ended.
            let to_ack = to_ack;
            let mut stop = pin!(stop);
            let mut is_stopping = false;
            loop {
                let mut deliveries = tokio::select! {
                    deliveries = self.deliveries.recv() => match deliveries {
                        Some(deliveries) => deliveries.into_iter(),
                        None => return Ok(()),
                    },
                    // What the pump has handed over already is still read.
                    () = &mut stop, if !is_stopping => {
                        is_stopping = true;
                        self.deliveries.close();
                        continue;
                    }
                    end = self.consumer.next() => {
                        end.transpose()?;
                        bail!(
                            "the broker cancelled the consumer, as it does when a queue is deleted"
                        );
                    }
                };
                while deliveries.len() > 0 {
                    let batch = self.origin.decode_batch(intake, &mut deliveries);
                    let bytes = batch.event_bytes.min(UNCOMMITTED_BYTES);
                    let permit = room.acquire_many(bytes as u32).await?;
                    let committed = intake.submit(batch.incoming).map(move |receipt| {
                        drop(permit);
                        receipt.map(|_| batch.ack)
                    });
                    let _ = to_ack.send(committed);
                }
            }
        };
        let committed = stream::poll_fn(|cx| submitted.poll_recv(cx)).buffered(1);
        let count = |messages| statuses.count_messages(&self.id, messages);
        tokio::try_join!(read, ack_committed(committed, &self.channel, link, count))?;

        // This gives back, in order, what was delivered and not taken. Cancelling the consumer
        // would not: RabbitMQ 3.13 then shuffles what is in flight. And closing only the connection
        // can overtake the last acks.
        Ok(self.channel.close(200, "goodbye".into()).await?)
    }
}

/// Sends one cumulative ack for all the batches that are committed at the time, and tells
/// `on_acked` how many messages it covers.
async fn ack_committed(
    committed: impl Stream<Item = Result<PendingAck>>,
    channel: &Channel,
    link: &Link,
    on_acked: impl Fn(u64),
) -> Result<()> {
    let mut committed = pin!(committed.ready_chunks(PREFETCH.into()));
    let mut last_tag = 0;
    while let Some(acks) = committed.next().await {
        let acked_tag = last_tag;
        for ack in acks {
            let ack = ack?;
            last_tag = ack.last_tag;
            link.deliveries.release(ack.wire_bytes);
        }
        // A channel numbers its deliveries from 1, without gaps.
        let messages = last_tag - acked_tag;
        link.deliveries
            .committed_messages
            .fetch_add(messages, Relaxed);
        channel
            .basic_ack(last_tag, BasicAckOptions { multiple: true })
            .await?;
        on_acked(messages);
    }
    Ok(())
}

impl Origin {
    pub fn new(queue: &ServiceQueue) -> Self {
        let module_queue = match queue {
            ServiceQueue::Module(name) => name.clone(),
            ServiceQueue::Broadcast | ServiceQueue::System => Name::default(),
        };
        Self {
            module_queue,
            is_dead_queue: false,
        }
    }

    /// Takes deliveries until the batch is full or there are no more.
    fn decode_batch(
        &self,
        intake: &Intake,
        deliveries: &mut vec::IntoIter<Delivery>,
    ) -> DecodedBatch {
        let mut incoming = intake.begin(Source::Broker);
        incoming.reserve(deliveries.len());
        let mut event_bytes = 0;
        let mut ack = PendingAck::default();
        while event_bytes < BATCH_BYTES {
            let Some(delivery) = deliveries.next() else {
                break;
            };
            ack.last_tag = delivery.tag;
            ack.wire_bytes += delivery.body.bytes.len() as u64;
            event_bytes += self.add_message(&mut incoming, delivery.body);
        }
        DecodedBatch {
            incoming,
            event_bytes,
            ack,
        }
    }

    /// Returns the size of the event, or 0 if the message is unreadable.
    fn add_message(&self, incoming: &mut Incoming, mut body: Body) -> usize {
        body.queue.clone_from(&self.module_queue);
        let failure = self.is_dead_queue.then(|| dead_letter_failure(&body));
        let decode = |envelope: &Envelope, body: &Body, arrived_ms| {
            let mut decoded = envelope.decode(body, arrived_ms)?;
            let depth = body
                .header(DEPTH_HEADER)
                .and_then(|depth| depth.parse().ok());
            decoded.event.cascade.depth = depth.unwrap_or_default();
            Ok(decoded)
        };
        let Some(arrival) = incoming.add_message(body, decode) else {
            return 0;
        };
        if let Some(failure) = failure {
            arrival.routing = Routing::Dead(failure);
        }
        arrival.event.weight_bytes()
    }
}

fn dead_letter_failure(body: &Body) -> Box<Failure> {
    let reason = body
        .header("x-first-death-reason")
        .unwrap_or("no reason given");
    Box::new(Failure::new(
        Cause::Broker,
        format!("RabbitMQ dead-lettered it: {reason}"),
    ))
}

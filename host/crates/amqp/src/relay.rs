//! Publishes one destination's share of the outbox: persistent, mandatory and confirmed.
//!
//! Each round sends the first unsent event of every key and waits for all its confirms, so no event
//! can overtake an earlier one of its key. A row leaves the outbox only after its confirm, or in
//! the commit that makes a dead letter of it.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use andon_engine::Batch;
use andon_model::{
    Catalogue, Cause, Change, Destination, Envelope, Failure, OutboxRow, Page, Record, Step,
    Subscription, Unhandled, clock::now_ms,
};
use anyhow::{Result, bail};
use bytesize::ByteSize;
use foldhash::HashSet;
use lapin::{Channel, options::ConfirmSelectOptions, types::ShortString};
use tokio_util::sync::CancellationToken;

use crate::{
    attempts::Attempts,
    context::BrokerContext,
    link::{Link, with_timeout},
    publish::{Message, Outcome, publish_all},
    status::{LinkId, LinkState, Role},
    topology::{ServiceQueue, declare_exchange, routing_key, short_string},
};

/// How long a round may go on after the host stops. A blocked or frozen link would wait for its
/// confirms without end.
const STOP_WITHIN: Duration = Duration::from_secs(1);
/// How far ahead the outbox is read.
const WINDOW_EVENTS: usize = 4096;
const WINDOW_BYTES: usize = 8 << 20;

struct Row {
    lane: Option<u64>,
    stored: OutboxRow,
}

/// What one round has come to.
#[derive(Default)]
struct Round {
    /// The ids of the rows that are done with.
    finished: HashSet<u64>,
    /// Takes those rows out of the outbox.
    batch: Batch,
    confirmed: u64,
    /// Why some rows stay.
    refusal: Option<&'static str>,
}

impl Round {
    fn finish(&mut self, row: &OutboxRow, step: Step, destination: &Destination) {
        self.batch
            .history
            .push(Record::new(&row.event, now_ms(), step).passing(Some(destination)));
        self.remove(row);
    }

    fn dead_letter(&mut self, row: &OutboxRow, cause: Cause, reason: String) {
        self.batch
            .unsendable
            .push((row.event.clone(), Failure::new(cause, reason)));
        self.remove(row);
    }

    fn remove(&mut self, row: &OutboxRow) {
        self.batch.changes.push(Change::Relayed { id: row.id });
        self.finished.insert(row.id);
    }
}

pub(crate) struct Relay {
    context: Arc<BrokerContext>,
    destination: Destination,
    attempts: Attempts,
    /// Read and not yet confirmed, in order. It outlives a connection.
    window: VecDeque<Row>,
    last_read_id: u64,
}

impl Relay {
    pub fn new(
        context: Arc<BrokerContext>,
        destination: Destination,
        stop: CancellationToken,
    ) -> Self {
        let name = match &destination {
            Destination::Queue(name) => context
                .topology
                .queue_name(&ServiceQueue::Module(name.clone())),
            Destination::Broadcast => context.topology.broadcast_exchange(),
            Destination::Exchange(name) => name.to_string(),
            Destination::Published(publication) => publication.exchange.to_string(),
        };
        let id = LinkId {
            role: Role::Relay,
            name,
        };
        let attempts = Attempts::new(context.clone(), id, stop);
        Self {
            context,
            destination,
            attempts,
            window: VecDeque::new(),
            last_read_id: 0,
        }
    }

    pub async fn run(mut self) {
        while let Err(error) = self.session().await {
            self.attempts.back_off(&error).await;
        }
    }

    /// Ends well when the host stops.
    async fn session(&mut self) -> Result<()> {
        let Some(link) = self.attempts.connect().await? else {
            return Ok(());
        };
        let context = self.context.clone();
        let id = self.attempts.id.clone();
        let on_blocked = |reason: Option<String>| {
            let state = reason.map_or(LinkState::Up, LinkState::Blocked);
            context.statuses.set_state(&id, state);
        };
        let stop = self.attempts.stop.clone();
        let given_up = async {
            stop.cancelled().await;
            tokio::time::sleep(STOP_WITHIN).await;
        };
        tokio::select! {
            biased;
            result = self.relay(&link) => result?,
            error = link.until_lost(on_blocked) => return Err(error),
            () = given_up => return Ok(()),
        }
        link.close().await;
        Ok(())
    }

    async fn relay(&mut self, link: &Link) -> Result<()> {
        let mut channel = confirming_channel(link).await?;
        with_timeout(self.declare_destination(link)).await?;
        self.attempts.set_state(LinkState::Up);

        let mut outbox = self.context.pipeline.outbox();
        let mut last_commit = None;
        while !self.attempts.stop.is_cancelled() {
            outbox.mark_unchanged();
            let (read, round) = tokio::join!(self.read_ahead(), self.publish_round(&channel));
            let read = read?;
            let round = round?;
            if self.window.is_empty() && read.is_empty() {
                self.attempts
                    .stop
                    .run_until_cancelled(outbox.changed())
                    .await;
            }
            if let Some(last) = read.last() {
                self.last_read_id = last.stored.id;
            }
            self.window
                .retain(|row| !round.finished.contains(&row.stored.id));
            self.window.extend(read);
            self.context
                .statuses
                .count_messages(&self.attempts.id, round.confirmed);

            // This round is committed while the next is published, so only the commit before it is
            // waited for.
            if !round.finished.is_empty() {
                let commit = self.context.pipeline.submit(round.batch);
                let previous = last_commit.replace(commit);
                if let Some(previous) = previous {
                    previous.await?;
                }
            }
            if let Some(refusal) = round.refusal {
                bail!("{refusal}, so its events stay in the outbox");
            }
            // The broker closes the channel over a message that is too large.
            if !channel.status().connected() {
                channel = confirming_channel(link).await?;
            }
        }
        Ok(())
    }

    async fn declare_destination(&self, link: &Link) -> Result<()> {
        match &self.destination {
            Destination::Queue(name) => {
                let queue = ServiceQueue::Module(name.clone());
                let catalogue = self.context.catalogue();
                self.context
                    .topology
                    .declare_queue(&link.connection, &queue, &catalogue)
                    .await
                    .map(drop)
            }
            Destination::Broadcast => {
                declare_exchange(&link.connection, &self.attempts.id.name).await
            }
            // These are other people's exchanges.
            Destination::Exchange(_) | Destination::Published(_) => Ok(()),
        }
    }

    /// Reads nothing while the window is more than half full.
    async fn read_ahead(&self) -> Result<Vec<Row>> {
        let bytes: usize = self
            .window
            .iter()
            .map(|row| row.stored.event.weight_bytes())
            .sum();
        if self.window.len() > WINDOW_EVENTS / 2 || bytes > WINDOW_BYTES / 2 {
            return Ok(Vec::new());
        }
        let destination = self.destination.clone();
        let page = Page {
            after: self.last_read_id,
            rows: WINDOW_EVENTS - self.window.len(),
        };
        let rows = self
            .context
            .pipeline
            .services
            .read(move |store| store.outbox(&destination, page))
            .await?;
        Ok(rows
            .into_iter()
            .map(|stored| Row {
                lane: stored.event.lane(),
                stored,
            })
            .collect())
    }

    async fn publish_round(&self, channel: &Channel) -> Result<Round> {
        let envelope = self.context.envelope();
        let name = short_string(&self.attempts.id.name)?;
        let mut round = Round::default();
        let mut lanes = HashSet::default();
        let mut rows = Vec::new();
        let mut messages = Vec::new();
        for Row { lane, stored } in &self.window {
            let is_first_of_its_key = match lane {
                Some(lane) => lanes.insert(*lane),
                None => true,
            };
            if !is_first_of_its_key {
                continue;
            }
            if let Some(message) = self.message(stored, &name, &envelope) {
                rows.push(stored);
                messages.push(message);
            } else {
                let reason = format!(
                    "the config no longer publishes {} to {name}",
                    stored.event.id
                );
                round.dead_letter(stored, Cause::Unroutable, reason);
            }
        }

        let outcomes = publish_all(channel, &messages).await?;
        for ((row, message), outcome) in rows.into_iter().zip(&messages).zip(outcomes) {
            self.settle(&mut round, row, message, outcome, &envelope.catalogue);
        }
        Ok(round)
    }

    /// `None` for a row that was stored without its routing key, if the config has none for it
    /// either.
    fn message<'a>(
        &self,
        row: &'a OutboxRow,
        name: &ShortString,
        envelope: &Envelope,
    ) -> Option<Message<'a>> {
        let event = &*row.event;
        let mut exchange = name.clone();
        let mut mandatory = true;
        let mut bare = None;
        let routing_key = match &self.destination {
            // The default exchange routes by the queue's name.
            Destination::Queue(_) => std::mem::take(&mut exchange),
            Destination::Broadcast => {
                // A broadcast that no service listens to has still been sent.
                mandatory = false;
                routing_key(Subscription::Event(event.id)).into()
            }
            Destination::Exchange(_) | Destination::Published(_) => {
                let configured = envelope
                    .catalogue
                    .published(event.id)
                    .filter(|configured| configured.exchange == name.as_str());
                let publication = row.publication.as_ref().or(configured)?;
                bare = publication.bare.as_ref();
                publication.routing_key.as_str().into()
            }
        };
        let (body, headers) = envelope.encode_message(event, bare);
        Some(Message {
            event,
            exchange,
            routing_key,
            mandatory,
            body,
            headers,
        })
    }

    fn settle(
        &self,
        round: &mut Round,
        row: &OutboxRow,
        message: &Message,
        outcome: Outcome,
        catalogue: &Catalogue,
    ) {
        let destination = &self.destination;
        match outcome {
            Outcome::Confirmed => {
                round.confirmed += 1;
                round.finish(
                    row,
                    Step::Relayed {
                        destination: destination.clone(),
                    },
                    destination,
                );
            }
            // The next connection declares it again.
            Outcome::Returned if matches!(destination, Destination::Queue(_)) => {
                round.refusal = Some("the broker has no such queue");
            }
            Outcome::Returned if catalogue.unhandled(row.event.id) == Unhandled::Drop => {
                round.finish(row, Step::Dropped, destination);
            }
            Outcome::Returned => {
                let reason = format!(
                    "no queue is bound to {destination} for the routing key {}",
                    message.routing_key
                );
                round.dead_letter(row, Cause::Unroutable, reason);
            }
            Outcome::Refused => {
                round.refusal =
                    Some("the broker refused a publish, as it does when a queue is full");
            }
            Outcome::TooLarge(limit) => {
                let size = ByteSize(message.body.len() as u64);
                let limit = ByteSize(limit as u64);
                let reason = format!(
                    "its message has {size}, and the broker takes {limit} at most \
                     (max_message_size)"
                );
                round.dead_letter(row, Cause::Limit, reason);
            }
            // It stays in the window, and is sent again in the next round.
            Outcome::Interrupted => {}
        }
    }
}

async fn confirming_channel(link: &Link) -> Result<Channel> {
    let channel = link.connection.create_channel().await?;
    channel
        .confirm_select(ConfirmSelectOptions::default())
        .await?;
    Ok(channel)
}

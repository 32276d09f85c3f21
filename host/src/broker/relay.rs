//! Publishes one destination's share of the outbox: persistent, mandatory and confirmed.
//!
//! Each round sends the first unsent event of every key and waits for all its confirms, so no event
//! can overtake an earlier one of its key. A row leaves the outbox only after its confirm, or in the commit that
//! makes a dead letter of it.

use std::{collections::VecDeque, sync::Arc};

use anyhow::{Result, bail};
use bytesize::ByteSize;
use foldhash::HashSet;
use futures_util::future::OptionFuture;
use lapin::{Channel, options::ConfirmSelectOptions, types::ShortString};
use tokio_util::sync::CancellationToken;

use super::{
    Broker,
    attempts::{Attempts, LinkState, Role},
    link::{Link, promptly},
    publish::{Message, Outcome, publish_all},
    topology::{Inlet, declare_exchange, routing_key, short},
};
use crate::{
    config::Config,
    event::{Destination, Subscription, Unhandled, now_ms},
    pipeline::Batch,
    store::{Cause, Change, Failure, OutboxRow, Page, Record, Step},
};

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
    /// The rows that are done with, and the commit that takes them out of the outbox.
    finished: HashSet<u64>,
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

pub(super) struct Relay {
    broker: Arc<Broker>,
    destination: Destination,
    attempts: Attempts,
    /// Read and not yet confirmed, in order. It outlives a connection.
    window: VecDeque<Row>,
    last_read: u64,
}

impl Relay {
    pub(super) fn new(
        broker: Arc<Broker>,
        destination: Destination,
        stop: CancellationToken,
    ) -> Self {
        let name = match &destination {
            Destination::Queue(name) => broker.topology.queue(&Inlet::Queue(name.clone())),
            Destination::Broadcast => broker.topology.exchange(),
            Destination::Exchange(name) => name.to_string(),
            Destination::Published(publication) => publication.exchange.to_string(),
        };
        let attempts = Attempts::new(broker.clone(), (Role::Relay, name), stop);
        Self {
            broker,
            destination,
            attempts,
            window: VecDeque::new(),
            last_read: 0,
        }
    }

    pub(super) async fn run(mut self) {
        while let Err(error) = self.session().await {
            self.attempts.failed(&error).await;
        }
    }

    /// Ends well when the host stops.
    async fn session(&mut self) -> Result<()> {
        let (stop, broker, name) = (
            self.attempts.stop.clone(),
            self.broker.clone(),
            self.attempts.name.clone(),
        );
        let Some(link) = stop
            .run_until_cancelled(self.attempts.connect())
            .await
            .transpose()?
        else {
            return Ok(());
        };
        let blocked = |reason: Option<String>| {
            broker.set_link(
                &name,
                Some(reason.map_or(LinkState::Up, LinkState::Blocked)),
            )
        };
        // A blocked or frozen link would wait for its confirms without end.
        let given_up = async {
            stop.cancelled().await;
            tokio::time::sleep(std::time::Duration::from_secs(1)).await;
        };
        tokio::select! {
            biased;
            result = self.relay(&link) => result?,
            error = link.lost(blocked) => return Err(error),
            () = given_up => return Ok(()),
        }
        link.close().await;
        Ok(())
    }

    async fn relay(&mut self, link: &Link) -> Result<()> {
        let broker = self.broker.clone();
        let Broker {
            topology,
            pipeline,
            config,
            ..
        } = &*broker;
        let mut channel = confirming_channel(link).await?;
        let catalogue = config.borrow().envelope.catalogue.clone();
        match &self.destination {
            Destination::Queue(name) => {
                promptly(topology.declare_queue(
                    &link.connection,
                    &Inlet::Queue(name.clone()),
                    &catalogue,
                ))
                .await?;
            }
            Destination::Broadcast => {
                promptly(declare_exchange(&link.connection, &self.attempts.name.1)).await?
            }
            Destination::Exchange(_) | Destination::Published(_) => {}
        }
        self.attempts.set(LinkState::Up);

        let (mut outbox, mut removal) = (pipeline.outbox(), None);
        while !self.attempts.stop.is_cancelled() {
            outbox.mark_unchanged();
            let (read, round) = tokio::join!(self.read_ahead(), self.round(&channel));
            let (read, round) = (read?, round?);
            if self.window.is_empty() && read.is_empty() {
                self.attempts
                    .stop
                    .run_until_cancelled(outbox.changed())
                    .await;
            }
            self.last_read = read.last().map_or(self.last_read, |row| row.stored.id);
            self.window
                .retain(|row| !round.finished.contains(&row.stored.id));
            self.window.extend(read);
            broker.note_traffic(&self.attempts.name, |traffic| {
                traffic.messages += round.confirmed
            });
            if !round.finished.is_empty() {
                OptionFuture::from(removal.replace(pipeline.submit(round.batch)))
                    .await
                    .transpose()?;
            }
            if let Some(refusal) = round.refusal {
                bail!("{refusal}, so its events stay in the outbox");
            }
            if !channel.status().connected() {
                channel = confirming_channel(link).await?;
            }
        }
        Ok(())
    }

    async fn read_ahead(&self) -> Result<Vec<Row>> {
        let bytes: usize = self
            .window
            .iter()
            .map(|row| row.stored.event.weight_bytes())
            .sum();
        if self.window.len() > WINDOW_EVENTS / 2 || bytes > WINDOW_BYTES / 2 {
            return Ok(Vec::new());
        }
        let (destination, page) = (
            self.destination.clone(),
            Page {
                after: self.last_read,
                rows: WINDOW_EVENTS - self.window.len(),
            },
        );
        let rows = self
            .broker
            .pipeline
            .store
            .blocking(move |store| store.outbox(&destination, page))
            .await?;
        Ok(rows
            .into_iter()
            .map(|stored| Row {
                lane: stored.event.lane(),
                stored,
            })
            .collect())
    }

    async fn round(&self, channel: &Channel) -> Result<Round> {
        let config = self.broker.config.borrow().clone();
        let name = short(&self.attempts.name.1)?;
        let mut round = Round::default();
        let mut lanes = HashSet::default();
        let mut rows = Vec::new();
        let mut messages = Vec::new();
        for Row { lane, stored } in &self.window {
            let is_first_of_its_key = lane.is_none_or(|lane| lanes.insert(lane));
            if !is_first_of_its_key {
                continue;
            }
            if let Some(message) = self.message(stored, &name, &config) {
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
            self.settle(&mut round, row, message, outcome, &config);
        }
        Ok(round)
    }

    /// `None` for a row that was stored without its routing key, if the config has none for it either.
    fn message<'a>(
        &self,
        row: &'a OutboxRow,
        name: &ShortString,
        config: &Config,
    ) -> Option<Message<'a>> {
        let event = &*row.event;
        let message = |exchange, routing_key, mandatory, bare| {
            let (body, headers) = config.envelope.encode_message(event, bare);
            Message {
                event,
                exchange,
                routing_key,
                mandatory,
                body,
                headers,
            }
        };
        Some(match &self.destination {
            Destination::Queue(_) => message(ShortString::default(), name.clone(), true, None),
            // A broadcast that no service listens to has still been sent.
            Destination::Broadcast => message(
                name.clone(),
                routing_key(Subscription::Event(event.id)).into(),
                false,
                None,
            ),
            Destination::Exchange(_) | Destination::Published(_) => {
                let configured = config
                    .catalogue()
                    .published(event.id)
                    .filter(|now| now.exchange == name.as_str());
                let publication = row.publication.as_ref().or(configured)?;
                message(
                    name.clone(),
                    publication.routing_key.as_str().into(),
                    true,
                    publication.bare.as_ref(),
                )
            }
        })
    }

    fn settle(
        &self,
        round: &mut Round,
        row: &OutboxRow,
        message: &Message,
        outcome: Outcome,
        config: &Config,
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
            Outcome::Returned if config.catalogue().unhandled(row.event.id) == Unhandled::Drop => {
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
                    Some("the broker refused a publish, as it does when a queue is full")
            }
            Outcome::TooLarge(limit) => {
                let (size, limit) = (ByteSize(message.body.len() as u64), ByteSize(limit as u64));
                let reason = format!(
                    "its message has {size}, and the broker takes {limit} at most (max_message_size)"
                );
                round.dead_letter(row, Cause::Limit, reason);
            }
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

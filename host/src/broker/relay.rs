//! Publishes one destination's share of the outbox: persistent, mandatory and confirmed.
//!
//! Each round sends the first unsent event of every key and waits for all its confirms, so no event
//! can overtake an earlier one of its key. A row leaves the outbox only after its confirm.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use anyhow::{Result, bail};
use foldhash::HashSet;
use futures_util::future::{OptionFuture, try_join_all};
use lapin::{
    BasicProperties, Channel, Confirmation,
    options::{BasicPublishOptions, ConfirmSelectOptions},
    types::{AMQPValue, ShortString},
};
use tokio_util::sync::CancellationToken;

use super::{
    Broker, DEPTH_HEADER,
    attempts::{Attempts, LinkState, Role},
    link::{Link, promptly},
    topology::{Inlet, declare_exchange, routing_key, short},
};
use crate::{
    event::{Destination, Event, Name, Subscription, now_ms},
    pipeline::Batch,
    store::{Change, Page, Record, Step},
};

/// How far ahead the outbox is read.
const WINDOW_EVENTS: usize = 4096;
const WINDOW_BYTES: usize = 8 << 20;
const PERSISTENT: u8 = 2;

struct Row {
    id: u64,
    lane: Option<u64>,
    event: Event,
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
    pub(super) fn new(broker: Arc<Broker>, destination: Destination, stop: CancellationToken) -> Self {
        let name = match &destination {
            Destination::Queue(name) => broker.topology.queue(&Inlet::Queue(name.clone())),
            Destination::Broadcast => broker.topology.exchange(),
            Destination::Exchange(name) => name.to_string(),
        };
        let attempts = Attempts::new(broker.clone(), (Role::Relay, name), stop);
        Self { broker, destination, attempts, window: VecDeque::new(), last_read: 0 }
    }

    pub(super) async fn run(mut self) {
        while let Err(error) = self.session().await {
            self.attempts.failed(&error).await;
        }
    }

    /// Ends well when the host stops.
    async fn session(&mut self) -> Result<()> {
        let (stop, broker, name) = (self.attempts.stop.clone(), self.broker.clone(), self.attempts.name.clone());
        let Some(link) = stop.run_until_cancelled(self.attempts.connect()).await.transpose()? else { return Ok(()) };
        let blocked =
            |reason: Option<String>| broker.set_link(&name, Some(reason.map_or(LinkState::Up, LinkState::Blocked)));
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
        let Broker { topology, pipeline, config, .. } = &*broker;
        let channel = link.connection.create_channel().await?;
        channel.confirm_select(ConfirmSelectOptions::default()).await?;
        let catalogue = config.borrow().envelope.catalogue.clone();
        match &self.destination {
            Destination::Queue(name) => {
                promptly(topology.declare_queue(&link.connection, &Inlet::Queue(name.clone()), &catalogue)).await?;
            }
            Destination::Broadcast => promptly(declare_exchange(&link.connection, &self.attempts.name.1)).await?,
            Destination::Exchange(_) => {}
        }
        self.attempts.set(LinkState::Up);

        let (mut outbox, mut removal) = (pipeline.outbox(), None);
        while !self.attempts.stop.is_cancelled() {
            outbox.mark_unchanged();
            let (read, round) = tokio::join!(self.read_ahead(), self.round(&channel));
            let (read, (confirmed, refusal)) = (read?, round?);
            if self.window.is_empty() && read.is_empty() {
                self.attempts.stop.run_until_cancelled(outbox.changed()).await;
            }
            self.last_read = read.last().map_or(self.last_read, |row| row.id);
            let sent = self.remove(&confirmed);
            broker.note_traffic(&self.attempts.name, |traffic| traffic.messages += confirmed.len() as u64);
            self.window.extend(read);
            if !confirmed.is_empty() {
                OptionFuture::from(removal.replace(pipeline.submit(sent))).await.transpose()?;
            }
            if let Some(refusal) = refusal {
                bail!("{refusal}, so its events stay in the outbox");
            }
        }
        Ok(())
    }

    async fn read_ahead(&self) -> Result<Vec<Row>> {
        let bytes: usize = self.window.iter().map(|row| row.event.weight_bytes()).sum();
        if self.window.len() > WINDOW_EVENTS / 2 || bytes > WINDOW_BYTES / 2 {
            return Ok(Vec::new());
        }
        let (destination, page) =
            (self.destination.clone(), Page { after: self.last_read, rows: WINDOW_EVENTS - self.window.len() });
        let rows = self.broker.pipeline.store.blocking(move |store| store.outbox(&destination, page)).await?;
        Ok(rows.into_iter().map(|(id, event)| Row { id, lane: event.lane(), event }).collect())
    }

    /// Returns the rows that were confirmed, and why the rest were not.
    async fn round(&self, channel: &Channel) -> Result<(HashSet<u64>, Option<&'static str>)> {
        let config = self.broker.config.borrow().clone();
        let name = short(&self.attempts.name.1)?;
        let mut lanes = HashSet::default();
        let heads: Vec<&Row> =
            self.window.iter().filter(|row| row.lane.is_none_or(|lane| lanes.insert(lane))).collect();

        let publishes = heads.iter().map(async |Row { event, .. }| {
            let own_key = || routing_key(Subscription::Event(event.id));
            // To an exchange, an event that nobody is bound to has still been sent.
            let (exchange, key, mandatory) = match (&self.destination, config.catalogue().published(event.id)) {
                (Destination::Queue(_), _) => (ShortString::default(), name.clone(), true),
                (Destination::Exchange(_), Some(route)) => (name.clone(), route.key.as_str().into(), false),
                _ => (name.clone(), own_key().into(), false),
            };
            let (options, (body, headers)) =
                (BasicPublishOptions { mandatory, immediate: false }, config.envelope.encode_message(event));
            channel.basic_publish(exchange, key, options, body.as_bytes(), properties(event, headers)).await?.await
        });
        let confirms = try_join_all(publishes).await?;

        // lapin may attach a return to the wrong confirm, so one return puts the whole round in doubt.
        if confirms.iter().any(|confirm| matches!(confirm, Confirmation::Ack(Some(_)))) {
            return Ok((HashSet::default(), Some("the broker has no such queue")));
        }
        let sent: HashSet<u64> =
            heads.iter().zip(&confirms).filter(|(_, confirm)| confirm.is_ack()).map(|(row, _)| row.id).collect();
        let refusal =
            (sent.len() < confirms.len()).then_some("the broker refused a publish, as it does when a queue is full");
        Ok((sent, refusal))
    }

    /// Takes rows out of the window, and returns the commit that takes them out of the outbox.
    fn remove(&mut self, sent: &HashSet<u64>) -> Batch {
        let (mut batch, at_ms) = (Batch::default(), now_ms());
        self.window.retain(|Row { id, event, .. }| {
            if sent.contains(id) {
                let step = Step::Relayed { destination: self.destination.clone() };
                batch.history.push(Record::new(event, at_ms, step).passing(Some(&self.destination)));
                batch.changes.push(Change::Relayed { id: *id });
            }
            !sent.contains(id)
        });
        batch
    }
}

fn properties(event: &Event, headers: Vec<(Name, String)>) -> BasicProperties {
    let mut properties =
        BasicProperties::default().with_content_type("application/json".into()).with_delivery_mode(PERSISTENT);
    if let Ok(uid) = short(&event.uid) {
        properties = properties.with_message_id(uid);
    }
    let trace = event.trace_parent().into_iter().flat_map(|parent| parent.headers(event));
    let texts = headers
        .into_iter()
        .chain(trace.map(|(name, text)| (name.into(), text)))
        .filter_map(|(name, text)| Some((short(&name).ok()?, AMQPValue::LongString(text.into()))));
    let depth = (event.cascade.depth > 0).then(|| (DEPTH_HEADER.into(), i32::from(event.cascade.depth).into()));
    let table: BTreeMap<_, _> = texts.chain(depth).collect();
    if table.is_empty() { properties } else { properties.with_headers(table.into()) }
}

//! Sends events as a broker or an HTTP client does: in order, and again until they are acknowledged.

use std::{cell::Cell, rc::Rc, time::Duration};

use andon_engine::{Engine, Incoming, Receipt, Waiter};
use andon_model::{Cascade, Decoded, Event, Name, Source, WaitStatus};
use anyhow::Result;

use crate::{
    ledger::label_of,
    scenario::{FOR_BOTH, FOR_FIRST, chance, one_of},
    service::{Process, Service},
};

const MOST_BATCHES_IN_FLIGHT: usize = 3;

pub struct Producer {
    service: Rc<Service>,
    batches: Vec<Vec<Message>>,
    /// How many of the batches have been acknowledged.
    acknowledged: Cell<usize>,
}

struct Message {
    event: Event,
    deliver_at_ms: Option<i64>,
}

impl Producer {
    pub fn new(service: Rc<Service>, number: usize) -> Self {
        let world = &service.world;
        let scenario = &world.scenario;
        let mut batches = vec![Vec::new()];
        let mut tenants = Vec::new();
        for _ in 0..scenario.events_per_producer {
            let tenant = scenario.draw_tenant();
            // Tenants use the same uids, and must not be taken for each other's duplicates.
            let uid = format!(
                "p{number}-{}",
                tenants.iter().filter(|earlier| **earlier == tenant).count()
            );
            tenants.push(tenant.clone());
            let delay_ms = fastrand::i64(0..2 * scenario.length.as_millis() as i64);
            let deliver_at_ms = chance(0.05).then(|| world.clock.wall_ms() + delay_ms);
            let event = Event {
                id: one_of(&[FOR_BOTH, FOR_FIRST]),
                uid: uid.into(),
                tenant,
                key: scenario.draw_key(),
                time_ms: deliver_at_ms.unwrap_or_default(),
                meta: Vec::new(),
                data: "null".to_owned(),
                cascade: Cascade::default(),
            };
            world
                .ledger
                .lock()
                .will_send(number, &event, deliver_at_ms.is_some());

            let batch = batches.last_mut().expect("there is always one");
            batch.push(Message {
                event,
                deliver_at_ms,
            });
            if chance(0.35) {
                batches.push(Vec::new());
            }
        }
        batches.retain(|batch| !batch.is_empty());
        Self {
            service,
            batches,
            acknowledged: Cell::new(0),
        }
    }

    /// Returns once every event has been acknowledged.
    pub async fn run(self: Rc<Self>) {
        let world = &self.service.world;
        let longest_gap = world.scenario.length * 3 / self.batches.len() as u32;
        while self.acknowledged.get() < self.batches.len() {
            world.clock.sleep_up_to(longest_gap).await;
            let process = self.service.any_serving().await;
            // However it ends, what has not been acknowledged is sent again.
            self.service
                .request(&process, self.clone().send_some(process.clone()))
                .await;
        }
    }

    /// Sends a few batches to one host, each without waiting for the one before.
    async fn send_some(self: Rc<Self>, process: Rc<Process>) -> Result<()> {
        let world = &self.service.world;
        let Engine { intake, waits, .. } = &process.engine;
        // A broker may deliver again what has been acknowledged.
        let first = self
            .acknowledged
            .get()
            .saturating_sub(usize::from(chance(0.15)));
        let end = self
            .batches
            .len()
            .min(first + fastrand::usize(1..=MOST_BATCHES_IN_FLIGHT));

        let mut in_flight = Vec::new();
        for number in first..end {
            // The gate stays shut for a second, and so most batches come just too early to see it.
            if chance(0.05) {
                intake.until_open().await;
            }
            let mut incoming = self.gather(&process.engine, number);
            let waiter = chance(0.15).then(|| waits.watch(&mut incoming, None));
            in_flight.push((number, intake.submit(incoming), waiter));
            if fastrand::bool() {
                world.clock.sleep_up_to(Duration::from_millis(2)).await;
            }
        }

        for (number, receipt, waiter) in in_flight {
            let receipt = receipt.await?;
            self.acknowledge(number, &receipt);
            if let Some(waiter) = waiter {
                self.service.scheduler.spawn(
                    Some(process.id),
                    self.clone().check_results(number, waiter, receipt),
                );
            }
        }
        Ok(())
    }

    fn gather(&self, engine: &Engine, number: usize) -> Incoming {
        let mut incoming = engine.intake.begin(Source::Http);
        for Message {
            event,
            deliver_at_ms,
        } in &self.batches[number]
        {
            self.service.world.trace.note(
                "send",
                format_args!("{}, key {:?}", label_of(event), event.key),
            );
            incoming.add_event(Decoded {
                event: event.clone(),
                deliver_at_ms: *deliver_at_ms,
                anonymous: false,
            });
        }
        incoming
    }

    fn acknowledge(&self, number: usize, receipt: &Receipt) {
        let world = &self.service.world;
        let batch = &self.batches[number];
        let kind = if receipt.duplicates > 0 {
            "ack of duplicates"
        } else {
            "ack"
        };
        world.trace.note(
            kind,
            format_args!("{} events from {}", batch.len(), label_of(&batch[0].event)),
        );
        for message in batch {
            world.ledger.lock().acknowledged(&message.event);
        }
        if number < self.acknowledged.get() {
            assert_eq!(
                receipt.duplicates,
                batch.len(),
                "the duplicates in a batch that was sent again"
            );
        } else {
            self.acknowledged.set(number + 1);
        }
    }

    async fn check_results(self: Rc<Self>, number: usize, waiter: Waiter, receipt: Receipt) {
        let world = &self.service.world;
        let events = || self.batches[number].iter().map(|message| &message.event);
        let uids: Vec<Name> = events().map(|event| event.uid.clone()).collect();
        for result in waiter.results(receipt, &uids).await {
            // A result names no tenant, so it says nothing where two events have its uid.
            let named: Vec<_> = events().filter(|event| event.uid == result.uid).collect();
            if let (WaitStatus::Done, Some(plugin), [event]) =
                (result.outcome, &result.plugin, &named[..])
            {
                world.trace.note(
                    "caller told",
                    format_args!("{} for {plugin}", label_of(event)),
                );
                world.ledger.lock().answered_done(plugin, event);
            }
        }
    }
}

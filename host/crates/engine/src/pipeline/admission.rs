//! Turns one batch's events into jobs for the plugins, and into changes for the next commit.

use std::{sync::Arc, time::Duration};

use andon_model::{
    CallResult, Catalogue, Cause, Change, Count, DeadLetter, Destination, Event, Failure,
    Fingerprint, Inbound, InboxAppend, InboxEntry, Job, Name, Now, Partition, Payload, Printable,
    Progress, REPLAY_IN_META, Record, Scheduled, Seq, Source, Step, Target, Throttle, Unhandled,
    WaitStatus,
};
use foldhash::HashMap;

use super::{
    batch::{Arrival, Batch, Receipt, Routing, Watch, Watcher},
    router::Router,
    switches::Switches,
};
use crate::{alerts, services::Services, stalls::StallWatch, watermarks::SequencerMarks};

/// A large batch is handed over in parts of this size, so that plugins start on it early.
const GIVE_EVERY: usize = 1024;
const CLAIM_AGAIN_AFTER: Duration = Duration::from_secs(1);

/// What admission keeps from one batch to the next.
pub(super) struct Admitter {
    services: Services,
    dedup_stall: StallWatch,
    dead_letter_log: Throttle,
    anonymous_log: Throttle,
}

/// What a batch has come to. All of it goes into one commit.
#[derive(Default)]
pub(super) struct Admitted {
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    pub inbox_append: Option<InboxAppend>,
    pub receipt: Receipt,
}

/// The admission of one batch.
pub(super) struct Admission<'a> {
    pub admitter: &'a mut Admitter,
    pub router: &'a mut Router,
    pub marks: &'a mut SequencerMarks,
    pub watchers: &'a mut HashMap<Seq, Watcher>,
    pub catalogue: &'a Catalogue,
    pub switches: &'a Switches,
    pub now: Now,
    pub watch: Option<Watch>,
    pub admitted: Admitted,
}

impl Admitter {
    pub(super) fn new(services: Services, dedup_stall: StallWatch) -> Self {
        Self {
            services,
            dedup_stall,
            dead_letter_log: Throttle::new(20, Duration::from_secs(10)),
            anonymous_log: Throttle::new(1, Duration::from_secs(3600)),
        }
    }

    /// Nothing may overtake an event that has its place in line, so a store that cannot be read
    /// is waited for.
    async fn claim(&mut self, fingerprint: Fingerprint) -> bool {
        loop {
            if let Some(is_first) = self
                .dedup_stall
                .check(self.services.store.claim(fingerprint))
            {
                return is_first;
            }
            self.services.runtime.sleep(CLAIM_AGAIN_AFTER).await;
        }
    }
}

/// A replayed event is never dropped, since its dead letter has been deleted and it is the only
/// copy. The replay has checked that something takes it, but a switch or a plugin may have changed
/// since.
fn is_replay(event: &Event) -> bool {
    event
        .meta(REPLAY_IN_META)
        .is_some_and(|id| id.parse::<Seq>().is_ok())
}

impl Admission<'_> {
    pub(super) async fn admit(mut self, mut batch: Batch) -> Admitted {
        self.admitted.changes = batch.changes;
        self.admitted.history = batch.history;
        self.admitted.history.reserve(batch.arrivals.len());
        self.count_anonymous(&batch.arrivals);

        // Tenants share no order. Each has instances of its own, which run faster in a row.
        batch
            .arrivals
            .sort_by(|one, other| one.event.tenant.cmp(&other.event.tenant));
        batch
            .from_inbox
            .sort_by(|one, other| one.event.tenant.cmp(&other.event.tenant));
        let mut for_inbox = Vec::new();
        for (index, arrival) in batch.arrivals.into_iter().enumerate() {
            for_inbox.extend(self.arrive(arrival).await);
            if index % GIVE_EVERY == GIVE_EVERY - 1 {
                self.router.give_jobs();
            }
        }
        for inbound in batch.from_inbox {
            self.place(inbound);
        }
        for (body, failure) in batch.unreadable {
            self.dead_letter(Payload::Unreadable(Box::new(body)), None, failure);
        }
        for (event, failure) in batch.unsendable {
            self.dead_letter(Payload::Event(event), None, failure);
        }

        self.count(Count::Duplicates, self.admitted.receipt.duplicates);
        if !for_inbox.is_empty() {
            let wait = if let Some(Watch::Elsewhere(request)) = self.watch {
                Some(request)
            } else {
                None
            };
            self.admitted.inbox_append = Some(InboxAppend {
                wait,
                entries: for_inbox,
            });
        }
        self.admitted
    }

    fn count_anonymous(&mut self, arrivals: &[Arrival]) {
        let anonymous = arrivals
            .iter()
            .filter(|arrival| arrival.is_anonymous)
            .count();
        self.count(Count::Anonymous, anonymous);
        if anonymous > 0 && self.admitter.anonymous_log.allows(self.now.steady) {
            tracing::warn!(
                "events are arriving without a uid; one that is delivered twice will be handled twice"
            );
        }
    }

    fn count(&mut self, count: Count, n: usize) {
        if n > 0 {
            self.admitted.changes.push(Change::Add {
                plugin: Name::default(),
                count,
                n: n as i64,
            });
        }
    }

    /// Returns an entry for the inbox, if the event must go through that to its partition's host.
    async fn arrive(&mut self, arrival: Arrival) -> Option<InboxEntry> {
        let Arrival {
            event,
            source,
            routing,
            is_deduplicated,
            deliver_at_ms,
            ..
        } = arrival;
        let target = match routing {
            Routing::ByModule => Ok(self
                .catalogue
                .destination(event.id)
                .map_or(Target::Subscribers, Target::Relay)),
            Routing::To(target) => Ok(target),
            Routing::Dead(failure) => Err(failure),
        };
        let inbound = Inbound {
            event: event.clone(),
            target,
            deliver_at_ms,
            arrived_ms: self.now.wall_ms,
        };
        let received = self.step(&inbound, Step::Received { event, source });

        // What has fallen due is in one of this host's own partitions already.
        if source != Source::Schedule && self.admitter.services.coordinator.inbox().is_some() {
            return Some(InboxEntry {
                inbound,
                received,
                is_deduplicated,
            });
        }
        let is_first = self.admitter.claim(received.fingerprint).await;
        if is_first || !is_deduplicated {
            self.admitted.history.push(received);
            self.place(inbound);
        } else {
            self.admitted.receipt.duplicates += 1;
        }
        None
    }

    fn step(&self, inbound: &Inbound, step: Step) -> Record {
        Record::new(&inbound.event, self.now.wall_ms, step).passing(inbound.through())
    }

    fn record(&mut self, inbound: &Inbound, step: Step) {
        self.admitted.history.push(self.step(inbound, step));
    }

    /// Sends an event that is past dedup on its way: now, later or not at all.
    fn place(&mut self, inbound: Inbound) {
        let target = match &inbound.target {
            Ok(target) => target.clone(),
            Err(failure) => {
                let failure = Failure::clone(failure);
                return self.dead_letter(Payload::Event(inbound.event), None, failure);
            }
        };
        if let Some(due_ms) = inbound
            .deliver_at_ms
            .filter(|due_ms| *due_ms > self.now.wall_ms)
        {
            self.record(&inbound, Step::Delayed { until_ms: due_ms });
            return self.delay(inbound.event, target, due_ms);
        }
        if self.switches.stop(&inbound.event) {
            return self.switch_off(inbound, target);
        }
        if let Target::Relay(destination) = &target {
            self.record(
                &inbound,
                Step::Queued {
                    destination: destination.line(),
                },
            );
        }
        self.deliver(inbound.event, target, inbound.arrived_ms);
    }

    fn switch_off(&mut self, inbound: Inbound, target: Target) {
        if !is_replay(&inbound.event) {
            return self.record(&inbound, Step::SwitchedOff);
        }
        // The new letter must be replayable as the old one was: to its plugin, or to the broker.
        let (plugin, cause) = match target {
            Target::Plugin(name) => (Some(name), Cause::Unhandled),
            Target::Relay(_) | Target::OtherServices => (None, Cause::Unroutable),
            Target::Subscribers | Target::OpenAlerts => (None, Cause::Unhandled),
        };
        let failure = Failure::new(
            cause,
            "its event was switched off while it was being replayed",
        );
        self.dead_letter(Payload::Event(inbound.event), plugin, failure);
    }

    fn delay(&mut self, event: Arc<Event>, target: Target, due_ms: i64) {
        let only_passes =
            matches!(&target, Target::Relay(destination) if *destination != Destination::Broadcast);
        if !only_passes {
            for &plugin in &*self.router.route(event.id) {
                let name = self.router.subscribers[plugin].name.clone();
                self.expect(
                    &event,
                    Some(&name),
                    WaitStatus::Waiting,
                    Some("it is delayed"),
                );
            }
        }
        let scheduled = Scheduled { event, target };
        self.admitted.changes.push(Change::Schedule {
            due_ms,
            scheduled,
            timer: None,
        });
    }

    fn deliver(&mut self, event: Arc<Event>, target: Target, arrived_ms: i64) {
        match target {
            Target::Subscribers => self.deliver_to_subscribers(event, arrived_ms),
            Target::Plugin(name) => match self.router.find(&name) {
                Some(plugin) => self.give(plugin, event, arrived_ms),
                None => {
                    let failure = Failure::new(Cause::Unhandled, "the plugin is gone");
                    self.dead_letter(Payload::Event(event), Some(name), failure);
                }
            },
            Target::Relay(Destination::Broadcast) => {
                self.relay(event.clone(), Destination::Broadcast);
                self.deliver_to_subscribers(event, arrived_ms);
            }
            Target::Relay(destination) => self.relay(event, destination),
            Target::OtherServices => self.relay(event, Destination::Broadcast),
            Target::OpenAlerts => self.admitted.changes.push(alerts::recheck_request(event)),
        }
    }

    fn relay(&mut self, event: Arc<Event>, destination: Destination) {
        let partition = Partition::of(&event);
        self.admitted.changes.push(Change::Relay {
            destination,
            event,
            partition,
        });
    }

    fn deliver_to_subscribers(&mut self, event: Arc<Event>, arrived_ms: i64) {
        let subscribers = self.router.route(event.id);
        let is_recheck = self.catalogue.recheck == Some(event.id);
        if subscribers.is_empty() && !is_recheck {
            if self.catalogue.unhandled(event.id) == Unhandled::Dead || is_replay(&event) {
                // It is not kept for an undeclared plugin as well, or a replay would give that
                // plugin the event twice.
                let failure = Failure::new(
                    Cause::Unhandled,
                    format!("no plugin subscribes to {}", event.id),
                );
                return self.dead_letter(Payload::Event(event), None, failure);
            }
            if self.router.undeclared.is_empty() {
                return self.admitted.history.push(Record::new(
                    &event,
                    self.now.wall_ms,
                    Step::Dropped,
                ));
            }
        }

        for &plugin in &*subscribers {
            self.give(plugin, event.clone(), arrived_ms);
        }
        for plugin in self.router.undeclared.clone() {
            if !subscribers.contains(&plugin) {
                let progress = Progress {
                    arrived_ms,
                    due_ms: Progress::IF_WANTED_MS,
                    ..Progress::default()
                };
                let job = Job {
                    seq: self.marks.next_seq(),
                    event: event.clone(),
                    progress,
                };
                self.router.subscribers[plugin].add_job(job, false);
            }
        }
        if is_recheck {
            self.admitted.changes.push(alerts::recheck_request(event));
        }
    }

    fn give(&mut self, plugin: usize, event: Arc<Event>, arrived_ms: i64) {
        let seq = self.marks.next_seq();
        let name = self
            .watch
            .as_ref()
            .map(|_| self.router.subscribers[plugin].name.clone());
        let watcher = self.expect(&event, name.as_ref(), WaitStatus::Waiting, None);
        let job = Job {
            seq,
            event,
            progress: Progress {
                arrived_ms,
                ..Progress::default()
            },
        };
        self.router.subscribers[plugin].add_job(job, watcher.is_some());
        if let Some(watcher) = watcher {
            self.watchers.insert(seq, watcher);
        }
    }

    fn dead_letter(&mut self, payload: Payload, plugin: Option<Name>, failure: Failure) {
        let id = self.marks.next_seq();
        if self.admitter.dead_letter_log.allows(self.now.steady) {
            tracing::warn!(
                "{}: {}; it is dead letter {id}",
                failure.cause,
                Printable(&failure.reason)
            );
        }
        let at_ms = self.now.wall_ms;
        let letter = DeadLetter {
            id,
            plugin,
            version: None,
            at_ms,
            attempts_ms: Vec::new(),
            failure,
            payload,
        };
        if let Some(event) = letter.event() {
            self.expect(
                event,
                letter.plugin.as_ref(),
                WaitStatus::Dead,
                Some(&letter.failure.reason),
            );
        }
        self.admitted
            .history
            .extend(Record::of_letter(&letter, at_ms, Step::from(&letter)));
        self.admitted
            .changes
            .push(Change::AddDeadLetter(Box::new(letter)));
    }

    /// Adds a result to the receipt, if the caller wants it. Returns a watcher that can update it.
    fn expect(
        &mut self,
        event: &Event,
        plugin: Option<&Name>,
        outcome: WaitStatus,
        reason: Option<&str>,
    ) -> Option<Watcher> {
        let Some(Watch::Here { plugins, updates }) = &self.watch else {
            return None;
        };
        if let (Some(wanted), Some(name)) = (plugins, plugin)
            && !wanted.contains(name)
        {
            return None;
        }
        let results = &mut self.admitted.receipt.results;
        results.push(CallResult {
            uid: event.uid.clone(),
            plugin: plugin.cloned(),
            outcome,
            reason: reason.map(str::to_owned),
        });
        Some(Watcher {
            index: results.len() - 1,
            updates: updates.clone(),
        })
    }
}

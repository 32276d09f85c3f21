//! Dedups and routes a batch, and hands its jobs to the plugins.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{
    Arrival, Batch, CallResult, REPLAY_IN_META, Receipt, Route, Switches, Watch, Went,
    sequencer::{Pending, Sequencer, Watcher},
};
use crate::{
    event::{Catalogue, Destination, Event, Fingerprint, Name, Unhandled, now_ms},
    printable::Printable,
    store::{
        Cause, Cell, Change, Count, DeadLetter, Failure, Inbound, Intake, Job, Partition, Payload,
        Progress, Record, Scheduled, Seq, Source, Step, Target,
    },
};

/// How long a commit waits for a plugin that is keeping up: this, and a little for each job and byte in flight.
const GRACE: Duration = Duration::from_millis(10);
const GRACE_PER_JOB: Duration = Duration::from_micros(20);
const GRACE_PER_KIB: Duration = Duration::from_micros(5);
/// More than can be in flight, though the numbers leap when partitions change hands.
const MOST_JOBS: u64 = 1 << 20;
/// A large batch is handed over in parts, so that plugins start on it early.
const GIVE_EVERY: usize = 1024;

struct Admission<'a> {
    sequencer: &'a mut Sequencer,
    catalogue: &'a Catalogue,
    switches: Switches,
    now_ms: i64,
    /// Of the event that is being placed.
    arrived_ms: i64,
    for_owners: Vec<(Inbound, Record, bool)>,
    watch: Option<Watch>,
    changes: Vec<Change>,
    history: Vec<Record>,
    receipt: Receipt,
}

impl Sequencer {
    pub(super) fn admit(&mut self, batch: Batch, reply: oneshot::Sender<Receipt>) {
        let Batch {
            mut arrivals,
            mut inbound,
            unreadable,
            unsendable,
            changes,
            mut history,
            watch,
            renumber,
        } = batch;
        let events = arrivals
            .iter()
            .map(|arrival| &arrival.event)
            .chain(inbound.iter().map(|inbound| &inbound.event));
        let bytes = events.map(|event| event.weight_bytes()).sum();
        self.last_seq = renumber.unwrap_or(self.last_seq);
        let anonymous = arrivals.iter().filter(|arrival| arrival.anonymous).count();
        if anonymous > 0 && self.anonymous_log.allows() {
            tracing::warn!(
                "events are arriving without a uid; one that is delivered twice will be handled twice"
            );
        }

        // Tenants share no order, and each has instances of its own, which run faster for running in a row.
        arrivals.sort_by(|one, other| one.event.tenant.cmp(&other.event.tenant));
        inbound.sort_by(|one, other| one.event.tenant.cmp(&other.event.tenant));
        history.reserve(arrivals.len());
        let catalogue = self.config.borrow().envelope.catalogue.clone();
        let switches = self.signals.switches.borrow().clone();
        let mut admission = Admission {
            switches,
            sequencer: self,
            catalogue: &catalogue,
            now_ms: now_ms(),
            arrived_ms: 0,
            for_owners: Vec::new(),
            watch,
            changes,
            history,
            receipt: Receipt::default(),
        };
        for (index, arrival) in arrivals.into_iter().enumerate() {
            admission.arrive(arrival);
            if index % GIVE_EVERY == GIVE_EVERY - 1 {
                admission.sequencer.give_jobs();
            }
        }
        inbound
            .into_iter()
            .for_each(|inbound| admission.place(inbound));
        for (body, failure) in unreadable {
            admission.bury(Payload::Unreadable(Box::new(body)), None, failure);
        }
        for (event, failure) in unsendable {
            admission.bury(Payload::Event(event), None, failure);
        }

        let Admission {
            mut changes,
            history,
            receipt,
            for_owners,
            watch,
            ..
        } = admission;
        let ask = if let Some(Watch::Elsewhere(ask)) = watch {
            Some(ask)
        } else {
            None
        };
        let intake = (!for_owners.is_empty()).then_some(Intake {
            ask,
            events: for_owners,
        });
        for (count, n) in [
            (Count::Duplicates, receipt.duplicates),
            (Count::Anonymous, anonymous),
        ] {
            changes.extend((n > 0).then(|| Change::Add {
                plugin: Name::default(),
                count,
                n: n as i64,
            }));
        }
        self.pending_bytes += bytes;
        let (jobs, kib) = (
            (self.last_seq - self.cut_seq).min(MOST_JOBS) as u32,
            (self.pending_bytes >> 10) as u32,
        );
        let deadline = Instant::now() + GRACE + GRACE_PER_JOB * jobs + GRACE_PER_KIB * kib;
        self.pending.push_back(Pending {
            changes,
            history,
            intake,
            last_seq: self.last_seq,
            bytes,
            deadline,
            receipt,
            reply,
        });
    }

    /// Nothing may overtake an event whose place in line is taken, so a store that cannot be read is waited for.
    fn claim(&mut self, fingerprint: Fingerprint) -> bool {
        loop {
            if let Some(is_first) = self.dedup_stall.check(self.store.claim(fingerprint)) {
                return is_first;
            }
            thread::sleep(Duration::from_secs(1));
        }
    }
}

/// A replayed event is never dropped, since its dead letter has been deleted and it is the only copy. The replay has
/// checked that something takes it, but a switch or a plugin may have changed since.
fn is_replay(event: &Event) -> bool {
    event
        .meta(REPLAY_IN_META)
        .is_some_and(|id| id.parse::<Seq>().is_ok())
}

impl Admission<'_> {
    fn arrive(
        &mut self,
        Arrival {
            event,
            source,
            route,
            dedup,
            deliver_at_ms,
            ..
        }: Arrival,
    ) {
        let target = match route {
            Route::ByModule => Ok(self
                .catalogue
                .destination(event.id)
                .map_or(Target::Subscribers, Target::Relay)),
            Route::To(target) => Ok(target),
            Route::Dead(failure) => Err(failure),
        };
        let inbound = Inbound {
            event: event.clone(),
            target,
            deliver_at_ms,
            arrived_ms: self.now_ms,
        };
        let received = self.record(&inbound, Step::Received { event, source });
        // What has fallen due is in one of this host's own partitions already.
        if self.sequencer.store.shared().is_some() && source != Source::Schedule {
            self.for_owners.push((inbound, received, dedup));
        } else if self.sequencer.claim(received.fingerprint) || !dedup {
            self.history.push(received);
            self.place(inbound);
        } else {
            self.receipt.duplicates += 1;
        }
    }

    fn record(&self, inbound: &Inbound, step: Step) -> Record {
        Record::new(&inbound.event, self.now_ms, step).passing(inbound.through())
    }

    fn place(&mut self, inbound: Inbound) {
        let due_ms = inbound
            .deliver_at_ms
            .filter(|due_ms| *due_ms > self.now_ms && inbound.target.is_ok());
        if due_ms.is_none() && inbound.target.is_ok() && self.switches.stop(&inbound.event) {
            if !is_replay(&inbound.event) {
                return self.history.push(self.record(&inbound, Step::SwitchedOff));
            }
            let plugin = if let Ok(Target::Plugin(name)) = inbound.target {
                Some(name)
            } else {
                None
            };
            let failure = Failure::new(
                Cause::Unhandled,
                "its event was switched off while it was being replayed",
            );
            return self.bury(Payload::Event(inbound.event), plugin, failure);
        }
        let queued = inbound.through().map(|destination| Step::Queued {
            destination: destination.line(),
        });
        let next = due_ms.map(|until_ms| Step::Delayed { until_ms }).or(queued);
        self.history
            .extend(next.map(|step| self.record(&inbound, step)));

        let Inbound {
            event,
            target,
            arrived_ms,
            ..
        } = inbound;
        self.arrived_ms = arrived_ms;
        match (target, due_ms) {
            (Err(failure), _) => self.bury(Payload::Event(event), None, *failure),
            (Ok(target), Some(due_ms)) => self.delay(event, target, due_ms),
            (Ok(target), None) => self.deliver(event, target),
        }
    }

    fn delay(&mut self, event: Arc<Event>, target: Target, due_ms: i64) {
        if !matches!(&target, Target::Relay(destination) if *destination != Destination::Broadcast)
        {
            for &plugin in &*self.sequencer.subscribers(event.id) {
                let name = self.sequencer.plugins[plugin].name.clone();
                self.expect(&event, Some(&name), Went::Waiting, Some("it is delayed"));
            }
        }
        self.changes.push(Change::Schedule {
            due_ms,
            scheduled: Scheduled { event, target },
            timer: None,
        });
    }

    fn deliver(&mut self, event: Arc<Event>, target: Target) {
        match target {
            Target::Plugin(name) => match self.sequencer.find(&name) {
                Some(plugin) => self.give(plugin, event),
                None => self.bury(
                    Payload::Event(event),
                    Some(name),
                    Failure::new(Cause::Unhandled, "the plugin is gone"),
                ),
            },
            Target::Relay(destination) => {
                let here_too = destination == Destination::Broadcast;
                self.relay(event.clone(), destination);
                if here_too {
                    self.deliver(event, Target::Subscribers);
                }
            }
            Target::OtherServices => self.relay(event, Destination::Broadcast),
            Target::OpenAlerts => {
                // As a timer's would, the name lets it replace one that has not had its turn.
                let timer = Some(Box::new((Name::default(), Cell::host("recheck", ""))));
                self.changes.push(Change::Schedule {
                    due_ms: Scheduled::AT_ONCE_MS,
                    scheduled: Scheduled { event, target },
                    timer,
                });
            }
            Target::Subscribers => self.deliver_to_subscribers(event),
        }
    }

    fn relay(&mut self, event: Arc<Event>, destination: Destination) {
        self.changes.push(Change::Relay {
            destination,
            partition: Partition::of(&event),
            event,
        });
    }

    fn deliver_to_subscribers(&mut self, event: Arc<Event>) {
        let subscribers = self.sequencer.subscribers(event.id);
        let is_recheck = self.catalogue.recheck == Some(event.id);
        let is_unhandled = subscribers.is_empty() && !is_recheck;
        if is_unhandled
            && (self.catalogue.unhandled(event.id) == Unhandled::Dead || is_replay(&event))
        {
            // It is not kept for an undeclared plugin as well, or a replay would give that plugin the event twice.
            let failure = Failure::new(
                Cause::Unhandled,
                format!("no plugin subscribes to {}", event.id),
            );
            return self.bury(Payload::Event(event), None, failure);
        }
        if is_unhandled && self.sequencer.undeclared.is_empty() {
            return self
                .history
                .push(Record::new(&event, self.now_ms, Step::Dropped));
        }
        for &plugin in &*subscribers {
            self.give(plugin, event.clone());
        }
        for plugin in self.sequencer.undeclared.clone() {
            if !subscribers.contains(&plugin) {
                self.add_job(plugin, event.clone(), Progress::IF_WANTED_MS, None);
            }
        }
        if is_recheck {
            self.deliver(event, Target::OpenAlerts);
        }
    }

    fn give(&mut self, plugin: usize, event: Arc<Event>) {
        let name = self
            .watch
            .as_ref()
            .map(|_| self.sequencer.plugins[plugin].name.clone());
        let watcher = self.expect(&event, name.as_ref(), Went::Waiting, None);
        self.add_job(plugin, event, 0, watcher);
    }

    fn add_job(&mut self, plugin: usize, event: Arc<Event>, due_ms: i64, watcher: Option<Watcher>) {
        let seq = self.sequencer.next_seq();
        let progress = Progress {
            arrived_ms: self.arrived_ms,
            due_ms,
            ..Progress::default()
        };
        let job = Job {
            seq,
            event,
            progress,
        };
        let plugin = &mut self.sequencer.plugins[plugin];
        plugin.to_give.push((job.clone(), watcher.is_some()));
        plugin.jobs.push_back(job);
        self.sequencer
            .watchers
            .extend(watcher.map(|watcher| (seq, watcher)));
    }

    fn bury(&mut self, payload: Payload, plugin: Option<Name>, failure: Failure) {
        let id = self.sequencer.next_seq();
        if self.sequencer.dead_log.allows() {
            tracing::warn!(
                "{}: {}; it is dead letter {id}",
                failure.cause,
                Printable(&failure.reason)
            );
        }
        let letter = DeadLetter {
            id,
            plugin,
            version: None,
            at_ms: self.now_ms,
            attempts_ms: Vec::new(),
            failure,
            payload,
        };
        if let Some(event) = letter.event() {
            self.expect(
                event,
                letter.plugin.as_ref(),
                Went::Dead,
                Some(&letter.failure.reason),
            );
        }
        self.history
            .extend(Record::of_letter(&letter, self.now_ms, Step::from(&letter)));
        self.changes.push(Change::Bury(Box::new(letter)));
    }

    /// Adds a result to the receipt, if the caller wants it. The watcher can update it.
    fn expect(
        &mut self,
        event: &Event,
        plugin: Option<&Name>,
        outcome: Went,
        reason: Option<&str>,
    ) -> Option<Watcher> {
        let Some(Watch::Here { plugins, updates }) = &self.watch else {
            return None;
        };
        if plugins
            .as_ref()
            .zip(plugin)
            .is_some_and(|(wanted, name)| !wanted.contains(name))
        {
            return None;
        }
        let results = &mut self.receipt.results;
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

//! Dedups and routes a batch, and hands its jobs to the plugins.

use std::{
    sync::Arc,
    thread,
    time::{Duration, Instant},
};

use tokio::sync::oneshot;

use super::{
    Arrival, Batch, CallResult, Receipt, Route, Switches, Watch, Went,
    sequencer::{Pending, Sequencer, Watcher},
};
use crate::{
    event::{Catalogue, Destination, Event, Fingerprint, Name, Unhandled, now_ms},
    printable::Printable,
    store::{Cause, Cell, Change, Count, DeadLetter, Failure, Job, Payload, Progress, Record, Scheduled, Step, Target},
};

/// How long a commit waits for a plugin that is keeping up: this, and a little for each job and byte in flight.
const GRACE: Duration = Duration::from_millis(10);
const GRACE_PER_JOB: Duration = Duration::from_micros(20);
const GRACE_PER_KIB: Duration = Duration::from_micros(5);
/// A large batch is handed over in parts, so that plugins start on it early.
const GIVE_EVERY: usize = 1024;

struct Admission<'a> {
    sequencer: &'a mut Sequencer,
    catalogue: &'a Catalogue,
    switches: Switches,
    now_ms: i64,
    watch: Option<Watch>,
    changes: Vec<Change>,
    history: Vec<Record>,
    receipt: Receipt,
}

impl Sequencer {
    pub(super) fn admit(&mut self, batch: Batch, reply: oneshot::Sender<Receipt>) {
        let Batch { mut arrivals, unreadable, changes, mut history, watch } = batch;
        let bytes = arrivals.iter().map(|arrival| arrival.event.weight_bytes()).sum();
        let anonymous = arrivals.iter().filter(|arrival| arrival.anonymous).count();
        if anonymous > 0 && self.anonymous_log.allows() {
            tracing::warn!("events are arriving without a uid; one that is delivered twice will be handled twice");
        }

        // Tenants share no order, and each has instances of its own, which run faster for running in a row.
        arrivals.sort_by(|one, other| one.event.tenant.cmp(&other.event.tenant));
        history.reserve(arrivals.len());
        let catalogue = self.config.borrow().envelope.catalogue.clone();
        let switches = self.signals.switches.borrow().clone();
        let mut admission = Admission {
            switches,
            sequencer: self,
            catalogue: &catalogue,
            now_ms: now_ms(),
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
        for (body, failure) in unreadable {
            admission.bury(Payload::Unreadable(Box::new(body)), None, failure);
        }

        let Admission { mut changes, history, receipt, .. } = admission;
        for (count, n) in [(Count::Duplicates, receipt.duplicates), (Count::Anonymous, anonymous)] {
            changes.extend((n > 0).then(|| Change::Add { plugin: Name::default(), count, n: n as i64 }));
        }
        self.pending_bytes += bytes;
        let (jobs, kib) = ((self.last_seq - self.cut_seq) as u32, (self.pending_bytes >> 10) as u32);
        let deadline = Instant::now() + GRACE + GRACE_PER_JOB * jobs + GRACE_PER_KIB * kib;
        self.pending.push_back(Pending { changes, history, last_seq: self.last_seq, bytes, deadline, receipt, reply });
    }

    /// Nothing may overtake an event whose place in line is taken, so a store that cannot be read is waited for.
    fn claim(&self, fingerprint: Fingerprint) -> bool {
        loop {
            match self.store.claim(fingerprint) {
                Ok(first) => return first,
                Err(error) => tracing::error!("{error:#}; intake waits"),
            }
            thread::sleep(Duration::from_secs(1));
        }
    }
}

impl Admission<'_> {
    fn arrive(&mut self, Arrival { event, source, route, dedup, deliver_at_ms, .. }: Arrival) {
        let target = match route {
            Route::ByModule => Ok(self.catalogue.destination(event.id).map_or(Target::Subscribers, Target::Relay)),
            Route::To(target) => Ok(target),
            Route::Dead(failure) => Err(failure),
        };
        let through = if let Ok(Target::Relay(destination)) = &target { Some(destination) } else { None };
        let record = |step| Record::new(&event, self.now_ms, step).passing(through);

        let received = record(Step::Received { event: event.clone(), source });
        if !self.sequencer.claim(received.fingerprint) && dedup {
            self.receipt.duplicates += 1;
            return;
        }
        let due_ms = deliver_at_ms.filter(|due_ms| *due_ms > self.now_ms && target.is_ok());
        if due_ms.is_none() && target.is_ok() && self.switches.stop(&event) {
            self.history.extend([received, record(Step::SwitchedOff)]);
            return;
        }
        let queued = through.map(|destination| Step::Queued { destination: destination.clone() });
        let next = due_ms.map(|until_ms| Step::Delayed { until_ms }).or(queued).map(record);
        self.history.push(received);
        self.history.extend(next);

        match (target, due_ms) {
            (Err(failure), _) => self.bury(Payload::Event(event), None, *failure),
            (Ok(target), Some(due_ms)) => self.delay(event, target, due_ms),
            (Ok(target), None) => self.deliver(event, target),
        }
    }

    fn delay(&mut self, event: Arc<Event>, target: Target, due_ms: i64) {
        if !matches!(target, Target::Relay(Destination::Queue(_) | Destination::Exchange(_))) {
            for &plugin in &*self.sequencer.subscribers(event.id) {
                let name = self.sequencer.plugins[plugin].name.clone();
                self.expect(&event, Some(&name), Went::Waiting, Some("it is delayed"));
            }
        }
        self.changes.push(Change::Schedule { due_ms, scheduled: Scheduled { event, target }, timer: None });
    }

    fn deliver(&mut self, event: Arc<Event>, target: Target) {
        match target {
            Target::Plugin(name) => match self.sequencer.find(&name) {
                Some(plugin) => self.give(plugin, event),
                None => {
                    self.bury(Payload::Event(event), Some(name), Failure::new(Cause::Unhandled, "the plugin is gone"))
                }
            },
            Target::Relay(destination) => {
                let here_too = destination == Destination::Broadcast;
                self.changes.push(Change::Relay { destination, event: event.clone() });
                if here_too {
                    self.deliver(event, Target::Subscribers);
                }
            }
            Target::OpenAlerts => {
                // As a timer's would, the name lets it replace one that has not had its turn.
                let timer = Some(Box::new((Name::default(), Cell::host("recheck", ""))));
                self.changes.push(Change::Schedule {
                    due_ms: self.now_ms,
                    scheduled: Scheduled { event, target },
                    timer,
                });
            }
            Target::Subscribers if self.catalogue.recheck == Some(event.id) => {
                self.sequencer.subscribers(event.id).iter().for_each(|&plugin| self.give(plugin, event.clone()));
                self.deliver(event, Target::OpenAlerts);
            }
            Target::Subscribers => match (&*self.sequencer.subscribers(event.id), event.id) {
                ([], id) if self.catalogue.unhandled(id) == Unhandled::Drop => {
                    self.history.push(Record::new(&event, self.now_ms, Step::Dropped));
                }
                ([], id) => {
                    let failure = Failure::new(Cause::Unhandled, format!("no plugin subscribes to {id}"));
                    self.bury(Payload::Event(event), None, failure);
                }
                (plugins, _) => plugins.iter().for_each(|&plugin| self.give(plugin, event.clone())),
            },
        }
    }

    fn give(&mut self, plugin: usize, event: Arc<Event>) {
        let seq = self.sequencer.next_seq();
        let name = self.watch.as_ref().map(|_| self.sequencer.plugins[plugin].name.clone());
        let watcher = self.expect(&event, name.as_ref(), Went::Waiting, None);
        let progress = Progress { arrived_ms: self.now_ms, ..Progress::default() };
        let (job, plugin) = (Job { seq, event, progress }, &mut self.sequencer.plugins[plugin]);
        plugin.to_give.push((job.clone(), watcher.is_some()));
        plugin.jobs.push_back(job);
        self.sequencer.watchers.extend(watcher.map(|watcher| (seq, watcher)));
    }

    fn bury(&mut self, payload: Payload, plugin: Option<Name>, failure: Failure) {
        let id = self.sequencer.next_seq();
        if self.sequencer.dead_log.allows() {
            tracing::warn!("{}: {}; it is dead letter {id}", failure.cause, Printable(&failure.reason));
        }
        let letter =
            DeadLetter { id, plugin, version: None, at_ms: self.now_ms, attempts_ms: Vec::new(), failure, payload };
        if let Some(event) = letter.event() {
            self.expect(event, letter.plugin.as_ref(), Went::Dead, Some(&letter.failure.reason));
            self.history.push(Record::new(event, self.now_ms, Step::from(&letter)));
        }
        self.changes.push(Change::Bury(Box::new(letter)));
    }

    /// Adds a result to the receipt, if the caller wants it. The watcher can update it.
    fn expect(&mut self, event: &Event, plugin: Option<&Name>, outcome: Went, reason: Option<&str>) -> Option<Watcher> {
        let wanted =
            |watch: &&Watch| watch.plugins.as_ref().zip(plugin).is_none_or(|(wanted, name)| wanted.contains(name));
        let updates = self.watch.as_ref().filter(wanted)?.updates.clone();
        let results = &mut self.receipt.results;
        results.push(CallResult {
            uid: event.uid.clone(),
            plugin: plugin.cloned(),
            outcome,
            reason: reason.map(str::to_owned),
        });
        Some(Watcher { index: results.len() - 1, updates })
    }
}

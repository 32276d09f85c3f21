//! One plugin's loop: carry out commands, run calls for a moment, report, and sleep when nothing
//! can run.

use std::{future::poll_fn, rc::Rc, sync::Arc, task::Poll, time::Duration};

use andon_model::{
    Cause, Count, Disposition, EventId, Failure, Job, Name, Now, Order, Progress, Verdict, Version,
};
use anyhow::{Error, Result, anyhow};
use futures_util::{StreamExt, stream::FuturesUnordered};
use parking_lot::Mutex;
use tokio::sync::mpsc;

use super::{
    backlog::Backlog,
    call::{EndedCall, PlannedCall, RunningCall, throttled},
    halt::Halts,
    health::VersionHealth,
    host_failure::{HostFailures, Work},
    lanes::{Ready, Ticket},
    messages::{Command, GivenJob, Outcome, Wiring},
    queue::JobQueue,
    reporter::Reporter,
    retry,
    serving::{Handling, Serving},
    stats::Stats,
};
use crate::{
    alerts,
    executor::{Call, CallContext},
    runtime::yield_now,
    stalls::StallWatch,
    state_cache::StateCache,
    watermarks::{Durable, JobMarks, Mark},
};

/// How long calls are started before their outcomes are reported.
const ROUND: Duration = Duration::from_millis(1);
/// A runner that has been idle this long gives back the memory that it no longer needs.
const QUIET: Duration = Duration::from_millis(100);
/// How soon a runner sees that its host has its lease back.
const LEASE_CHECK: Duration = Duration::from_millis(500);
/// A dead letter that holds its lane is never due, and a runtime cannot sleep that long.
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);
/// A caller is told that its event has to wait if the rate would hold it up for longer than this.
const RATE_PATIENCE: Duration = Duration::from_secs(1);
const OTHER_VERSION_ONLY: &str =
    "only another host's version of the plugin subscribes to it, so it waits for that file here";

pub(super) struct RunLoop {
    name: Name,
    context: Rc<CallContext>,
    durable: Arc<Durable>,
    marks: JobMarks,
    queue: JobQueue,
    serving: Serving,
    /// The calls that did not end at once.
    running: FuturesUnordered<RunningCall>,
    reporter: Reporter,
    stats: Arc<Mutex<Stats>>,
    halts: Halts,
    host_failures: HostFailures,
    /// Stalled while jobs wait for a version that only other hosts have.
    version_stall: StallWatch,
}

/// What one try at starting a job has come to.
enum Step {
    Call(RunningCall),
    /// Something was done that needed no call.
    Progress,
    Nothing,
}

/// Who handled a job, and which attempt it was.
struct Attempt {
    version: Option<Version>,
    number: u32,
}

impl RunLoop {
    pub(super) fn new(wiring: Wiring, durable: Arc<Durable>, stats: Arc<Mutex<Stats>>) -> Self {
        let Wiring {
            name,
            services,
            limits,
            durable_seq,
            report,
            health,
        } = wiring;
        let backlog = Backlog::new(services.store.clone(), name.clone(), durable.clone());
        let state = Arc::new(StateCache::new(services.clone(), name.clone()));
        Self {
            marks: JobMarks::new(durable_seq),
            queue: JobQueue::new(backlog),
            serving: Serving::new(limits.store_bytes),
            running: FuturesUnordered::new(),
            reporter: Reporter::new(name.clone(), durable.clone(), report, health),
            halts: Halts::default(),
            host_failures: HostFailures::new(services.stalls.watch(format!("the plugin {name}"))),
            version_stall: services
                .stalls
                .watch(format!("some events of the plugin {name}")),
            context: Rc::new(CallContext {
                services,
                state,
                cascades: limits.cascades,
            }),
            name,
            durable,
            stats,
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<Command>) {
        let runtime = self.context.services.runtime.clone();
        let mut shrunk_at: Mark = 0;
        loop {
            while let Ok(command) = commands.try_recv() {
                self.apply(command);
            }
            self.queue.backlog.trim();
            let durable_mark = self.durable.mark();
            self.context.state.trim(durable_mark);
            let began = runtime.now();
            let is_idle = self.run_round(began).await;
            self.report(is_idle);
            self.advance_halt();
            if !is_idle {
                yield_now().await;
                continue;
            }

            let sleep = self.time_to_sleep(began.steady);
            // By what was on disk before the round, so that a commit since then wakes it at once.
            let needs_commit = self.reporter.is_ahead_of(durable_mark)
                || self.halts.is_halted()
                || self.queue.backlog.is_heavy();
            tokio::select! {
                biased;
                command = commands.recv() => match command {
                    Some(command) => self.apply(command),
                    None => return,
                },
                Some(ended) = self.running.next() => self.end_call(ended),
                () = self.durable.until_raised(), if needs_commit => {}
                () = async { runtime.sleep(sleep.unwrap_or_default()).await }, if sleep.is_some() => {}
                () = async { runtime.sleep(QUIET).await }, if shrunk_at != self.reporter.mark() => {
                    shrunk_at = self.reporter.mark();
                    self.queue.backlog.shrink();
                    self.queue.lanes.shrink();
                    runtime.release_memory();
                }
            }
        }
    }

    fn now(&self) -> Now {
        self.context.services.now()
    }

    fn apply(&mut self, command: Command) {
        match command {
            Command::Jobs(jobs) => jobs.into_iter().for_each(|given| self.receive(given)),
            Command::Assign(assignment) => {
                let is_retired = assignment.retired;
                let has_changed = self.serving.assign(assignment, &self.context.state);
                match self.serving.policy() {
                    Some(policy) => self.queue.order = policy.order,
                    // No dead letter may hold up what follows it, since all must become dead letters.
                    None if is_retired => self.queue.order = Order::default(),
                    // The file is missing. A call that is still running ends under the old order.
                    None => {}
                }
                if has_changed {
                    self.reconsider_set_aside();
                }
            }
            Command::ExpectElsewhere(subscriptions) => {
                self.serving.subscriptions_elsewhere = subscriptions;
                self.reconsider_set_aside();
            }
            Command::Halt(reply) => self.halts.begin(reply, self.now().steady),
            Command::StartOver(seq) => {
                self.queue.backlog.forget_tail();
                self.queue.rewind();
                self.context.state.clear();
                self.marks.doubt_through(seq);
            }
            Command::Resume => {
                let rows_may_have_changed = self.halts.end_one();
                if rows_may_have_changed {
                    self.queue.rewind();
                    // Their jobs may be another host's by now. If not, they stall again.
                    self.host_failures.forget();
                    self.version_stall.recovered();
                }
            }
        }
    }

    fn receive(&mut self, given: GivenJob) {
        self.marks.arrive(given.job.seq);
        // An operator's request to clear an alert waits for nothing, not even for a pause. If it
        // fails here, it takes its turn like any other job.
        if given.job.event.id == EventId::CLEAR {
            let outside_lanes = Ticket {
                seq: given.job.seq,
                lane: None,
            };
            let cleared = self.clear_alert(outside_lanes, &given.job);
            if cleared.is_ok() {
                return;
            }
        }
        self.queue.arrive(given);
    }

    fn reconsider_set_aside(&mut self) {
        self.queue.lanes.release_set_aside();
        self.version_stall.recovered();
    }

    /// Returns whether it ended because nothing more can start.
    async fn run_round(&mut self, mut now: Now) -> bool {
        let mut began = now.steady;
        let mut may_have_ended = true;
        self.queue.lanes.wake(now.steady_ms());
        loop {
            // Ends and starts take turns, so that a slot is filled as soon as it is free.
            if may_have_ended {
                let next = poll_fn(|context| Poll::Ready(self.running.poll_next_unpin(context)));
                if let Poll::Ready(Some(ended)) = next.await {
                    self.end_call(ended);
                } else {
                    may_have_ended = false;
                    // The time that spinning calls have just used is not taken from the others.
                    now = self.now();
                    began = now.steady;
                }
            }
            match self.step(now) {
                Step::Nothing if !may_have_ended => return true,
                Step::Nothing | Step::Progress => {}
                // Most calls end at once, and never join the set of running ones.
                Step::Call(mut call) => {
                    match poll_fn(|context| Poll::Ready(call.as_mut().poll(context))).await {
                        Poll::Ready(ended) => self.end_call(ended),
                        Poll::Pending => self.running.push(call),
                    }
                }
            }
            now = self.now();
            if now.steady - began > ROUND {
                return false;
            }
        }
    }

    /// Why no job will start for a while, in words for a caller who waits.
    fn obstacle(&self) -> Option<&'static str> {
        if self.halts.is_halted() {
            Some("the plugin is stopping")
        } else if !self.context.services.coordinator.is_leased() {
            Some("the store does not answer")
        } else {
            self.serving.obstacle()
        }
    }

    fn step(&mut self, now: Now) -> Step {
        let may_start = self.obstacle().is_none()
            && self.host_failures.rest_ends() <= now.steady
            && !self.reporter.is_far_ahead_of_commits()
            && self.serving.has_slot(self.running.len(), now.steady_ms())
            && self.serving.pacer.allows_a_call(now.steady);
        if !may_start {
            return Step::Nothing;
        }
        self.try_step(now).unwrap_or_else(|(work, error)| {
            self.host_failures.failed(work, &error, self.now().steady);
            Step::Nothing
        })
    }

    fn try_step(&mut self, now: Now) -> Result<Step, (Work, Error)> {
        if !self.queue.lanes.has_untried() {
            let found_jobs = self
                .queue
                .fill_lanes()
                .map_err(|error| (Work::ReadingBacklog, error))?;
            self.host_failures.succeeded(Work::ReadingBacklog);
            if found_jobs {
                return Ok(Step::Progress);
            }
        }
        if self.queue.lanes.has_ready() {
            let booked = self.serving.pacer.book(&self.context.services, &self.name);
            let has_booked = booked.map_err(|error| (Work::BookingRate, error))?;
            self.host_failures.succeeded(Work::BookingRate);
            if has_booked {
                return Ok(Step::Progress);
            }
        }
        // A probe is best made with an event that has not failed before.
        let Some(ready) = self.queue.lanes.pop(self.serving.health.breaker.is_open()) else {
            return Ok(Step::Nothing);
        };
        let work = Work::Job(ready.ticket.seq);
        self.start_job(ready, now).map_err(|error| (work, error))
    }

    fn start_job(&mut self, Ready { ticket, was_held }: Ready, now: Now) -> Result<Step> {
        let mark = self.reporter.mark();
        let job = match self.queue.backlog.take(ticket.seq) {
            Ok(Some(job)) if job.progress.due_ms != Progress::NEVER_MS => job,
            Ok(_) => {
                self.host_failures.succeeded(Work::Job(ticket.seq));
                self.queue.pass_dead_letter(ticket);
                return Ok(Step::Progress);
            }
            Err(error) => {
                self.queue.put_back(ticket, None, mark);
                return Err(error);
            }
        };
        if job.event.id == EventId::CLEAR {
            let cleared = self.clear_alert(ticket, &job);
            if cleared.is_err() {
                self.queue.put_back(ticket, Some(job), mark);
            }
            return cleared.map(|()| Step::Progress);
        }

        match self.serving.handling(job.event.id) {
            Handling::Call(..)
                if !was_held && retry::wait_left_ms(&job.progress, now.wall_ms) > 0 =>
            {
                self.queue.hold_until_due(ticket, job, mark, now);
            }
            Handling::Call(plugin, executor) => {
                self.note_start(ticket);
                self.serving.pacer.start_call(now.steady);
                // A call that rested would hold its locks in a database for longer.
                let is_throttled = self.serving.health.breaker.is_open() && !plugin.info().uses_sql;
                let is_in_doubt = self.marks.is_in_doubt(job.seq);
                let call = Call {
                    job,
                    is_in_doubt,
                    context: self.context.clone(),
                };
                let durable = self.durable.clone();
                let planned = PlannedCall {
                    ticket,
                    call,
                    plugin,
                    executor,
                    durable,
                    durable_at: self.queue.backlog.durable_at(ticket.seq),
                    began: now.steady,
                };
                let mut call: RunningCall = Box::pin(planned.run());
                if is_throttled {
                    call = Box::pin(throttled(call, self.context.services.runtime.clone()));
                }
                return Ok(Step::Call(call));
            }
            Handling::AwaitOtherVersion => {
                self.version_stall.failed(&anyhow!(OTHER_VERSION_ONLY));
                self.queue.set_aside(ticket, job, mark, OTHER_VERSION_ONLY);
            }
            Handling::Retired => self.refuse(ticket, job, "the plugin is retired".to_owned(), now),
            Handling::NotSubscribed => {
                let reason = format!("the plugin does not subscribe to {}", job.event.id);
                self.refuse(ticket, job, reason, now);
            }
        }
        Ok(Step::Progress)
    }

    fn note_start(&mut self, ticket: Ticket) {
        self.marks.start(ticket.seq);
        self.queue.waiters.started(ticket.seq);
    }

    /// For a job that no version will run. One that was only kept in case it was wanted is dropped.
    fn refuse(&mut self, ticket: Ticket, job: Job, reason: String, now: Now) {
        self.note_start(ticket);
        let disposition = match job.progress.due_ms {
            Progress::IF_WANTED_MS => Disposition::Cancelled,
            _ => Disposition::Dead(Failure::new(Cause::Unhandled, reason)),
        };
        self.record(
            ticket,
            job,
            Attempt {
                version: None,
                number: 0,
            },
            disposition,
            now,
        );
    }

    fn clear_alert(&mut self, ticket: Ticket, job: &Job) -> Result<()> {
        let now = self.now();
        let effects = alerts::clear_on_request(&self.context.state, &job.event, now.wall_ms)?;
        let disposition = effects.map_or(Disposition::Cancelled, Disposition::Done);
        self.record(
            ticket,
            job.clone(),
            Attempt {
                version: None,
                number: 1,
            },
            disposition,
            now,
        );
        Ok(())
    }

    fn end_call(&mut self, ended: EndedCall) {
        let EndedCall {
            ticket,
            mut job,
            plugin,
            verdict,
            memory_bytes,
            began,
        } = ended;
        let now = self.now();
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(error) => {
                self.marks.doubt_through(job.seq);
                self.queue.put_back(ticket, Some(job), self.reporter.mark());
                self.host_failures
                    .failed(Work::Job(ticket.seq), &error, now.steady);
                return;
            }
        };

        let info = plugin.info();
        let attempt = Attempt {
            version: Some(info.version),
            number: job.attempt(),
        };
        // A call on a version that has since been replaced says nothing about the new one.
        let health = if attempt.version == self.serving.version() {
            &mut self.serving.health
        } else {
            &mut VersionHealth::default()
        };
        let is_lossy =
            matches!(verdict, Verdict::Retry(_)) && info.catalogue.is_lossy(job.event.id);
        let mut disposition = health.dispose(
            job.seq,
            &mut job.progress,
            verdict,
            &info.policy,
            is_lossy,
            now,
        );

        let took = now.steady - began;
        if let Disposition::Done(effects) = &mut disposition {
            let pending = || {
                let counts = self.context.services.store.counts()?;
                Ok(counts.total(Count::Scheduled) + counts.of(&self.name, Count::Waiting))
            };
            self.serving
                .runaway
                .note(&job.event, effects, now.steady_ms(), pending);
            tracing::debug!(
                plugin = self.name.as_str(),
                uid = job.event.uid.as_str(),
                key = job.event.key.as_deref(),
                "done: {} in {took:.1?}",
                job.event.id
            );
        }
        self.stats
            .lock()
            .note(&job, &disposition, took, memory_bytes, now.wall_ms);
        self.record(ticket, job, attempt, disposition, now);
    }

    /// Makes an outcome visible to later calls, and queues it for the sequencer.
    fn record(
        &mut self,
        ticket: Ticket,
        job: Job,
        attempt: Attempt,
        disposition: Disposition,
        now: Now,
    ) {
        self.host_failures.succeeded(Work::Job(job.seq));
        let mark = self.reporter.next_mark(&job, &disposition);
        match &disposition {
            Disposition::Done(effects) => {
                self.context.state.apply(&effects.state, mark);
                self.queue.lanes.finish(ticket);
            }
            Disposition::Cancelled => self.queue.lanes.finish(ticket),
            Disposition::Waiting(_) => self.queue.hold_until_due(ticket, job.clone(), mark, now),
            Disposition::Dead(_) => self.queue.pass_dead_letter(ticket),
        }
        let Attempt { version, number } = attempt;
        let outcome = Outcome {
            job,
            version,
            attempt: number,
            at_ms: now.wall_ms,
            mark,
            disposition,
        };
        self.reporter.add(outcome, now);
    }

    fn report(&mut self, is_idle: bool) {
        self.stats.lock().running = self.running.len();
        let breaker = self
            .serving
            .health
            .breaker
            .is_open()
            .then_some("the plugin's breaker is open");
        let obstacle = self.obstacle().or(breaker);
        let backlog = self
            .queue
            .backlog
            .is_behind()
            .then_some("the plugin has a backlog");

        let waiting_callers = self.queue.waiters.len();
        if waiting_callers > 0 {
            let rate_wait = self
                .serving
                .pacer
                .wait_for(waiting_callers, self.now().steady);
            let rate = (rate_wait > RATE_PATIENCE).then_some("the plugin is at its rate");
            if let Some(reason) = obstacle.or(backlog).or(rate) {
                self.queue.waiters.hold_up_all(reason);
            } else if is_idle {
                self.queue
                    .waiters
                    .hold_up_those_behind_held_jobs(&self.queue.lanes);
            }
        }

        let is_stalled = obstacle.or(backlog).is_some() || !self.running.is_empty();
        let settled = self.marks.settle(is_idle);
        self.reporter
            .report(self.queue.waiters.take_held_up(), settled, is_stalled);
        let health = self.serving.current_health();
        self.reporter
            .report_health(self.serving.version().map(|version| (version, health)));
    }

    /// Until the first moment that was still ahead when the last round began. One that has come
    /// since may have been missed by that round, and then there is no sleep.
    fn time_to_sleep(&self, round_began: Duration) -> Option<Duration> {
        let now = self.now().steady;
        let from_ms = |ms: i64| Duration::from_millis(ms.max(0).cast_unsigned());
        let moments = [
            self.serving.health.breaker.probe_ms().map(from_ms),
            Some(self.host_failures.rest_ends()),
            self.serving.pacer.next_start(),
            self.halts.grace_ends(),
        ];
        let ahead = moments
            .into_iter()
            .flatten()
            .filter(|moment| *moment > round_began);
        let next_due = self.queue.lanes.next_due_ms().map(from_ms);
        let until_next = ahead
            .chain(next_due)
            .map(|moment| moment.saturating_sub(now));

        let sweep = self
            .serving
            .executor()
            .and_then(|executor| executor.drop_idle());
        let lease_check = self
            .context
            .services
            .coordinator
            .host_name()
            .map(|_| LEASE_CHECK);
        let shortest = until_next.chain(sweep).chain(lease_check).min()?;
        Some(shortest.min(LONGEST_SLEEP))
    }

    /// A halt is reached once all is on disk, and the calls have ended or have had their time.
    fn advance_halt(&mut self) {
        let Some(grace_ends) = self.halts.grace_ends() else {
            return;
        };
        let is_durable = self.reporter.is_all_durable() && self.queue.backlog.is_durable();
        if !is_durable || (!self.running.is_empty() && self.now().steady < grace_ends) {
            return;
        }
        if !self.running.is_empty() {
            self.marks.doubt_all_started();
            self.running.clear();
        }
        self.halts.reach(self.serving.health.suspects());
    }
}

//! The start and the end of one job's turn.

use std::{
    pin::Pin,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::{Error, Result, anyhow};

use super::{Run, probe::gently};
use crate::{
    clock::Now,
    config::Order,
    dispatch::{
        Fate, Outcome,
        judge::Judge,
        lanes::{Ready, Ticket},
        retry,
    },
    event::{EventId, now_ms, rfc3339},
    printable::Printable,
    sandbox::{Instance, Plugin, Verdict},
    store::{Cause, Count, Failure, Job, Progress, Seq, Version},
};

/// How long a runner rests after a failure of the host's own.
const REST_MS: i64 = 1000;

pub(super) type Call = Pin<Box<dyn Future<Output = Ended>>>;

pub(super) struct Ended {
    ticket: Ticket,
    job: Job,
    plugin: Arc<Plugin>,
    instance: Box<Instance>,
    verdict: Result<Verdict>,
    took: Duration,
}

pub(super) enum Step {
    Call(Call),
    /// Something was done that needed no call.
    Moved,
    Nothing,
}

/// Work that the host has failed at through no fault of the plugin's, and tries again after a rest.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Stuck {
    ReadingBacklog,
    BookingRate,
    Job(Seq),
}

impl Run {
    pub(super) fn step(&mut self, now: Now) -> Step {
        self.try_step(now).unwrap_or_else(|(stuck, error)| {
            self.rest(stuck, error);
            Step::Nothing
        })
    }

    fn try_step(&mut self, now: Now) -> Result<Step, (Stuck, Error)> {
        if !self.lanes.has_untried() {
            let page = self.backlog.next_page(self.order() == Order::Strict);
            let page = page.map_err(|error| (Stuck::ReadingBacklog, error))?;
            self.got_past(Stuck::ReadingBacklog);
            if !page.is_empty() {
                page.into_iter().for_each(|ticket| self.lanes.push(ticket));
                return Ok(Step::Moved);
            }
        }
        if self.lanes.has_ready() {
            let rate = self.policy().and_then(|policy| policy.rate);
            let booked = self
                .pacer
                .book(rate)
                .map_err(|error| (Stuck::BookingRate, error))?;
            self.got_past(Stuck::BookingRate);
            if booked {
                return Ok(Step::Moved);
            }
        }
        let Some(Ready { ticket, was_held }) = self.lanes.pop(self.judge.breaker.is_open()) else {
            return Ok(Step::Nothing);
        };
        let job = match self.backlog.take(ticket.seq) {
            Ok(Some(job)) => job,
            Ok(None) => {
                self.got_past(Stuck::Job(ticket.seq));
                self.hold(ticket, Progress::NEVER_MS);
                return Ok(Step::Moved);
            }
            Err(error) => {
                self.lanes.hold(ticket, now.steady_ms, true);
                return Err((Stuck::Job(ticket.seq), error));
            }
        };

        let id = job.event.id;
        if id == EventId::CLEAR {
            if let Err(error) = self.clear_alert(ticket, &job) {
                self.lanes.hold(ticket, now.steady_ms, true);
                self.backlog.put(job, self.mark);
                return Err((Stuck::Job(ticket.seq), error));
            }
            return Ok(Step::Moved);
        }
        let plugin = self
            .duty
            .plugin
            .as_ref()
            .filter(|plugin| plugin.handles(id))
            .cloned();
        let is_early =
            !was_held && plugin.is_some() && retry::wait_left_ms(&job.progress, now.wall_ms) > 0;
        if is_early || job.progress.due_ms == Progress::NEVER_MS {
            self.hold_until_due(ticket, &job.progress);
            self.backlog.put(job, self.mark);
            return Ok(Step::Moved);
        }
        let is_wanted_elsewhere = || {
            self.subscriptions_elsewhere
                .iter()
                .any(|wanted| wanted.covers(id))
        };
        if plugin.is_none() && !self.duty.retired && is_wanted_elsewhere() {
            self.wait_for_another_version(ticket, job);
            return Ok(Step::Moved);
        }
        self.last_started = self.last_started.max(ticket.seq);
        if !self.watched.is_empty() {
            self.watched.remove(&ticket.seq);
        }

        let (Some(plugin), Some(pool)) = (plugin, &mut self.pool) else {
            let fate = if job.progress.due_ms == Progress::IF_WANTED_MS {
                Fate::Cancelled
            } else if self.duty.retired {
                Fate::Dead(Failure::new(Cause::Unhandled, "the plugin is retired"))
            } else {
                Fate::Dead(Failure::new(
                    Cause::Unhandled,
                    format!("the plugin does not subscribe to {id}"),
                ))
            };
            self.record(ticket, job, None, 0, now.wall_ms, fate);
            return Ok(Step::Moved);
        };
        self.pacer.start(plugin.policy.rate);
        let (instance, turns, again) = (
            pool.take(&job.event.tenant),
            self.turns.clone(),
            job.seq <= self.in_doubt_up_to,
        );
        // A call that rests would hold its locks in a database for longer.
        let rests = self.judge.breaker.is_open() && !plugin.grants.uses_sql();
        let call: Call = Box::pin(async move {
            let began = Instant::now();
            let (instance, verdict) = turns.take(instance, &job, again).await;
            Ended {
                ticket,
                job,
                plugin,
                instance,
                verdict,
                took: began.elapsed(),
            }
        });
        Ok(Step::Call(if rests { gently(call) } else { call }))
    }

    fn wait_for_another_version(&mut self, ticket: Ticket, job: Job) {
        const REASON: &str = "only another host's version of the plugin subscribes to it, so it waits for that file here";
        self.version_stall.failed(&anyhow!(REASON));
        if self.watched.remove(&ticket.seq).is_some() {
            self.waits.push((ticket.seq, REASON));
        }
        self.lanes.set_aside(ticket, self.order() != Order::None);
        self.recheck_watched = true;
        self.backlog.put(job, self.mark);
    }

    pub(super) fn clear_alert(&mut self, ticket: Ticket, job: &Job) -> Result<()> {
        let fate = self
            .cells
            .clear_alert(&job.event)?
            .map_or(Fate::Cancelled, Fate::Done);
        self.record(ticket, job.clone(), None, 1, now_ms(), fate);
        Ok(())
    }

    pub(super) fn end(
        &mut self,
        Ended {
            ticket,
            mut job,
            plugin,
            instance,
            verdict,
            took,
        }: Ended,
    ) {
        let memory_bytes = instance.memory_bytes();
        if let Some(pool) = &mut self.pool {
            pool.put(instance);
        }
        let now = Now::read();
        let attempt = job.attempt();
        let verdict = match verdict {
            Ok(verdict) => verdict,
            Err(error) => {
                self.in_doubt_up_to = self.in_doubt_up_to.max(job.seq);
                self.lanes.hold(ticket, now.steady_ms, true);
                self.backlog.put(job, self.mark);
                return self.rest(Stuck::Job(ticket.seq), error);
            }
        };

        // A call on a version that has since been replaced says nothing about the new one.
        let version = plugin.grants.code.version;
        let current = self
            .duty
            .plugin
            .as_ref()
            .is_some_and(|serving| serving.grants.code.version == version);
        let judge = if current {
            &mut self.judge
        } else {
            &mut Judge::default()
        };
        let lossy = matches!(verdict, Verdict::Retry(_))
            && plugin.grants.envelope.catalogue.is_lossy(job.event.id);
        let mut fate = judge.rule(
            job.seq,
            &mut job.progress,
            verdict,
            &plugin.policy,
            lossy,
            now,
        );
        if let Fate::Done(effects) = &mut fate {
            let pending = || {
                let counts = self.wiring.store.counts()?;
                Ok(counts.total(Count::Scheduled) + counts.of(&self.wiring.name, Count::Waiting))
            };
            self.runaway
                .note(&job.event, effects, now.steady_ms, pending);
        }
        self.stats.lock().note(
            &job,
            &fate,
            took.as_micros() as u64,
            memory_bytes,
            now.wall_ms,
        );
        if matches!(fate, Fate::Done(_)) {
            let (plugin, event) = (self.wiring.name.as_str(), &job.event);
            tracing::debug!(
                plugin,
                uid = event.uid.as_str(),
                key = event.key.as_deref(),
                "done: {} in {took:.1?}",
                event.id
            );
        }
        self.record(ticket, job, Some(version), attempt, now.wall_ms, fate);
    }

    fn record(
        &mut self,
        ticket: Ticket,
        job: Job,
        version: Option<Version>,
        attempt: u32,
        at_ms: i64,
        fate: Fate,
    ) {
        self.got_past(Stuck::Job(job.seq));
        self.mark += job.event.weight_bytes() as u64;
        match &fate {
            Fate::Done(effects) => {
                self.mark += effects.bytes as u64;
                self.cells.apply(&effects.cells, self.mark);
                self.lanes.finish(ticket);
            }
            Fate::Cancelled => self.lanes.finish(ticket),
            Fate::Waiting(failure) => {
                self.note(&job, failure, || {
                    format!("it runs again from {}", rfc3339(job.progress.due_ms))
                });
                self.hold_until_due(ticket, &job.progress);
                self.backlog.put(job.clone(), self.mark);
            }
            Fate::Dead(failure) => {
                self.note(&job, failure, || format!("it is dead letter {}", job.seq));
                self.hold(ticket, Progress::NEVER_MS);
            }
        }
        self.outcomes.push(Outcome {
            job,
            version,
            attempt,
            at_ms,
            mark: self.mark,
            fate,
        });
    }

    /// A due time is stored on the wall clock, and waited for on the steady one.
    fn hold_until_due(&mut self, ticket: Ticket, progress: &Progress) {
        let now = Now::read();
        match progress.due_ms {
            Progress::NEVER_MS => self.hold(ticket, Progress::NEVER_MS),
            // Rounded up, since the two clocks' milliseconds do not begin together.
            _ => self.hold(
                ticket,
                now.steady_ms + retry::wait_left_ms(progress, now.wall_ms) + 1,
            ),
        }
    }

    /// Sets a job aside until a time on the steady clock, as the plugin's order says. One that is never due is a dead letter.
    fn hold(&mut self, ticket: Ticket, due_ms: i64) {
        let order = self.order();
        if due_ms == Progress::NEVER_MS && (order != Order::Strict || ticket.lane.is_none()) {
            return self.lanes.finish(ticket);
        }
        self.lanes.hold(ticket, due_ms, order != Order::None);
        self.recheck_watched = true;
    }

    fn order(&self) -> Order {
        self.policy().map(|policy| policy.order).unwrap_or_default()
    }

    fn note(&mut self, job: &Job, failure: &Failure, next: impl FnOnce() -> String) {
        self.mark +=
            (failure.reason.len() + failure.backtrace.as_ref().map_or(0, String::len)) as u64;
        if self.log.allows() {
            let (plugin, uid, reason) = (
                self.wiring.name.as_str(),
                job.event.uid.as_str(),
                Printable(&failure.reason),
            );
            let trace_id = job.event.trace_parent().map(|parent| parent.trace_id());
            tracing::warn!(
                plugin,
                uid,
                trace_id,
                "{}: {reason}; {}",
                failure.cause,
                next()
            );
        }
    }

    fn rest(&mut self, stuck: Stuck, error: Error) {
        self.rest_until_ms = Now::read().steady_ms + REST_MS;
        self.stuck = Some(stuck);
        self.stall.failed(&anyhow!(
            "{error:#}; its events wait, and no attempt is spent"
        ));
    }

    /// The stall ends only with the very work that failed, since other work may succeed between its tries.
    fn got_past(&mut self, work: Stuck) {
        if self.stuck == Some(work) {
            self.stuck = None;
            self.stall.recovered();
        }
    }
}

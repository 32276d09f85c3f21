//! The scripted plugin. Each call draws what it does, and tells the ledger.

use std::{sync::Arc, time::Duration};

use andon_engine::{Call, CallReport, Executor, StateCache};
use andon_model::{
    Act, Alert, AlertLevel, AlertStatus, Cascade, Cause, Effects, Emit, Event, EventId, Failure,
    Name, StateKey, StateKind, TIMER_NAME_IN_META, Verdict,
};
use anyhow::Result;
use bytes::Bytes;
use futures_util::future::LocalBoxFuture;

use crate::{
    ledger::{AlertIntent, CallTicket, Emitted, Intent, JOURNAL, Lane, TimerIntent, label_of},
    scenario::{EMITTED, chance, one_of},
    world::World,
};

pub const ALERT_NAME: &str = "trouble";
const TIMER_NAME: &str = "reminder";
const LONGEST_WAIT: Duration = Duration::from_millis(15);
const HANG: Duration = Duration::from_millis(5500);
const LONGEST_DELAY_MS: i64 = 80;

/// How a version behaves for as long as faults strike. After that, every call succeeds.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    Works,
    FailsAll,
    RejectsAll,
}

pub struct Script {
    pub world: Arc<World>,
    pub plugin: Name,
    pub behaviour: Behaviour,
    pub uses_sql: bool,
    pub state: Arc<StateCache>,
}

/// Tells the ledger that the call is over, even if it is dropped half way.
struct CallGuard<'a> {
    world: &'a World,
    ticket: CallTicket,
}

impl Drop for CallGuard<'_> {
    fn drop(&mut self) {
        self.world.ledger.lock().end_call(&self.ticket);
    }
}

impl Executor for Script {
    fn call<'a>(&'a self, call: &'a Call) -> LocalBoxFuture<'a, CallReport> {
        Box::pin(async {
            CallReport {
                verdict: self.run(call).await,
                memory_bytes: 0,
            }
        })
    }
}

impl Script {
    async fn run(&self, call: &Call) -> Result<Verdict> {
        if call.input()?.is_none() {
            return Ok(Verdict::Cancelled);
        }
        let world = &*self.world;
        let event = &*call.job.event;
        let ticket = world.ledger.lock().begin_call(
            &self.plugin,
            self.uses_sql,
            call,
            world.clock.wall_ms(),
        );
        let guard = CallGuard { world, ticket };

        // It is read before the wait and written after it, so calls that overlap lose an entry.
        let journal_key = journal_key(event);
        let mut journal = self.state.get(&journal_key)?.unwrap_or_default().to_vec();
        self.take_time().await;
        if let Some(verdict) = self.draw_failure() {
            world.ledger.lock().call_failed(&guard.ticket);
            return call.conclude(verdict);
        }

        let intent = Intent {
            call: guard.ticket.number,
            ..Intent::default()
        };
        let mut success = Success {
            script: self,
            cause: event,
            effects: Effects::default(),
            intent,
        };
        journal.extend(guard.ticket.number.to_le_bytes());
        success
            .effects
            .state
            .push((journal_key, Some(journal.into())));
        success.draw_effects()?;
        let verdict = call.conclude(Verdict::Done(success.effects))?;
        world
            .ledger
            .lock()
            .call_succeeded(&guard.ticket, success.intent);
        Ok(verdict)
    }

    async fn take_time(&self) {
        let world = &self.world;
        world.clock.spend_us(fastrand::u64(..600));
        if world.strikes(world.scenario.calls.hang) {
            world.trace.note("call hangs", &self.plugin);
            world.clock.sleep(HANG).await;
        } else if chance(world.scenario.calls.wait) {
            world.clock.sleep_up_to(LONGEST_WAIT).await;
        }
    }

    fn draw_failure(&self) -> Option<Verdict> {
        let world = &self.world;
        let odds = &world.scenario.calls;
        let (retry, reject) = match self.behaviour {
            Behaviour::Works => (odds.retry, odds.reject),
            Behaviour::FailsAll => (1.0, 0.0),
            Behaviour::RejectsAll => (0.0, 1.0),
        };
        if world.strikes(reject) {
            Some(Verdict::Reject(Failure::new(Cause::Reject, "scripted")))
        } else if world.strikes(retry) {
            Some(Verdict::Retry(Failure::new(
                one_of(&[Cause::Retry, Cause::Trap]),
                "scripted",
            )))
        } else if world.strikes(odds.defer) {
            Some(Verdict::Defer {
                delay_ms: fastrand::u64(..30),
            })
        } else {
            None
        }
    }
}

fn journal_key(event: &Event) -> StateKey {
    let name = match event.key {
        Some(_) => JOURNAL.into(),
        None => format!("{JOURNAL} of {}", label_of(event)).into(),
    };
    StateKey::of(event, StateKind::State, name)
}

/// What a successful call asks for: as effects for the engine, and as an intent for the ledger.
struct Success<'a> {
    script: &'a Script,
    cause: &'a Event,
    effects: Effects,
    intent: Intent,
}

impl Success<'_> {
    fn draw_effects(&mut self) -> Result<()> {
        let odds = &self.script.world.scenario.calls;
        // A channel that raised alerts would keep itself busy for ever.
        if self.cause.id != EventId::ALERT_CHANGED && chance(odds.alert) {
            self.raise_or_clear();
        }
        if chance(odds.emit) {
            self.emit();
        }
        if self.cause.key.is_some() && chance(odds.timer) {
            if chance(0.7) {
                self.set_timer();
            } else {
                self.cancel_timer()?;
            }
        }
        Ok(())
    }

    fn now_ms(&self) -> i64 {
        self.script.world.clock.wall_ms()
    }

    fn draw_due_ms(&self) -> i64 {
        self.now_ms() + fastrand::i64(0..LONGEST_DELAY_MS)
    }

    /// Its uid has the call's number, so an event from a call that was never committed is noticed.
    fn new_event(&self, id: EventId, kind: &str, time_ms: i64) -> Event {
        Event {
            id,
            uid: format!("{kind}-{}", self.intent.call).into(),
            tenant: self.cause.tenant.clone(),
            key: self.cause.key.clone(),
            time_ms,
            meta: Vec::new(),
            data: "null".to_owned(),
            cascade: Cascade::default(),
        }
    }

    fn emit(&mut self) {
        let due_ms = chance(0.25).then(|| self.draw_due_ms());
        let mut event = self.new_event(EMITTED, "emit", due_ms.unwrap_or(self.now_ms()));
        event.key = self.script.world.scenario.draw_key();
        if due_ms.is_none() {
            event.cascade = self.cause.next_in_cascade();
        }
        let emitted = Emitted {
            label: label_of(&event),
            lane: Lane::of(&event),
            is_delayed: due_ms.is_some(),
        };
        self.intent.emits.push(emitted);
        self.effects.emits.push(Emit {
            event: Arc::new(event),
            due_ms,
        });
    }

    fn timer_key(&self) -> StateKey {
        StateKey::of(self.cause, StateKind::Timer, TIMER_NAME.into())
    }

    fn set_timer(&mut self) {
        let key = self.timer_key();
        let due_ms = self.draw_due_ms();
        let mut event = self.new_event(EventId::TIMER, "timer", due_ms);
        event.set_meta(TIMER_NAME_IN_META, TIMER_NAME.to_owned());
        self.intent.timer = Some(TimerIntent::Set(label_of(&event)));
        self.effects.state.push((
            key.clone(),
            Some(Bytes::copy_from_slice(event.uid.as_bytes())),
        ));
        self.effects.acts.push(Act::SetTimer {
            key,
            due_ms,
            event: Arc::new(event),
        });
    }

    fn cancel_timer(&mut self) -> Result<()> {
        let key = self.timer_key();
        self.intent.timer = Some(TimerIntent::Cancel);
        if self.script.state.get(&key)?.is_some() {
            self.effects.state.push((key.clone(), None));
            self.effects.acts.push(Act::CancelTimer(key));
        }
        Ok(())
    }

    fn raise_or_clear(&mut self) {
        let key = StateKey::of(self.cause, StateKind::Alert, ALERT_NAME.into());
        let call = self.intent.call.to_string();
        let Some(level) = one_of(&[None, Some(AlertLevel::Warning), Some(AlertLevel::Alarm)])
        else {
            self.intent.alert = Some(AlertIntent::Clear);
            self.effects.acts.push(Act::Clear { key, by: call });
            return;
        };
        let alert = Alert {
            uid: format!("alert-{call}").into(),
            plugin: self.script.plugin.clone(),
            key,
            status: AlertStatus::Open,
            level,
            peak: level,
            text: call,
            to: Vec::new(),
            data: "null".to_owned(),
            raised_ms: self.now_ms(),
            updated_ms: self.now_ms(),
            cleared_by: None,
        };
        self.intent.alert = Some(AlertIntent::Raise(level));
        self.effects.acts.push(Act::Raise(Box::new(alert)));
    }
}

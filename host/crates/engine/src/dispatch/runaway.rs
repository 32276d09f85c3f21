//! Notices a plugin whose delayed emits or timers multiply without end.
//!
//! A loop that makes one event from each may run for ever, and an event may fan out to many. A
//! runaway is told from those by two signs together. Its events' ancestors have forked again and
//! again, which each event carries with it as its generation. And while it handles such events,
//! what is pending in the store really grows.

use std::{sync::Arc, time::Duration};

use andon_model::{Act, Effects, Event, EventId, HOST_MODULE, StateKey};
use anyhow::Result;

/// From this generation on, a call's new events are counted.
const SUSPECT_GENERATION: u8 = 6;
/// A plugin has run away if one in this many of the counted events is still pending at the end of a
/// measurement.
const GROWTH_DIVISOR: i64 = 8;
/// Over a longer time, what is pending may have grown for any other reason.
const MAX_MEASUREMENT_AGE: Duration = Duration::from_secs(3600);
const MAX_MEASURED_BYTES: u64 = 128 << 20;

pub(super) struct RunawayGuard {
    /// A measurement ends when the counted events weigh this much.
    bytes_measured: u64,
    measurement: Option<Measurement>,
    has_tripped: bool,
}

struct Measurement {
    began_ms: i64,
    pending_before: i64,
    events: i64,
    bytes: u64,
}

impl Measurement {
    fn begin(steady_ms: i64, pending: i64) -> Self {
        Self {
            began_ms: steady_ms,
            pending_before: pending,
            events: 0,
            bytes: 0,
        }
    }

    fn is_recent(&self, steady_ms: i64) -> bool {
        steady_ms - self.began_ms < MAX_MEASUREMENT_AGE.as_millis() as i64
    }
}

impl RunawayGuard {
    /// It trips long before a store of this size is full.
    pub(super) fn new(store_limit_bytes: u64) -> Self {
        Self {
            bytes_measured: MAX_MEASURED_BYTES.min(store_limit_bytes / 8),
            measurement: None,
            has_tripped: false,
        }
    }

    pub(super) fn has_tripped(&self) -> bool {
        self.has_tripped
    }

    pub(super) fn reset(&mut self) {
        self.measurement = None;
        self.has_tripped = false;
    }

    /// Gives a successful call's new events their generation, and counts them if it is high.
    /// `pending` reads how many events are scheduled, or wait for this plugin.
    pub(super) fn note(
        &mut self,
        cause: &Event,
        effects: &mut Effects,
        steady_ms: i64,
        pending: impl Fn() -> Result<i64>,
    ) {
        let children = assign_generations(cause, effects);
        if cause.cascade.generation() < SUSPECT_GENERATION || children.is_empty() {
            return;
        }
        let mut measurement = match self.measurement.take() {
            Some(measurement) if measurement.is_recent(steady_ms) => measurement,
            _ => match pending() {
                Ok(pending_now) => Measurement::begin(steady_ms, pending_now),
                // A store that cannot be read is reported by whatever else needs it. The next call
                // begins a new measurement.
                Err(_) => return,
            },
        };
        measurement.events += children.len() as i64;
        measurement.bytes += children
            .iter()
            .map(|child| child.event.weight_bytes() as u64)
            .sum::<u64>();

        if measurement.bytes < self.bytes_measured {
            self.measurement = Some(measurement);
        } else if let Ok(pending_now) = pending() {
            let growth = pending_now - measurement.pending_before;
            if growth > measurement.events / GROWTH_DIVISOR {
                self.has_tripped = true;
            }
            self.measurement = Some(Measurement::begin(steady_ms, pending_now));
        }
    }
}

/// An emit or a timer.
struct Child<'a> {
    event: &'a mut Arc<Event>,
    is_delayed: bool,
}

/// Returns the call's new events, unless no delay has had a part in them. Undelayed chains have
/// limits of their own.
fn assign_generations<'a>(cause: &Event, effects: &'a mut Effects) -> Vec<Child<'a>> {
    let sets_timer = effects
        .acts
        .iter()
        .any(|act| matches!(act, Act::SetTimer { .. }));
    let is_after_delay = cause.cascade.generation() > 0;
    if !is_after_delay && !sets_timer && effects.emits.iter().all(|emit| emit.due_ms.is_none()) {
        return Vec::new();
    }
    let emits = effects
        .emits
        .iter_mut()
        .filter(|emit| emit.event.id.module() != HOST_MODULE);
    let mut children: Vec<_> = emits
        .map(|emit| Child {
            is_delayed: emit.due_ms.is_some(),
            event: &mut emit.event,
        })
        .collect();
    for act in &mut effects.acts {
        if let Act::SetTimer { event, .. } = act {
            children.push(Child {
                event,
                is_delayed: true,
            });
        }
    }

    let generation = cause.cascade.generation().max(1);
    let successor = successor(cause, &children);
    for (index, child) in children.iter_mut().enumerate() {
        let is_fork = successor != Some(index);
        Arc::make_mut(child.event)
            .cascade
            .set_generation(generation.saturating_add(is_fork.into()));
    }
    children
}

/// The child that carries on a loop, and so is no fork: the only one, the only one that repeats the
/// cause, or else the only one that is delayed.
fn successor(cause: &Event, children: &[Child]) -> Option<usize> {
    let repeats_cause = |child: &Child| {
        let event = &child.event;
        event.id == cause.id
            && event.key == cause.key
            && (event.id != EventId::TIMER
                || StateKey::of_timer(event) == StateKey::of_timer(cause))
    };
    let only = |is_chosen: &dyn Fn(&Child) -> bool| {
        let mut chosen = (0..children.len()).filter(|index| is_chosen(&children[*index]));
        match (chosen.next(), chosen.next()) {
            (Some(index), None) => Some(index),
            _ => None,
        }
    };
    only(&|_| true)
        .or_else(|| only(&repeats_cause))
        .or_else(|| only(&|child| child.is_delayed))
}

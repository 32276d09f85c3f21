//! The promises about outcomes, once only and in order, which are checked as each is committed.

use std::collections::BTreeMap;

use andon_model::{
    AlertLevel, Commit, Event, EventId, Fingerprint, Name, Record, Seq, Step, Switch,
};

use super::{
    AlertIntent, Intent, Label, Lane, Ledger, Sender, TimerIntent,
    delivery::{Delivery, End, Stage, label_of_change},
    label_of,
};
use crate::scenario::EMITTED;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct PluginLane {
    pub plugin: Name,
    pub lane: Lane,
}

impl PluginLane {
    pub(super) fn of(delivery: &Delivery) -> Self {
        Self {
            plugin: delivery.plugin.clone(),
            lane: delivery.lane.clone(),
        }
    }
}

/// What the commits so far have come to. Deliveries are known by their places in the ledger.
#[derive(Default)]
pub(super) struct Committed {
    labels: BTreeMap<Fingerprint, Label>,
    dead_letters: BTreeMap<Seq, usize>,
    timers: BTreeMap<PluginLane, usize>,
    pub open_alerts: BTreeMap<PluginLane, OpenAlert>,
    /// The numbers of the calls that each lane has committed, in order.
    pub calls: BTreeMap<PluginLane, Vec<u64>>,
}

#[derive(Clone, Copy)]
pub(super) struct OpenAlert {
    pub level: AlertLevel,
    peak: AlertLevel,
}

impl Committed {
    pub(super) fn has_received(&self, event: &Event) -> bool {
        self.labels.contains_key(&event.fingerprint())
    }
}

impl Ledger {
    /// Call it once for each commit, when the store has taken it.
    pub fn commit(&mut self, commit: &Commit) {
        let appended = commit
            .inbox_appends
            .iter()
            .flat_map(|append| &append.entries);
        for record in appended.map(|entry| &entry.received).chain(&commit.history) {
            self.record(record);
        }
    }

    fn record(&mut self, record: &Record) {
        if let Step::Received { event, .. } = &record.step {
            self.committed
                .labels
                .entry(record.fingerprint)
                .or_insert_with(|| label_of(event));
            return;
        }
        let label = self.committed.labels.get(&record.fingerprint).cloned();
        let label =
            label.unwrap_or_else(|| panic!("{:?} is committed before its event", record.step));
        match &record.step {
            Step::Done { plugin, .. } => self.done(self.place(plugin, &label)),
            Step::Failed { plugin, .. } => {
                let place = self.place(plugin, &label);
                self.check_outcome("retry", place);
                let stage = &mut self.deliveries[place].stage;
                if *stage == Stage::Untried {
                    *stage = Stage::Tried;
                }
            }
            Step::Dead {
                plugin: Some(plugin),
                id,
                ..
            } => self.died(self.place(plugin, &label), *id),
            Step::Cancelled { plugin } => self.cancelled(plugin, &label, record.event_id),
            Step::Replayed { id, by, .. } => {
                let place = self.take_dead_letter(*id);
                let kind = if by == "andon" {
                    "requeued by a rollback"
                } else {
                    "replayed"
                };
                self.trace.note(kind, &self.deliveries[place]);
            }
            Step::Discarded { id, .. } => {
                let place = self.take_dead_letter(*id);
                self.trace.note("discarded", &self.deliveries[place]);
                self.end_unless_ended(place, End::Discarded);
            }
            Step::SwitchedOff => self.switched_off(label),
            Step::Delayed { .. } => self.trace.note("delayed", label),
            other => panic!("{label} comes to {other:?}"),
        }
    }

    fn check_outcome(&self, kind: &'static str, place: usize) {
        let delivery = &self.deliveries[place];
        self.trace.note(kind, delivery);
        assert!(
            !matches!(delivery.stage, Stage::Ended(_)),
            "{delivery} has another outcome"
        );

        let order = self.orders[&delivery.plugin];
        let mut next = delivery.predecessor;
        while let Some(earlier) = next.map(|place| &self.deliveries[place]) {
            assert!(
                earlier.stage.lets_pass(order),
                "{delivery} overtakes {earlier}, under order {order:?}"
            );
            next = earlier.predecessor;
        }
    }

    fn done(&mut self, place: usize) {
        let is_timer = self.deliveries[place].id == EventId::TIMER;
        self.check_outcome(if is_timer { "timer done" } else { "done" }, place);
        let delivery = &mut self.deliveries[place];
        delivery.stage = Stage::Ended(End::Done);
        let Some(intent) = delivery.intent.take() else {
            panic!("{delivery} has had no call that succeeded");
        };
        let source = PluginLane::of(delivery);
        self.carry_out(source, intent);
    }

    fn died(&mut self, place: usize, id: Seq) {
        self.check_outcome("dead letter", place);
        self.deliveries[place].stage = Stage::Died;
        let is_new = self.committed.dead_letters.insert(id, place).is_none();
        assert!(is_new, "two dead letters have the id {id:x}");
    }

    fn cancelled(&self, plugin: &Name, label: &Label, id: EventId) {
        // Every event is kept for a plugin that has never loaded, whether it is owed it or not.
        let is_subscriber = self.scenario.subscribers(id).any(|name| name == plugin);
        if id != EventId::TIMER && !is_subscriber {
            return self
                .trace
                .note("kept in vain", format_args!("{label} for {plugin}"));
        }
        let delivery = &self.deliveries[self.place(plugin, label)];
        self.trace.note("stale timer", delivery);
        assert!(
            delivery.stage == Stage::Ended(End::Superseded),
            "{delivery} is dropped"
        );
    }

    fn take_dead_letter(&mut self, id: Seq) -> usize {
        let place = self.committed.dead_letters.remove(&id);
        place.unwrap_or_else(|| panic!("dead letter {id:x} is replayed or discarded twice"))
    }

    fn end_unless_ended(&mut self, place: usize, end: End) {
        let stage = &mut self.deliveries[place].stage;
        if !matches!(stage, Stage::Ended(_)) {
            *stage = Stage::Ended(end);
        }
    }

    fn switched_off(&mut self, label: Label) {
        self.trace.note("switched off", &label);
        let places = self
            .places
            .get(&label)
            .unwrap_or_else(|| panic!("nothing has sent {label}"));
        for &place in places.values() {
            let delivery = &mut self.deliveries[place];
            let has_switch = self.switches.iter().any(|switch| covers(switch, delivery));
            assert!(
                has_switch,
                "{delivery} is switched off, and no such switch was ever set"
            );
            assert!(
                delivery.stage == Stage::Untried,
                "{delivery} is switched off after it was taken"
            );
            delivery.stage = Stage::Ended(End::SwitchedOff);
        }
    }

    /// From now on, what the call has sent is owed too.
    fn carry_out(&mut self, source: PluginLane, intent: Intent) {
        self.committed
            .calls
            .entry(source.clone())
            .or_default()
            .push(intent.call);
        let sender = source
            .lane
            .key
            .is_some()
            .then(|| Sender::Plugin(source.clone()));
        for emitted in intent.emits {
            self.trace.note("emit", &emitted.label);
            let sender = sender.clone().filter(|_| !emitted.is_delayed);
            self.owe_subscribers(&emitted.label, EMITTED, &emitted.lane, sender);
        }

        if let Some(timer) = intent.timer {
            if let Some(old) = self.committed.timers.remove(&source) {
                self.end_unless_ended(old, End::Superseded);
            }
            if let TimerIntent::Set(label) = timer {
                let place = self.owe(&label, EventId::TIMER, source.clone());
                self.committed.timers.insert(source.clone(), place);
            }
        }

        if let Some(level) = intent
            .alert
            .and_then(|alert| self.change_alert(&source, alert))
        {
            let label = label_of_change(intent.call);
            self.trace.note("alert told", &label);
            let lane = Lane {
                tenant: source.lane.tenant,
                key: Some(level.to_string().into()),
            };
            self.owe_subscribers(&label, EventId::ALERT_CHANGED, &lane, sender);
        }
    }

    /// People are told when an alert opens, rises and clears. Returns the level that they are told at.
    fn change_alert(&mut self, source: &PluginLane, intent: AlertIntent) -> Option<AlertLevel> {
        let before = self.committed.open_alerts.remove(source);
        let AlertIntent::Raise(level) = intent else {
            return before.map(|before| before.peak);
        };
        let peak = before.map_or(level, |before| before.peak.max(level));
        self.committed
            .open_alerts
            .insert(source.clone(), OpenAlert { level, peak });
        before
            .is_none_or(|before| level > before.level)
            .then_some(level)
    }
}

fn covers(switch: &Switch, delivery: &Delivery) -> bool {
    let (tenant, id) = match switch {
        Switch::Event { tenant, id } => (tenant, *id),
        Switch::Alert { tenant, .. } => (tenant, EventId::ALERT_CHANGED),
        Switch::Plugin(_) | Switch::Runaway { .. } => return false,
    };
    id == delivery.id
        && tenant
            .as_ref()
            .is_none_or(|tenant| *tenant == delivery.lane.tenant)
}

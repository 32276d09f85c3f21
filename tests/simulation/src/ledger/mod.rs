//! Knows what each plugin is owed, and panics as soon as a promise is broken.
//!
//! It is a model of the guarantees, and shares no code with the engine. It learns what is owed from
//! the producers and the scripted plugin, and what has happened from the commits that the store takes.

mod calls;
mod commits;
mod delivery;
mod end_state;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use andon_model::{Event, EventId, Name, Order, Switch};

pub use self::{
    calls::CallTicket,
    delivery::{AlertIntent, Emitted, Intent, Label, Lane, TimerIntent, label_of},
    end_state::JOURNAL,
};
use self::{
    calls::RunningCalls,
    commits::{Committed, PluginLane},
    delivery::{Delivery, End, Stage},
};
use crate::{scenario::Scenario, trace::Trace};

pub struct Ledger {
    scenario: Arc<Scenario>,
    trace: Arc<Trace>,
    deliveries: Vec<Delivery>,
    /// Places in `deliveries`, by event and plugin.
    places: BTreeMap<Label, BTreeMap<Name, usize>>,
    /// The last delivery from each sender to each plugin's lane.
    last_sent: BTreeMap<(Sender, PluginLane), usize>,
    /// For each plugin, the weakest order that any of its versions has had.
    orders: BTreeMap<Name, Order>,
    /// Every switch that an operator has tried to turn off.
    switches: BTreeSet<Switch>,
    running: RunningCalls,
    committed: Committed,
}

/// Order is promised among the events that one sender sends to one key.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
enum Sender {
    Producer(usize),
    Plugin(PluginLane),
}

impl Ledger {
    pub fn new(scenario: Arc<Scenario>, trace: Arc<Trace>) -> Self {
        Self {
            scenario,
            trace,
            deliveries: Vec::new(),
            places: BTreeMap::new(),
            last_sent: BTreeMap::new(),
            orders: BTreeMap::new(),
            switches: BTreeSet::new(),
            running: RunningCalls::default(),
            committed: Committed::default(),
        }
    }

    /// Call it before a version is deployed.
    pub fn allow_order(&mut self, plugin: &Name, order: Order) {
        let weakest = self.orders.entry(plugin.clone()).or_insert(order);
        if order == Order::None || *weakest == Order::Strict {
            *weakest = order;
        }
    }

    /// Call it before a switch is turned off.
    pub fn allow_switch(&mut self, switch: Switch) {
        self.switches.insert(switch);
    }

    /// Call it once for each event, in the order in which the producer will send them.
    pub fn will_send(&mut self, producer: usize, event: &Event, is_delayed: bool) {
        let sender = (!is_delayed).then_some(Sender::Producer(producer));
        self.owe_subscribers(&label_of(event), event.id, &Lane::of(event), sender);
    }

    pub fn acknowledged(&self, event: &Event) {
        let is_stored = self.committed.has_received(event);
        assert!(
            is_stored,
            "{} is acknowledged, and is in no commit",
            label_of(event)
        );
    }

    /// A caller who waits has been told that the plugin is done with the event.
    pub fn answered_done(&self, plugin: &Name, event: &Event) {
        let delivery = &self.deliveries[self.place(plugin, &label_of(event))];
        assert!(
            delivery.stage == Stage::Ended(End::Done),
            "a caller is told that {delivery} is done"
        );
    }

    /// `sender` is `None` for an event that has no place in any order.
    fn owe_subscribers(&mut self, label: &Label, id: EventId, lane: &Lane, sender: Option<Sender>) {
        for plugin in self.scenario.clone().subscribers(id) {
            let target = PluginLane {
                plugin: plugin.clone(),
                lane: lane.clone(),
            };
            let place = self.owe(label, id, target.clone());
            if let Some(sender) = sender.clone().filter(|_| lane.key.is_some()) {
                self.deliveries[place].predecessor = self.last_sent.insert((sender, target), place);
            }
        }
    }

    fn owe(
        &mut self,
        label: &Label,
        id: EventId,
        PluginLane { plugin, lane }: PluginLane,
    ) -> usize {
        let place = self.deliveries.len();
        self.places
            .entry(label.clone())
            .or_default()
            .insert(plugin.clone(), place);
        self.deliveries.push(Delivery {
            plugin,
            label: label.clone(),
            id,
            lane,
            predecessor: None,
            stage: Stage::Untried,
            intent: None,
            in_doubt_as: None,
        });
        place
    }

    fn place(&self, plugin: &Name, label: &Label) -> usize {
        let place = self.places.get(label).and_then(|places| places.get(plugin));
        *place.unwrap_or_else(|| {
            panic!("{plugin} gets {label}, which no producer or committed call has sent to it")
        })
    }
}

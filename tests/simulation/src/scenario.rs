//! What a seed decides before its run begins.
//!
//! Each seed leaves some features and faults out altogether, and has much of others (swarm
//! testing). If every seed had a little of everything, some states would never be reached: a
//! breaker that opens, say, or a long backlog.

use std::time::Duration;

use andon_engine::ThreadKind;
use andon_model::{EventId, Name, Order, Policy, Rate, Span, Subscription};

/// The events that producers send.
pub const FOR_BOTH: EventId = EventId::new(1, 1);
pub const FOR_FIRST: EventId = EventId::new(1, 2);
/// The event that plugins emit.
pub const EMITTED: EventId = EventId::new(2, 1);

pub const ORDERS: [Order; 3] = [Order::None, Order::Key, Order::Strict];
const TENANTS: [&str; 2] = ["", "acme"];

#[derive(Debug)]
pub struct Scenario {
    /// With more than one, they share the store.
    pub hosts: usize,
    pub plugins: Vec<PluginPlan>,
    /// Whether a new version may have another order.
    pub order_may_change: bool,
    pub producers: usize,
    pub events_per_producer: usize,
    pub tenants: usize,
    pub keys: usize,
    /// The chance that an event has no key.
    pub keyless: f64,
    /// For about this long events are sent, operators act, and faults strike.
    pub length: Duration,
    pub operator_actions: usize,
    pub calls: CallOdds,
    pub faults: Faults,
}

#[derive(Clone, Debug)]
pub struct PluginPlan {
    pub name: Name,
    pub subscriptions: Vec<Subscription>,
    pub policy: Policy,
    pub uses_sql: bool,
}

/// The chance of each thing that a call may do.
#[derive(Debug)]
pub struct CallOdds {
    pub wait: f64,
    /// It outlasts the time for which a halt waits.
    pub hang: f64,
    pub retry: f64,
    pub defer: f64,
    pub reject: f64,
    pub emit: f64,
    pub timer: f64,
    pub alert: f64,
}

#[derive(Debug)]
pub struct Faults {
    pub restarts: usize,
    /// How often the hosts' shares of the partitions are drawn anew.
    pub moves: usize,
    /// The rest are chances: for each commit, each read, and each step of a task.
    pub failed_commit: f64,
    pub lost_answer: f64,
    pub failed_read: f64,
    slow_sequencer: f64,
    slow_writer: f64,
    slow_runner: f64,
    slow_other_task: f64,
}

pub fn chance(odds: f64) -> bool {
    fastrand::f64() < odds
}

pub fn one_of<T: Clone>(choices: &[T]) -> T {
    choices[fastrand::usize(..choices.len())].clone()
}

/// Odds that are zero for half of all seeds.
fn odds_up_to(most: f64) -> f64 {
    if fastrand::bool() {
        most * fastrand::f64()
    } else {
        0.0
    }
}

impl Scenario {
    pub fn draw() -> Self {
        let module = Subscription::Module;
        let event = Subscription::Event;
        // It takes 20 failed events to roll a version back, and most seeds are kept smaller and faster.
        let is_large = chance(0.3);
        Self {
            hosts: one_of(&[1, 1, 2, 2, 3]),
            plugins: vec![
                PluginPlan::draw("first", vec![module(FOR_BOTH.module())]),
                PluginPlan::draw("second", vec![event(FOR_BOTH), event(EMITTED)]),
                PluginPlan::draw("channel", vec![event(EventId::ALERT_CHANGED)]),
            ],
            order_may_change: chance(0.2),
            producers: fastrand::usize(1..=2),
            events_per_producer: if is_large {
                fastrand::usize(30..50)
            } else {
                fastrand::usize(4..20)
            },
            tenants: fastrand::usize(1..=TENANTS.len()),
            keys: one_of(&[1, 2, 3, 8]),
            keyless: odds_up_to(0.4),
            length: Duration::from_millis(one_of(&[50, 150, 400, 1200])),
            operator_actions: fastrand::usize(0..24),
            calls: CallOdds {
                wait: odds_up_to(0.8),
                hang: if chance(0.02) { 0.1 } else { 0.0 },
                retry: odds_up_to(0.5),
                defer: odds_up_to(0.2),
                reject: odds_up_to(0.3),
                emit: odds_up_to(0.4),
                timer: odds_up_to(0.4),
                alert: odds_up_to(0.5),
            },
            faults: Faults {
                restarts: fastrand::usize(0..6),
                moves: fastrand::usize(0..8),
                failed_commit: odds_up_to(0.03),
                lost_answer: odds_up_to(0.03),
                failed_read: if chance(0.2) { 0.01 } else { 0.0 },
                slow_sequencer: odds_up_to(0.1),
                slow_writer: odds_up_to(0.3),
                slow_runner: odds_up_to(0.2),
                slow_other_task: odds_up_to(0.05),
            },
        }
    }

    pub fn draw_tenant(&self) -> Name {
        one_of(&TENANTS[..self.tenants]).into()
    }

    pub fn draw_key(&self) -> Option<Name> {
        (!chance(self.keyless)).then(|| format!("k{}", fastrand::usize(..self.keys)).into())
    }

    pub fn subscribers(&self, id: EventId) -> impl Iterator<Item = &Name> {
        let subscribes =
            move |plugin: &&PluginPlan| plugin.subscriptions.iter().any(|wanted| wanted.covers(id));
        self.plugins
            .iter()
            .filter(subscribes)
            .map(|plugin| &plugin.name)
    }
}

impl PluginPlan {
    fn draw(name: &str, subscriptions: Vec<Subscription>) -> Self {
        let retries = fastrand::usize(0..3);
        let policy = Policy {
            concurrency: one_of(&[1, 2, 16]),
            rate: chance(0.1).then_some(Rate {
                interval: Duration::from_millis(3),
            }),
            order: one_of(&ORDERS),
            retry: (0..retries)
                .map(|_| Span::from_ms(fastrand::u64(1..60)))
                .collect(),
            breaker: one_of(&[0, 3, 20]),
        };
        Self {
            name: name.into(),
            subscriptions,
            policy,
            uses_sql: chance(0.25),
        }
    }
}

impl Faults {
    /// The chance that a task of this thread is kept from running for a while.
    pub fn delay_of(&self, thread: Option<ThreadKind>) -> f64 {
        match thread {
            Some(ThreadKind::Sequencer) => self.slow_sequencer,
            Some(ThreadKind::Writer) => self.slow_writer,
            Some(ThreadKind::Plugin) => self.slow_runner,
            None => self.slow_other_task,
        }
    }
}

//! Knows which plugins get which events.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::Arc,
};

use andon_model::{BROADCAST_MODULE, EventId, Job, Name, Seq, Subscription};
use foldhash::HashMap;

use crate::{
    dispatch::{GivenJob, Outcome, Report, Runner},
    watermarks::SubscriberMarks,
};

/// Producers choose the event IDs, so the table of routes must not grow with them for ever.
const MAX_ROUTES: usize = 10_000;

/// One of the reasons for which a plugin gets an event. Each replaces what was last said of its
/// own kind.
pub(crate) enum Interest {
    /// What this host's version subscribes to.
    Own(Vec<Subscription>),
    /// What other hosts' versions subscribe to. Such events wait here until this host has such a
    /// version.
    Elsewhere(BTreeSet<Subscription>),
    /// Whether every event is kept for it, since it has never loaded and so has not said which it
    /// wants.
    Undeclared(bool),
}

/// What plugins subscribe to.
#[derive(Clone, Default, PartialEq)]
pub struct Listeners {
    pub subscribers: BTreeMap<Subscription, Vec<Name>>,
    pub broadcasts: BTreeSet<Subscription>,
    /// Whether any plugin takes system events.
    pub system: bool,
    /// The plugins that take rechecks of their alerts.
    pub recheck: BTreeSet<Name>,
}

/// A plugin as the sequencer sees it.
pub(super) struct Subscriber {
    pub name: Name,
    pub runner: Runner,
    subscriptions: Vec<Subscription>,
    subscriptions_elsewhere: BTreeSet<Subscription>,
    /// The jobs that have been admitted and not handed to the runner yet.
    to_give: Vec<GivenJob>,
    /// What is in no commit yet.
    pub jobs: VecDeque<Job>,
    pub outcomes: VecDeque<Outcome>,
    pub held_up: Vec<(Seq, &'static str)>,
    pub marks: SubscriberMarks,
}

impl Subscriber {
    fn new(name: Name, runner: Runner) -> Self {
        Self {
            name,
            runner,
            subscriptions: Vec::new(),
            subscriptions_elsewhere: BTreeSet::new(),
            to_give: Vec::new(),
            jobs: VecDeque::new(),
            outcomes: VecDeque::new(),
            held_up: Vec::new(),
            marks: SubscriberMarks::default(),
        }
    }

    pub(super) fn add_job(&mut self, job: Job, is_awaited: bool) {
        self.to_give.push(GivenJob {
            job: job.clone(),
            is_awaited,
        });
        self.jobs.push_back(job);
    }

    pub(super) fn receive(&mut self, report: Report) {
        self.outcomes.extend(report.outcomes);
        self.held_up.extend(report.held_up);
        self.marks.settled = report.settled;
        self.marks.stalled = report.stalled;
    }

    /// Whether it tells people of alerts.
    pub(super) fn is_channel(&self) -> bool {
        self.subscriptions
            .iter()
            .any(|wanted| wanted.covers(EventId::ALERT_CHANGED))
    }

    fn all_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions
            .iter()
            .chain(&self.subscriptions_elsewhere)
    }
}

/// Plugins are known here by their places in `subscribers`, which never change.
#[derive(Default)]
pub(super) struct Router {
    pub subscribers: Vec<Subscriber>,
    /// The plugins for which every event is kept.
    pub undeclared: BTreeSet<usize>,
    by_name: HashMap<Name, usize>,
    routes: HashMap<EventId, Arc<[usize]>>,
}

impl Router {
    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn subscribe(&mut self, name: Name, runner: Runner, interest: Interest) {
        let index = *self
            .by_name
            .entry(name.clone())
            .or_insert(self.subscribers.len());
        if index == self.subscribers.len() {
            self.subscribers.push(Subscriber::new(name, runner));
        }
        let subscriber = &mut self.subscribers[index];
        match interest {
            Interest::Own(subscriptions) => {
                subscriber.subscriptions = subscriptions;
                self.undeclared.remove(&index);
            }
            Interest::Elsewhere(subscriptions) => {
                subscriber.subscriptions_elsewhere = subscriptions
            }
            Interest::Undeclared(true) => _ = self.undeclared.insert(index),
            Interest::Undeclared(false) => _ = self.undeclared.remove(&index),
        }
        self.routes.clear();
    }

    /// The plugins that subscribe to an event.
    pub(super) fn route(&mut self, id: EventId) -> Arc<[usize]> {
        if self.routes.len() > MAX_ROUTES {
            self.routes.clear();
        }
        let subscribers = &self.subscribers;
        let covers = |index: &usize| {
            subscribers[*index]
                .all_subscriptions()
                .any(|wanted| wanted.covers(id))
        };
        self.routes
            .entry(id)
            .or_insert_with(|| (0..subscribers.len()).filter(covers).collect())
            .clone()
    }

    /// Hands each runner the jobs that have been admitted for it.
    pub(super) fn give_jobs(&mut self) {
        for subscriber in &mut self.subscribers {
            if !subscriber.to_give.is_empty() {
                subscriber
                    .runner
                    .give(std::mem::take(&mut subscriber.to_give));
            }
        }
    }

    pub(super) fn listeners(&self) -> Listeners {
        let mut listeners = Listeners::default();
        for subscriber in &self.subscribers {
            for &subscription in subscriber.all_subscriptions() {
                listeners
                    .subscribers
                    .entry(subscription)
                    .or_default()
                    .push(subscriber.name.clone());
                listeners.system |= subscription.covers(EventId::SYSTEM);
                if subscription.module() == BROADCAST_MODULE {
                    listeners.broadcasts.insert(subscription);
                }
                if subscription.covers(EventId::RECHECK) {
                    listeners.recheck.insert(subscriber.name.clone());
                }
            }
        }
        listeners
    }
}

//! The thread that puts everything in one order: it admits batches, gathers outcomes, and cuts commits.

use std::{
    collections::{BTreeMap, BTreeSet, VecDeque},
    sync::{Arc, mpsc},
    time::{Duration, Instant},
};

use foldhash::HashMap;
use tokio::sync::{oneshot, watch};

use super::{
    DEDUP_STALL, Interest, Listeners, Message, Receipt, Signals, waiter::Update,
    writer::WriterCommand,
};
use crate::{
    config::Config,
    dispatch::{Outcome, Report, Runner},
    event::{BROADCAST_MODULE, EventId, Name, Subscription},
    stalls::StallWatch,
    store::{Change, Intake, Job, Record, Seq, Store},
    throttle::Throttle,
};

/// Outcomes that no ack or answer waits for are committed this often at most. A sync for each few would cost more
/// than their calls.
const UNAWAITED_GAP: Duration = Duration::from_millis(5);

pub(super) struct Sequencer {
    pub store: Store,
    pub config: watch::Receiver<Arc<Config>>,
    pub signals: Arc<Signals>,
    pub commit_number: u64,
    pub last_seq: Seq,
    /// Every job up to this one is in a commit.
    pub cut_seq: Seq,
    pub pending: VecDeque<Pending>,
    pub pending_bytes: usize,
    pub plugins: Vec<Subscriber>,
    /// The plugins for which every event is kept.
    pub undeclared: BTreeSet<usize>,
    by_name: HashMap<Name, usize>,
    routes: HashMap<EventId, Arc<[usize]>>,
    pub watchers: HashMap<Seq, Watcher>,
    pub dead_log: Throttle,
    pub anonymous_log: Throttle,
    pub dedup_stall: StallWatch,
}

/// An admitted batch that is in no commit yet.
pub(super) struct Pending {
    pub changes: Vec<Change>,
    pub history: Vec<Record>,
    pub intake: Option<Intake>,
    pub last_seq: Seq,
    pub bytes: usize,
    /// From then on, its unfinished jobs become waiting rows.
    pub deadline: Instant,
    pub receipt: Receipt,
    pub reply: oneshot::Sender<Receipt>,
}

pub(super) struct Subscriber {
    pub name: Name,
    pub runner: Runner,
    pub subscriptions: Vec<Subscription>,
    subscriptions_elsewhere: BTreeSet<Subscription>,
    /// Admitted, and not yet handed to the runner.
    pub to_give: Vec<(Job, bool)>,
    /// Admitted, and in no commit yet.
    pub jobs: VecDeque<Job>,
    pub outcomes: VecDeque<Outcome>,
    pub waits: Vec<(Seq, &'static str)>,
    pub settled: Seq,
    pub stalled: bool,
    /// The last job, and the last outcome's mark, that are in a commit.
    pub cut_job: Seq,
    pub cut_mark: u64,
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
            waits: Vec::new(),
            settled: 0,
            stalled: false,
            cut_job: 0,
            cut_mark: 0,
        }
    }

    fn all_subscriptions(&self) -> impl Iterator<Item = &Subscription> {
        self.subscriptions
            .iter()
            .chain(&self.subscriptions_elsewhere)
    }
}

pub(super) struct Watcher {
    pub index: usize,
    pub updates: tokio::sync::mpsc::UnboundedSender<Update>,
}

impl Sequencer {
    pub(super) fn new(
        store: Store,
        config: watch::Receiver<Arc<Config>>,
        signals: Arc<Signals>,
        commit_number: u64,
        last_seq: Seq,
    ) -> Self {
        Self {
            dedup_stall: signals.stalls.watch(DEDUP_STALL),
            store,
            config,
            signals,
            commit_number,
            last_seq,
            cut_seq: last_seq,
            pending: VecDeque::new(),
            pending_bytes: 0,
            plugins: Vec::new(),
            undeclared: BTreeSet::new(),
            by_name: HashMap::default(),
            routes: HashMap::default(),
            watchers: HashMap::default(),
            dead_log: Throttle::new(20, Duration::from_secs(10)),
            anonymous_log: Throttle::new(1, Duration::from_secs(3600)),
        }
    }

    /// A commit is cut as soon as the last one is written, if anyone is waiting for it.
    pub(super) fn run(
        mut self,
        inbox: &mpsc::Receiver<Message>,
        writer: &mpsc::Sender<WriterCommand>,
    ) {
        const MESSAGES_A_TURN: usize = 256;
        let (mut writing, mut last_cut, mut put_off) = (false, Instant::now(), None);
        loop {
            let first = match self
                .pending
                .front()
                .map(|next| next.deadline)
                .or(put_off)
                .filter(|_| !writing)
            {
                Some(deadline) => inbox.recv_timeout(deadline - Instant::now()).ok(),
                None => inbox.recv().ok(),
            };
            for message in first
                .into_iter()
                .chain(inbox.try_iter().take(MESSAGES_A_TURN))
            {
                match message {
                    Message::Batch(batch, reply) => self.admit(batch, reply),
                    Message::Report(name, report) => self.receive(&name, report),
                    Message::Subscribe(name, runner, interest) => {
                        self.subscribe(name, runner, interest)
                    }
                    Message::Written => writing = false,
                }
            }
            self.give_jobs();
            let unawaited = self.pending.is_empty() && self.watchers.is_empty();
            put_off =
                Some(last_cut + UNAWAITED_GAP).filter(|until| unawaited && *until > Instant::now());
            if !writing
                && put_off.is_none()
                && let Some(cut) = self.cut()
            {
                writing = writer.send(WriterCommand::Write(Box::new(cut))).is_ok();
                last_cut = Instant::now();
            }
        }
    }

    pub(super) fn give_jobs(&mut self) {
        for plugin in self
            .plugins
            .iter_mut()
            .filter(|plugin| !plugin.to_give.is_empty())
        {
            plugin.runner.give(std::mem::take(&mut plugin.to_give));
        }
    }

    fn receive(
        &mut self,
        name: &str,
        Report {
            outcomes,
            waits,
            settled,
            stalled,
        }: Report,
    ) {
        if let Some(index) = self.find(name) {
            let plugin = &mut self.plugins[index];
            plugin.outcomes.extend(outcomes);
            plugin.waits.extend(waits);
            (plugin.settled, plugin.stalled) = (settled, stalled);
        }
    }

    fn subscribe(&mut self, name: Name, runner: Runner, interest: Interest) {
        let index = *self
            .by_name
            .entry(name.clone())
            .or_insert(self.plugins.len());
        if index == self.plugins.len() {
            self.plugins.push(Subscriber::new(name, runner));
        }
        match interest {
            Interest::Own(subscriptions) => {
                self.plugins[index].subscriptions = subscriptions;
                self.undeclared.remove(&index);
            }
            Interest::Elsewhere(subscriptions) => {
                self.plugins[index].subscriptions_elsewhere = subscriptions
            }
            Interest::Undeclared(true) => _ = self.undeclared.insert(index),
            Interest::Undeclared(false) => _ = self.undeclared.remove(&index),
        }
        self.routes.clear();

        let (system, recheck) = (
            self.subscribers(EventId::SYSTEM),
            self.subscribers(EventId::RECHECK),
        );
        let all = self.plugins.iter().flat_map(Subscriber::all_subscriptions);
        let mut subscribers: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for plugin in &self.plugins {
            for subscription in plugin.all_subscriptions() {
                subscribers
                    .entry(*subscription)
                    .or_default()
                    .push(plugin.name.clone());
            }
        }
        let listeners = Listeners {
            subscribers,
            broadcasts: all
                .filter(|wanted| wanted.module() == BROADCAST_MODULE)
                .copied()
                .collect(),
            system: !system.is_empty(),
            recheck: recheck
                .iter()
                .map(|plugin| self.plugins[*plugin].name.clone())
                .collect(),
        };
        if *self.signals.listeners.borrow() != listeners {
            self.signals.listeners.send_replace(listeners);
        }
    }

    pub(super) fn find(&self, name: &str) -> Option<usize> {
        self.by_name.get(name).copied()
    }

    pub(super) fn subscribers(&mut self, id: EventId) -> Arc<[usize]> {
        // Producers choose the IDs, so the table must not grow with them for ever.
        if self.routes.len() > 10_000 {
            self.routes.clear();
        }
        let covers = |index: &usize| {
            self.plugins[*index]
                .all_subscriptions()
                .any(|wanted| wanted.covers(id))
        };
        self.routes
            .entry(id)
            .or_insert_with(|| (0..self.plugins.len()).filter(covers).collect())
            .clone()
    }

    pub(super) fn next_seq(&mut self) -> Seq {
        self.last_seq += 1;
        self.last_seq
    }
}

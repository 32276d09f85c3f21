//! The one path that every event takes: dedup, route, run, commit.
//!
//! A batch is answered only after a durable commit that holds each event's uid and, for every
//! subscribed plugin, either its outcome or a waiting row. Commits take batches in order of arrival,
//! and each plugin's outcomes in the order they happened, so none rests on anything uncommitted.

mod admit;
mod batch;
mod cut;
mod dedup_clock;
mod edits;
mod inbox;
mod outcome;
mod scheduler;
mod sequencer;
mod switches;
mod waiter;
mod writer;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicI64, AtomicU64, Ordering::Relaxed},
        mpsc,
    },
    thread,
};

use anyhow::{Context, Result};
use tokio::sync::{Mutex, Notify, oneshot, watch};

pub use self::batch::{Arrival, Batch, REPLAY_IN_META, Receipt, Route};
pub use self::switches::Switches;
pub use self::waiter::{CallResult, Watch, Went};
use self::{sequencer::Sequencer, waiter::Asks, writer::WriterCommand};
use crate::{
    config::Config,
    dispatch::{Health, Report, Runner, Shared, Wiring},
    event::{Name, Subscription},
    stalls::Stalls,
    store::{Seq, Store, Version, Writer},
};

/// The stall of a sequencer that cannot read the uid index, and so admits nothing.
const DEDUP_STALL: &str = "the check for duplicates";

/// Whether new events may come in. It never holds up a commit.
#[derive(Clone, Debug, PartialEq)]
pub enum Gate {
    Open,
    Full(String),
    Failing(String),
}

impl Gate {
    /// Why it is shut.
    pub fn reason(&self) -> Option<&str> {
        match self {
            Self::Open => None,
            Self::Full(reason) | Self::Failing(reason) => Some(reason),
        }
    }
}

/// What plugins subscribe to.
#[derive(Clone, Default, PartialEq)]
pub struct Listeners {
    pub subscribers: BTreeMap<Subscription, Vec<Name>>,
    pub broadcasts: BTreeSet<Subscription>,
    pub system: bool,
    pub recheck: BTreeSet<Name>,
}

/// One of the reasons for which a plugin gets an event. Each replaces what was last said of its own kind.
pub enum Interest {
    /// What this host's version subscribes to.
    Own(Vec<Subscription>),
    /// What other hosts' versions subscribe to. Such events wait here until this host has such a version.
    Elsewhere(BTreeSet<Subscription>),
    /// Whether every event is kept for it, since it has never loaded and so has not said which it wants.
    Undeclared(bool),
}

enum Message {
    Batch(Batch, oneshot::Sender<Receipt>),
    Report(Name, Report),
    Subscribe(Name, Runner, Interest),
    Written,
}

/// What the pipeline's threads tell the rest of the host.
struct Signals {
    gate: watch::Sender<Gate>,
    scheduled: Notify,
    inbox: Notify,
    inbox_read_through_ms: AtomicI64,
    asks: Arc<Asks>,
    last_seq: AtomicU64,
    outbox: watch::Sender<()>,
    listeners: watch::Sender<Listeners>,
    switches: watch::Sender<Switches>,
    intake_up: AtomicBool,
    stalls: Stalls,
}

pub struct Pipeline {
    pub store: Store,
    messages: mpsc::Sender<Message>,
    to_writer: mpsc::Sender<WriterCommand>,
    signals: Arc<Signals>,
    shared: Shared,
    store_limit_bytes: u64,
    opening_seq: AtomicU64,
    edits: Arc<Mutex<()>>,
    reading_switches: Mutex<()>,
}

impl Pipeline {
    pub fn start(
        store: Store,
        writer: Box<dyn Writer>,
        config: watch::Receiver<Arc<Config>>,
    ) -> Result<Arc<Self>> {
        let signals = Arc::new(Signals {
            gate: watch::Sender::new(writer.lack_of_room()?.map_or(Gate::Open, Gate::Full)),
            scheduled: Notify::new(),
            inbox: Notify::new(),
            inbox_read_through_ms: AtomicI64::new(if store.shared().is_some() {
                0
            } else {
                i64::MAX
            }),
            asks: Arc::default(),
            last_seq: AtomicU64::new(0),
            outbox: watch::Sender::new(()),
            listeners: watch::Sender::default(),
            switches: watch::Sender::new(Switches(Arc::new(store.switches()?))),
            intake_up: AtomicBool::new(false),
            stalls: Stalls::of_host(store.shared().map(|store| store.name.clone())),
        });
        let (messages, inbox) = mpsc::channel();
        let (to_writer, to_write) = mpsc::channel();
        let cuts = to_writer.clone();
        let (commit_number, opening_seq) = writer.position();

        let store_limit_bytes = config.borrow().limits.store.0;
        let dedup_window = config.borrow().retention.dedup.0;
        let sequencer = Sequencer::new(
            store.clone(),
            config,
            signals.clone(),
            commit_number,
            opening_seq,
        );
        thread::Builder::new()
            .name("andon-sequencer".into())
            .spawn(move || sequencer.run(&inbox, &cuts))?;
        let writer = writer::Scribe::new(writer, signals.clone(), messages.clone(), dedup_window);
        thread::Builder::new()
            .name("andon-writer".into())
            .spawn(move || writer.run(&to_write))?;
        let (shared, edits, reading_switches) = Default::default();
        Ok(Arc::new(Self {
            store,
            messages,
            to_writer,
            signals,
            shared,
            store_limit_bytes,
            opening_seq: opening_seq.into(),
            edits,
            reading_switches,
        }))
    }

    /// The batch takes its place in line at once. The future resolves when it is committed.
    pub fn submit(&self, batch: Batch) -> impl Future<Output = Result<Receipt>> + Unpin + use<> {
        let (reply, receipt) = oneshot::channel();
        self.send(Message::Batch(batch, reply));
        futures_util::FutureExt::map(receipt, |receipt| receipt.context("the host is stopping"))
    }

    /// Call it after the last commit.
    pub async fn close_store(&self) -> Result<()> {
        let (reply, closed) = oneshot::channel();
        let _ = self.to_writer.send(WriterCommand::Close(reply));
        closed.await?
    }

    /// Starts a runner, which gets no jobs until it is subscribed.
    pub fn runner(
        &self,
        name: Name,
        health: tokio::sync::mpsc::UnboundedSender<(Version, Health)>,
    ) -> Result<Runner> {
        let (messages, plugin) = (self.messages.clone(), name.clone());
        let report =
            Box::new(move |report| _ = messages.send(Message::Report(plugin.clone(), report)));
        let (store, shared) = (self.store.clone(), self.shared.clone());
        let stalls = self.stalls().clone();
        let committed_seq = self.opening_seq.load(Relaxed);
        Runner::spawn(Wiring {
            name,
            store,
            shared,
            stalls,
            store_limit_bytes: self.store_limit_bytes,
            committed_seq,
            report,
            health,
        })
    }

    /// Applies to every batch submitted after it.
    pub fn subscribe(&self, name: Name, runner: Runner, interest: Interest) {
        self.send(Message::Subscribe(name, runner, interest));
    }

    /// Numbers jobs from `seq` on. Every runner must be halted, and then be told with [`Halted::start_over`].
    ///
    /// [`Halted::start_over`]: crate::dispatch::Halted::start_over
    pub async fn renumber(&self, seq: Seq) -> Result<()> {
        self.submit(Batch {
            renumber: Some(seq),
            ..Batch::default()
        })
        .await?;
        self.opening_seq.store(seq, Relaxed);
        Ok(())
    }

    /// How many jobs there have been since the start, or since they were last renumbered.
    pub fn jobs_numbered(&self) -> u64 {
        self.signals
            .last_seq
            .load(Relaxed)
            .saturating_sub(self.opening_seq.load(Relaxed))
    }

    /// Why no new events are taken.
    pub fn intake_stopped(&self) -> Option<String> {
        let lapsed = || (!self.store.is_leased()).then(|| "the store does not answer".to_owned());
        let shut = self.signals.gate.borrow().reason().map(str::to_owned);
        shut.or_else(lapsed)
            .or_else(|| self.stalls().reason(DEDUP_STALL))
    }

    pub fn stalls(&self) -> &Stalls {
        &self.signals.stalls
    }

    pub fn gate(&self) -> watch::Receiver<Gate> {
        self.signals.gate.subscribe()
    }

    /// Changes when a commit adds to the outbox.
    pub fn outbox(&self) -> watch::Receiver<()> {
        self.signals.outbox.subscribe()
    }

    pub fn listeners(&self) -> watch::Receiver<Listeners> {
        self.signals.listeners.subscribe()
    }

    /// Says whether every queue is being consumed. The dedup window waits for one that is not.
    pub fn set_intake_up(&self, up: bool) {
        self.signals.intake_up.store(up, Relaxed);
    }

    fn send(&self, message: Message) {
        // The sequencer runs as long as the process.
        let _ = self.messages.send(message);
    }
}

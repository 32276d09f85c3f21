//! Starts the sequencer and the writer, and is the way to reach them.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::Duration,
};

use andon_model::{Envelope, Name, Seq, Version};
use anyhow::{Context, Result};
use futures_util::FutureExt;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    batch::{Batch, Receipt},
    router::{Interest, Listeners},
    sequencer::{DEDUP_STALL, Message, Sequencer},
    signals::{Gate, Signals},
    switches::Switches,
    writer::{WriterCommand, WriterLoop},
};
use crate::{
    dispatch::{Health, Runner, SharedLimits, Wiring},
    runtime::{LocalTask, ThreadKind},
    services::Services,
    store::Writer,
};

/// What the engine takes from the config.
pub struct Settings {
    /// The envelope's field names and the modules, which may change while the host runs.
    pub envelope: watch::Receiver<Envelope>,
    pub dedup_window: Duration,
    pub store_limit_bytes: u64,
}

pub struct Pipeline {
    pub services: Services,
    pub(super) signals: Arc<Signals>,
    envelope: watch::Receiver<Envelope>,
    to_sequencer: mpsc::UnboundedSender<Message>,
    to_writer: mpsc::UnboundedSender<WriterCommand>,
    limits: SharedLimits,
    /// The job number with which the present epoch began.
    epoch: AtomicU64,
}

impl Pipeline {
    pub(crate) fn start(
        services: Services,
        writer: Box<dyn Writer>,
        settings: Settings,
        switches: watch::Receiver<Switches>,
    ) -> Result<Arc<Self>> {
        let gate = writer.lack_of_room()?.map_or(Gate::Open, Gate::Full);
        let signals = Arc::new(Signals::new(gate, services.coordinator.inbox().is_some()));
        let (to_sequencer, messages) = mpsc::unbounded_channel();
        let (to_writer, commands) = mpsc::unbounded_channel();
        let epoch = writer.last_seq();

        let sequencer = Sequencer::new(
            &services,
            &signals,
            settings.envelope.clone(),
            switches,
            &*writer,
        );
        let commits = to_writer.clone();
        let run = move || -> LocalTask { Box::pin(sequencer.run(messages, commits)) };
        services
            .runtime
            .spawn_thread(ThreadKind::Sequencer, Box::new(run))?;

        let written = to_sequencer.clone();
        let on_written = Box::new(move || _ = written.send(Message::Written));
        let writer = WriterLoop::new(
            writer,
            &services,
            &signals,
            on_written,
            settings.dedup_window,
        );
        let run = move || -> LocalTask { Box::pin(writer.run(commands)) };
        services
            .runtime
            .spawn_thread(ThreadKind::Writer, Box::new(run))?;

        let limits = SharedLimits {
            cascades: Arc::default(),
            uncommitted_bytes: Arc::default(),
            store_bytes: settings.store_limit_bytes,
        };
        Ok(Arc::new(Self {
            services,
            signals,
            envelope: settings.envelope,
            to_sequencer,
            to_writer,
            limits,
            epoch: epoch.into(),
        }))
    }

    /// The batch takes its place in line at once. The future resolves when it is committed.
    ///
    /// This takes no notice of the gate. Events from outside come through [`super::Intake`].
    pub fn submit(&self, batch: Batch) -> impl Future<Output = Result<Receipt>> + Unpin + use<> {
        let (reply, receipt) = oneshot::channel();
        self.send(Message::Batch(batch, reply));
        receipt.map(|receipt| receipt.context("the host is stopping"))
    }

    /// Returns once all that was submitted before is committed.
    pub async fn flush(&self) -> Result<()> {
        self.submit(Batch::default()).await.map(drop)
    }

    /// Call it after the last commit.
    pub async fn close_store(&self) -> Result<()> {
        let (reply, closed) = oneshot::channel();
        // If the writer has ended already, the reply is dropped, and that is the error.
        let _ = self.to_writer.send(WriterCommand::Close(reply));
        closed.await?
    }

    /// Starts a runner, which gets no jobs until it is subscribed.
    pub(crate) fn start_runner(
        &self,
        name: Name,
        health: mpsc::UnboundedSender<(Version, Health)>,
    ) -> Result<Runner> {
        let to_sequencer = self.to_sequencer.clone();
        let plugin = name.clone();
        Runner::spawn(Wiring {
            name,
            services: self.services.clone(),
            limits: self.limits.clone(),
            durable_seq: self.epoch.load(Relaxed),
            report: Box::new(move |report| {
                _ = to_sequencer.send(Message::Report(plugin.clone(), report))
            }),
            health,
        })
    }

    /// It applies to every batch that is submitted after it.
    pub(crate) fn subscribe(&self, name: &Name, runner: &Runner, interest: Interest) {
        self.send(Message::Subscribe(name.clone(), runner.clone(), interest));
    }

    /// Numbers jobs from `seq` on. Every runner must be halted, and must then start over.
    pub(crate) async fn begin_epoch(&self, seq: Seq) -> Result<()> {
        self.submit(Batch {
            new_epoch: Some(seq),
            ..Batch::default()
        })
        .await?;
        self.epoch.store(seq, Relaxed);
        Ok(())
    }

    pub fn jobs_in_epoch(&self) -> u64 {
        self.signals
            .last_seq
            .load(Relaxed)
            .saturating_sub(self.epoch.load(Relaxed))
    }

    /// Why no new events are taken, if none are.
    pub fn intake_stopped(&self) -> Option<String> {
        if let Some(reason) = self.signals.gate.borrow().reason() {
            return Some(reason.to_owned());
        }
        if !self.services.coordinator.is_leased() {
            return Some("the store does not answer".to_owned());
        }
        self.services.stalls.reason(DEDUP_STALL)
    }

    pub fn envelope(&self) -> watch::Receiver<Envelope> {
        self.envelope.clone()
    }

    pub fn gate(&self) -> watch::Receiver<Gate> {
        self.signals.gate.subscribe()
    }

    /// It changes when a commit adds to the outbox.
    pub fn outbox(&self) -> watch::Receiver<()> {
        self.signals.outbox_grew.subscribe()
    }

    pub fn listeners(&self) -> watch::Receiver<Listeners> {
        self.signals.listeners.subscribe()
    }

    /// The events that had arrived for this host's partitions by this time have their places in
    /// the pipeline. A timer fires only up to here, so that it never overtakes an event that came
    /// before it fell due.
    pub fn inbox_read_through_ms(&self) -> i64 {
        self.signals.inbox_read_through_ms.load(Relaxed)
    }

    /// Says whether every queue is being consumed. The dedup window waits for one that is not.
    pub fn set_all_queues_up(&self, are_up: bool) {
        self.signals.all_queues_up.store(are_up, Relaxed);
    }

    fn send(&self, message: Message) {
        // This cannot fail, since the sequencer runs for as long as anyone can send to it.
        let _ = self.to_sequencer.send(message);
    }
}

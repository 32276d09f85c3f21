//! The loop that puts everything in one order: it admits batches, gathers outcomes, and assembles
//! commits. A commit is assembled as soon as the last one is written, if anyone is waiting for it.

use std::{sync::Arc, time::Duration};

use andon_model::{Envelope, Name, Seq};
use foldhash::HashMap;
use tokio::sync::{mpsc, oneshot, watch};

use super::{
    admission::{Admission, Admitted, Admitter},
    assemble::{Assembly, PendingBatch, PendingBatches, PreparedCommit},
    batch::{Batch, Receipt, Watcher},
    router::{Interest, Router},
    signals::Signals,
    switches::Switches,
    writer::WriterCommand,
};
use crate::{
    dispatch::{Report, Runner},
    runtime::Runtime,
    services::Services,
    store::Writer,
    watermarks::SequencerMarks,
};

/// The stall of a sequencer that cannot read the uid index, and so admits nothing.
pub(super) const DEDUP_STALL: &str = "the check for duplicates";

/// How long a commit waits for a plugin that is keeping up: this, and a little for each job and
/// each KiB that is in flight.
const GRACE: Duration = Duration::from_millis(10);
const GRACE_PER_JOB: Duration = Duration::from_micros(20);
const GRACE_PER_KIB: Duration = Duration::from_micros(5);
/// More jobs than can be in flight. The job numbers leap by far more when an epoch begins.
const MOST_JOBS: u64 = 1 << 20;
/// Outcomes that no ack or answer waits for are committed this often at most. A sync for each few
/// would cost more than their calls.
const UNAWAITED_GAP: Duration = Duration::from_millis(5);
/// How many messages are taken before jobs are handed over and a commit is considered.
const MESSAGES_A_TURN: usize = 256;

pub(super) enum Message {
    Batch(Batch, oneshot::Sender<Receipt>),
    Report(Name, Report),
    Subscribe(Name, Runner, Interest),
    /// The writer has written the last commit, and can take the next.
    Written,
}

pub(super) struct Sequencer {
    runtime: Arc<dyn Runtime>,
    signals: Arc<Signals>,
    envelope: watch::Receiver<Envelope>,
    switches: watch::Receiver<Switches>,
    admitter: Admitter,
    router: Router,
    marks: SequencerMarks,
    pending: PendingBatches,
    /// By job, for the callers who wait.
    watchers: HashMap<Seq, Watcher>,
    commit_number: u64,
    is_writing: bool,
}

impl Sequencer {
    pub(super) fn new(
        services: &Services,
        signals: &Arc<Signals>,
        envelope: watch::Receiver<Envelope>,
        switches: watch::Receiver<Switches>,
        writer: &dyn Writer,
    ) -> Self {
        Self {
            runtime: services.runtime.clone(),
            signals: signals.clone(),
            envelope,
            switches,
            admitter: Admitter::new(services.clone(), services.stalls.watch(DEDUP_STALL)),
            router: Router::default(),
            marks: SequencerMarks::starting_at(writer.last_seq()),
            pending: PendingBatches::default(),
            watchers: HashMap::default(),
            commit_number: writer.last_commit_number(),
            is_writing: false,
        }
    }

    pub(super) async fn run(
        mut self,
        mut messages: mpsc::UnboundedReceiver<Message>,
        to_writer: mpsc::UnboundedSender<WriterCommand>,
    ) {
        let runtime = self.runtime.clone();
        let mut received = Vec::new();
        let mut last_assembled = Duration::ZERO;
        let mut put_off_until = None;
        loop {
            let receive = messages.recv_many(&mut received, MESSAGES_A_TURN);
            let count = match self
                .pending
                .next_deadline()
                .or(put_off_until)
                .filter(|_| !self.is_writing)
            {
                Some(deadline) => {
                    runtime
                        .timeout(deadline.saturating_sub(runtime.now().steady), receive)
                        .await
                }
                None => Some(receive.await),
            };
            if count == Some(0) {
                return;
            }
            for message in received.drain(..) {
                self.handle(message).await;
            }
            self.router.give_jobs();

            let now = runtime.now().steady;
            let is_awaited = self.pending.next_deadline().is_some() || !self.watchers.is_empty();
            put_off_until =
                Some(last_assembled + UNAWAITED_GAP).filter(|until| !is_awaited && *until > now);
            if self.is_writing || put_off_until.is_some() {
                continue;
            }
            if let Some(prepared) = self.assemble_commit(now) {
                // Once the store is closed the commit is dropped, and its callers get an error.
                self.is_writing = to_writer
                    .send(WriterCommand::Write(Box::new(prepared)))
                    .is_ok();
                last_assembled = runtime.now().steady;
            }
        }
    }

    async fn handle(&mut self, message: Message) {
        match message {
            Message::Batch(batch, reply) => self.admit(batch, reply).await,
            Message::Report(name, report) => {
                if let Some(plugin) = self.router.find(&name) {
                    self.router.subscribers[plugin].receive(report);
                }
            }
            Message::Subscribe(name, runner, interest) => {
                self.router.subscribe(name, runner, interest);
                let listeners = self.router.listeners();
                if *self.signals.listeners.borrow() != listeners {
                    self.signals.listeners.send_replace(listeners);
                }
            }
            Message::Written => self.is_writing = false,
        }
    }

    async fn admit(&mut self, mut batch: Batch, reply: oneshot::Sender<Receipt>) {
        if let Some(last_seq) = batch.new_epoch {
            self.marks.begin_epoch(last_seq);
        }
        let arriving = batch.arrivals.iter().map(|arrival| &arrival.event);
        let events = arriving.chain(batch.from_inbox.iter().map(|inbound| &inbound.event));
        let bytes: usize = events.map(|event| event.weight_bytes()).sum();

        let catalogue = self.envelope.borrow().catalogue.clone();
        let switches = self.switches.borrow().clone();
        let admission = Admission {
            admitter: &mut self.admitter,
            router: &mut self.router,
            marks: &mut self.marks,
            watchers: &mut self.watchers,
            catalogue: &catalogue,
            switches: &switches,
            now: self.runtime.now(),
            watch: batch.watch.take(),
            admitted: Admitted::default(),
        };
        let admitted = admission.admit(batch).await;

        let jobs = (self.marks.numbered() - self.marks.assembled()).min(MOST_JOBS) as u32;
        let kib = ((self.pending.bytes() + bytes) >> 10) as u32;
        let deadline =
            self.runtime.now().steady + GRACE + GRACE_PER_JOB * jobs + GRACE_PER_KIB * kib;
        self.pending.push(PendingBatch {
            admitted,
            last_seq: self.marks.numbered(),
            bytes,
            deadline,
            reply,
        });
    }

    fn assemble_commit(&mut self, now: Duration) -> Option<PreparedCommit> {
        let catalogue = self.envelope.borrow().catalogue.clone();
        let switches = self.switches.borrow().clone();
        let assembly = Assembly {
            marks: &mut self.marks,
            watchers: &mut self.watchers,
            catalogue: &catalogue,
            switches: &switches,
        };
        let mut prepared =
            assembly.assemble(&mut self.pending, &mut self.router.subscribers, now)?;
        self.commit_number += 1;
        prepared.commit.number = self.commit_number;
        Some(prepared)
    }
}

//! The loop that writes commits, maintains the store between them, and opens and shuts the gate.
//!
//! A commit that fails is tried again unchanged, for as long as it takes, and nothing overtakes it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use andon_model::{Change, Commit};
use anyhow::{Error, Result};
use tokio::sync::{mpsc, oneshot};

use super::{
    assemble::PreparedCommit,
    dedup_clock::DedupClock,
    signals::{Gate, Signals},
};
use crate::{runtime::Runtime, services::Services, store::Writer};

const MAINTAIN_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(250);
/// A gate that is shut stays so for this long, so that a store at its limit does not flap.
const SHUT_AT_LEAST: Duration = Duration::from_secs(1);

pub(super) enum WriterCommand {
    Write(Box<PreparedCommit>),
    /// Closes the store. Nothing is committed, and so nothing is acknowledged, after it.
    Close(oneshot::Sender<Result<()>>),
}

pub(super) struct WriterLoop {
    writer: Box<dyn Writer>,
    runtime: Arc<dyn Runtime>,
    signals: Arc<Signals>,
    on_written: Box<dyn Fn() + Send>,
    dedup_clock: DedupClock,
    /// Both are on the steady clock.
    next_maintenance: Duration,
    last_shut: Duration,
}

impl WriterLoop {
    pub(super) fn new(
        writer: Box<dyn Writer>,
        services: &Services,
        signals: &Arc<Signals>,
        on_written: Box<dyn Fn() + Send>,
        dedup_window: Duration,
    ) -> Self {
        let now = services.now().steady;
        Self {
            writer,
            runtime: services.runtime.clone(),
            signals: signals.clone(),
            on_written,
            dedup_clock: DedupClock::new(dedup_window),
            next_maintenance: now,
            last_shut: now,
        }
    }

    pub(super) async fn run(mut self, mut commands: mpsc::UnboundedReceiver<WriterCommand>) {
        loop {
            let idle_time = self.next_maintenance.saturating_sub(self.now());
            match self.runtime.timeout(idle_time, commands.recv()).await {
                Some(Some(WriterCommand::Write(prepared))) => self.write(*prepared).await,
                Some(Some(WriterCommand::Close(reply))) => {
                    let _ = reply.send(self.writer.close());
                    return;
                }
                Some(None) => return,
                None => {}
            }
            if self.next_maintenance <= self.now() || self.writer.needs_maintenance() {
                self.maintain();
            }
        }
    }

    fn now(&self) -> Duration {
        self.runtime.now().steady
    }

    async fn write(&mut self, prepared: PreparedCommit) {
        let duplicates = loop {
            match self.writer.commit(&prepared.commit) {
                Ok(duplicates) => break duplicates,
                Err(error) => self.set_gate(failing(&error)),
            }
            self.runtime.sleep(RETRY_EVERY).await;
        };
        self.signals
            .last_seq
            .store(prepared.commit.last_seq, Relaxed);
        (self.on_written)();
        self.wake_readers(&prepared.commit);
        prepared.announce(duplicates);
    }

    /// Tells the loops that read what this commit has added.
    fn wake_readers(&self, commit: &Commit) {
        let has = |is_wanted: fn(&Change) -> bool| commit.changes.iter().any(is_wanted);
        if has(|change| matches!(change, Change::Schedule { .. })) {
            self.signals.schedule_grew.notify_one();
        }
        if has(|change| matches!(change, Change::Relay { .. })) {
            self.signals.outbox_grew.send_replace(());
        }
        if has(|change| matches!(change, Change::Answer { .. })) {
            self.signals.answers_grew.notify_one();
        }
        if !commit.inbox_appends.is_empty() {
            self.signals.inbox_grew.notify_one();
        }
    }

    fn maintain(&mut self) {
        let all_queues_up = self.signals.all_queues_up.load(Relaxed);
        let now = self.now();
        let window_moves = self
            .dedup_clock
            .runs(&self.signals.gate.borrow(), all_queues_up, now);
        let maintained = self.writer.maintain(window_moves);
        let pause = if matches!(maintained, Ok(true)) {
            Duration::ZERO
        } else {
            MAINTAIN_EVERY
        };
        self.next_maintenance = self.now() + pause;

        let gate = match maintained.and_then(|_| self.writer.lack_of_room()) {
            Ok(None) => Gate::Open,
            Ok(Some(reason)) => Gate::Full(reason),
            Err(error) => failing(&error),
        };
        self.set_gate(gate);
    }

    fn set_gate(&mut self, gate: Gate) {
        if gate != Gate::Open {
            self.last_shut = self.now();
        }
        let is_too_soon = gate == Gate::Open && self.now() - self.last_shut < SHUT_AT_LEAST;
        if *self.signals.gate.borrow() == gate || is_too_soon {
            return;
        }
        match gate.reason() {
            Some(reason) => tracing::error!(
                "{reason}; no new events are taken until that changes, and none is lost"
            ),
            None => tracing::info!("the store takes events again; intake resumes"),
        }
        self.signals.gate.send_replace(gate);
    }
}

fn failing(error: &Error) -> Gate {
    Gate::Failing(format!("the store cannot be written: {error}"))
}

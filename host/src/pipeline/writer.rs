//! The thread that writes commits, tidies the store between them, and keeps the gate.
//!
//! A commit that fails is tried again unchanged, for as long as it takes, and nothing overtakes it.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed, mpsc},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Error, Result};
use tokio::sync::oneshot;

use super::{Gate, Message, Signals, cut::Cut, dedup_clock::DedupClock};
use crate::store::{Change, Writer};

const TIDY_EVERY: Duration = Duration::from_millis(100);
const RETRY_EVERY: Duration = Duration::from_millis(250);
/// A shut gate stays shut this long, so that a store at its limit does not flap.
const SHUT_AT_LEAST: Duration = Duration::from_secs(1);

pub(super) enum WriterCommand {
    Write(Box<Cut>),
    /// Closes the store. Nothing is committed, and so nothing is acknowledged, after it.
    Close(oneshot::Sender<Result<()>>),
}

pub(super) struct Scribe {
    writer: Box<dyn Writer>,
    signals: Arc<Signals>,
    sequencer: mpsc::Sender<Message>,
    dedup_clock: DedupClock,
    next_tidy: Instant,
    shut_at: Instant,
}

impl Scribe {
    pub(super) fn new(
        writer: Box<dyn Writer>,
        signals: Arc<Signals>,
        sequencer: mpsc::Sender<Message>,
        dedup_window: Duration,
    ) -> Self {
        let dedup_clock = DedupClock::new(dedup_window);
        Self {
            writer,
            signals,
            sequencer,
            dedup_clock,
            next_tidy: Instant::now(),
            shut_at: Instant::now(),
        }
    }

    pub(super) fn run(mut self, commands: &mpsc::Receiver<WriterCommand>) {
        loop {
            match commands.recv_timeout(self.next_tidy - Instant::now()) {
                Ok(WriterCommand::Write(cut)) => self.write(*cut),
                Ok(WriterCommand::Close(reply)) => {
                    let _ = reply.send(self.writer.close());
                    return;
                }
                Err(mpsc::RecvTimeoutError::Timeout) => {}
                Err(mpsc::RecvTimeoutError::Disconnected) => return,
            }
            if self.next_tidy <= Instant::now() || self.writer.is_untidy() {
                self.tidy();
            }
        }
    }

    fn write(&mut self, cut: Cut) {
        let duplicates = loop {
            match self.writer.commit(&cut.commit) {
                Ok(duplicates) => break duplicates,
                Err(error) => self.set_gate(failing(&error)),
            }
            thread::sleep(RETRY_EVERY);
        };
        self.signals.last_seq.store(cut.commit.last_seq, Relaxed);
        let _ = self.sequencer.send(Message::Written);
        let changes = &cut.commit.changes;
        if changes
            .iter()
            .any(|change| matches!(change, Change::Schedule { .. }))
        {
            self.signals.scheduled.notify_one();
        }
        if changes
            .iter()
            .any(|change| matches!(change, Change::Relay { .. }))
        {
            self.signals.outbox.send_replace(());
        }
        if changes
            .iter()
            .any(|change| matches!(change, Change::Answer { .. }))
        {
            self.signals.asks.look.notify_one();
        }
        if !cut.commit.intakes.is_empty() {
            self.signals.inbox.notify_one();
        }
        cut.announce(duplicates);
    }

    fn tidy(&mut self) {
        let all_queues_up = self.signals.intake_up.load(Relaxed);
        let window_moves =
            self.dedup_clock
                .runs(&self.signals.gate.borrow(), all_queues_up, Instant::now());
        let tidied = self
            .writer
            .tidy(window_moves)
            .and_then(|more| Ok((more, self.writer.lack_of_room()?)));
        self.next_tidy = Instant::now()
            + if matches!(tidied, Ok((true, _))) {
                Duration::ZERO
            } else {
                TIDY_EVERY
            };
        self.set_gate(tidied.map_or_else(
            |error| failing(&error),
            |(_, lack)| lack.map_or(Gate::Open, Gate::Full),
        ));
    }

    fn set_gate(&mut self, gate: Gate) {
        if gate != Gate::Open {
            self.shut_at = Instant::now();
        }
        if *self.signals.gate.borrow() == gate
            || (gate == Gate::Open && self.shut_at.elapsed() < SHUT_AT_LEAST)
        {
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

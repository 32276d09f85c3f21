//! The jobs that a caller is waiting on and that have not started. The caller is told as soon as
//! it is known that one cannot start soon.

use andon_model::Seq;
use foldhash::HashMap;

use super::lanes::{Lanes, Ticket};

#[derive(Default)]
pub(super) struct Waiters {
    /// Each with its lane.
    unstarted: HashMap<Seq, Option<u64>>,
    /// Whether any of their lanes may have come to be held since they were last checked.
    needs_check: bool,
    /// Each with the reason, until the sequencer is told.
    held_up: Vec<(Seq, &'static str)>,
}

impl Waiters {
    pub(super) fn len(&self) -> usize {
        self.unstarted.len()
    }

    pub(super) fn add(&mut self, ticket: Ticket) {
        self.unstarted.insert(ticket.seq, ticket.lane);
        self.needs_check = true;
    }

    pub(super) fn started(&mut self, seq: Seq) {
        // The table is usually empty, and then the hash is saved.
        if !self.unstarted.is_empty() {
            self.unstarted.remove(&seq);
        }
    }

    pub(super) fn lane_was_held(&mut self) {
        self.needs_check = true;
    }

    pub(super) fn hold_up(&mut self, seq: Seq, reason: &'static str) {
        if self.unstarted.remove(&seq).is_some() {
            self.held_up.push((seq, reason));
        }
    }

    pub(super) fn hold_up_all(&mut self, reason: &'static str) {
        self.held_up
            .extend(self.unstarted.drain().map(|(seq, _)| (seq, reason)));
    }

    pub(super) fn hold_up_those_behind_held_jobs(&mut self, lanes: &Lanes) {
        if !self.needs_check {
            return;
        }
        self.needs_check = false;
        let held = self
            .unstarted
            .extract_if(|_, lane| lane.is_some_and(|lane| lanes.is_held(lane)));
        self.held_up
            .extend(held.map(|(seq, _)| (seq, "an earlier event holds its key")));
    }

    pub(super) fn take_held_up(&mut self) -> Vec<(Seq, &'static str)> {
        std::mem::take(&mut self.held_up)
    }
}

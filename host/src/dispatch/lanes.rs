//! Keeps each lane in order. No I/O and no clock: the times that it is given are on the steady clock.
//!
//! A lane gives out one job at a time, in the order pushed. A job with no lane waits for nothing.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque, hash_map::Entry},
};

use foldhash::HashMap;

use crate::store::Seq;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub seq: Seq,
    pub lane: Option<u64>,
}

/// A job whose turn it is.
pub(super) struct Ready {
    pub ticket: Ticket,
    /// Whether it comes from being held, and so has done its waiting.
    pub was_held: bool,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// The lanes whose first job is ready, running or held.
    busy: HashMap<u64, Lane>,
    untried: BinaryHeap<Reverse<Ticket>>,
    tried: VecDeque<Ticket>,
    /// When each is due, and whether it has kept its lane.
    held: BinaryHeap<Reverse<(i64, Ticket, bool)>>,
    /// Held with no due time, each with whether it has kept its lane.
    set_aside: Vec<(Ticket, bool)>,
    tried_turn: bool,
}

#[derive(Default)]
struct Lane {
    followers: VecDeque<Seq>,
    held: bool,
}

impl Lanes {
    pub(super) fn push(&mut self, ticket: Ticket) {
        if self.join(ticket) {
            self.untried.push(Reverse(ticket));
        }
    }

    /// Returns whether the job is first in its lane.
    fn join(&mut self, ticket: Ticket) -> bool {
        match ticket.lane.map(|lane| self.busy.entry(lane)) {
            Some(Entry::Occupied(mut lane)) => {
                lane.get_mut().followers.push_back(ticket.seq);
                return false;
            }
            Some(Entry::Vacant(lane)) => _ = lane.insert(Lane::default()),
            None => {}
        }
        true
    }

    /// The next job to run, which must then be finished or held. New jobs and retries take turns, unless `untried_first`.
    pub(super) fn pop(&mut self, untried_first: bool) -> Option<Ready> {
        self.tried_turn = !self.tried_turn && !untried_first;
        if self.untried.is_empty() || (self.tried_turn && !self.tried.is_empty()) {
            self.tried.pop_front().map(|ticket| Ready {
                ticket,
                was_held: true,
            })
        } else {
            self.untried.pop().map(|Reverse(ticket)| Ready {
                ticket,
                was_held: false,
            })
        }
    }

    pub(super) fn finish(&mut self, ticket: Ticket) {
        if let Some(Entry::Occupied(mut lane)) = ticket.lane.map(|lane| self.busy.entry(lane)) {
            match lane.get_mut().followers.pop_front() {
                Some(seq) => self.untried.push(Reverse(Ticket { seq, ..ticket })),
                None => _ = lane.remove(),
            }
        }
    }

    /// Sets a job aside until it is due. If it does not keep its lane, it then joins at the back.
    pub(super) fn hold(&mut self, ticket: Ticket, due_ms: i64, keep_lane: bool) {
        self.step_aside(ticket, keep_lane);
        self.held.push(Reverse((due_ms, ticket, keep_lane)));
    }

    /// Holds a job until [`Self::release_set_aside`].
    pub(super) fn set_aside(&mut self, ticket: Ticket, keep_lane: bool) {
        self.step_aside(ticket, keep_lane);
        self.set_aside.push((ticket, keep_lane));
    }

    pub(super) fn release_set_aside(&mut self) {
        self.held.extend(
            self.set_aside
                .drain(..)
                .map(|(ticket, kept_lane)| Reverse((0, ticket, kept_lane))),
        );
    }

    fn step_aside(&mut self, ticket: Ticket, keep_lane: bool) {
        if keep_lane {
            self.set_held(ticket, true);
        } else {
            self.finish(ticket);
        }
    }

    pub(super) fn wake(&mut self, now_ms: i64) {
        while let Some(&Reverse((due_ms, ticket, kept_lane))) = self.held.peek()
            && due_ms <= now_ms
        {
            self.held.pop();
            if kept_lane {
                self.set_held(ticket, false);
            }
            if kept_lane || self.join(ticket) {
                self.tried.push_back(ticket);
            }
        }
    }

    fn set_held(&mut self, ticket: Ticket, held: bool) {
        if let Some(lane) = ticket.lane.and_then(|lane| self.busy.get_mut(&lane)) {
            lane.held = held;
        }
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.held.peek().map(|Reverse((due_ms, ..))| *due_ms)
    }

    pub(super) fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    /// Gives back the room that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.busy.shrink_to(2 * self.busy.len());
        self.untried.shrink_to(2 * self.untried.len());
    }

    pub(super) fn has_ready(&self) -> bool {
        self.has_untried() || !self.tried.is_empty()
    }

    pub(super) fn is_held(&self, lane: u64) -> bool {
        self.busy.get(&lane).is_some_and(|lane| lane.held)
    }
}

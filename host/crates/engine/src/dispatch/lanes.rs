//! Keeps each lane in order. A lane is the events of one tenant and key.
//!
//! A lane gives out one job at a time, in the order in which they were pushed. A job that has no
//! lane waits for no other. All times here are milliseconds on the steady clock.

use std::{
    cmp::Reverse,
    collections::{BinaryHeap, VecDeque, hash_map::Entry},
};

use andon_model::{Job, Seq};
use foldhash::HashMap;

/// Stands for a job, whose event may be on disk only.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Ticket {
    pub seq: Seq,
    pub lane: Option<u64>,
}

impl Ticket {
    pub(super) fn of(job: &Job) -> Self {
        Self {
            seq: job.seq,
            lane: job.event.lane(),
        }
    }
}

/// A job that may run now.
pub(super) struct Ready {
    pub ticket: Ticket,
    /// Whether it comes from being held, and so has done its waiting.
    pub was_held: bool,
}

#[derive(Default)]
pub(super) struct Lanes {
    /// The lanes whose first job is ready, running or held.
    busy: HashMap<u64, Lane>,
    /// The jobs that are first in their lanes and have not been held, oldest first.
    untried: BinaryHeap<Reverse<Ticket>>,
    /// The jobs that have been held and are due again.
    woken: VecDeque<Ticket>,
    held: BinaryHeap<Reverse<Held>>,
    /// The jobs that are held with no due time.
    set_aside: Vec<Held>,
    /// Untried and woken jobs take turns. This says whose turn it was last.
    woken_went_last: bool,
}

#[derive(Default)]
struct Lane {
    followers: VecDeque<Seq>,
    is_held: bool,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Held {
    due_ms: i64,
    ticket: Ticket,
    keeps_lane: bool,
}

impl Lanes {
    pub(super) fn push(&mut self, ticket: Ticket) {
        let is_first = self.join(ticket);
        if is_first {
            self.untried.push(Reverse(ticket));
        }
    }

    /// Returns whether the job is first in its lane.
    fn join(&mut self, ticket: Ticket) -> bool {
        let Some(lane) = ticket.lane else {
            return true;
        };
        match self.busy.entry(lane) {
            Entry::Occupied(mut lane) => {
                lane.get_mut().followers.push_back(ticket.seq);
                false
            }
            Entry::Vacant(lane) => {
                lane.insert(Lane::default());
                true
            }
        }
    }

    /// The next job to run, which must then be finished or held. New jobs and retries take turns,
    /// unless `untried_first`.
    pub(super) fn pop(&mut self, untried_first: bool) -> Option<Ready> {
        self.woken_went_last = !self.woken_went_last && !untried_first;
        if self.untried.is_empty() || (self.woken_went_last && !self.woken.is_empty()) {
            self.woken.pop_front().map(|ticket| Ready {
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

    /// Lets the next job of the lane have its turn.
    pub(super) fn finish(&mut self, ticket: Ticket) {
        let Some(Entry::Occupied(mut lane)) = ticket.lane.map(|lane| self.busy.entry(lane)) else {
            return;
        };
        if let Some(seq) = lane.get_mut().followers.pop_front() {
            self.untried.push(Reverse(Ticket { seq, ..ticket }));
        } else {
            lane.remove();
        }
    }

    /// Holds a job until it is due. If it does not keep its lane, it then joins at the back.
    pub(super) fn hold(&mut self, ticket: Ticket, due_ms: i64, keeps_lane: bool) {
        self.step_aside(ticket, keeps_lane);
        self.held.push(Reverse(Held {
            due_ms,
            ticket,
            keeps_lane,
        }));
    }

    /// Holds a job until [`Self::release_set_aside`].
    pub(super) fn set_aside(&mut self, ticket: Ticket, keeps_lane: bool) {
        self.step_aside(ticket, keeps_lane);
        self.set_aside.push(Held {
            due_ms: 0,
            ticket,
            keeps_lane,
        });
    }

    pub(super) fn release_set_aside(&mut self) {
        self.held.extend(self.set_aside.drain(..).map(Reverse));
    }

    fn step_aside(&mut self, ticket: Ticket, keeps_lane: bool) {
        if keeps_lane {
            self.mark_held(ticket, true);
        } else {
            self.finish(ticket);
        }
    }

    /// Makes the jobs that are due ready again.
    pub(super) fn wake(&mut self, now_ms: i64) {
        while let Some(&Reverse(Held {
            due_ms,
            ticket,
            keeps_lane,
        })) = self.held.peek()
            && due_ms <= now_ms
        {
            self.held.pop();
            let is_first = if keeps_lane {
                self.mark_held(ticket, false);
                true
            } else {
                self.join(ticket)
            };
            if is_first {
                self.woken.push_back(ticket);
            }
        }
    }

    fn mark_held(&mut self, ticket: Ticket, is_held: bool) {
        if let Some(lane) = ticket.lane.and_then(|lane| self.busy.get_mut(&lane)) {
            lane.is_held = is_held;
        }
    }

    pub(super) fn next_due_ms(&self) -> Option<i64> {
        self.held.peek().map(|Reverse(held)| held.due_ms)
    }

    pub(super) fn has_untried(&self) -> bool {
        !self.untried.is_empty()
    }

    pub(super) fn has_ready(&self) -> bool {
        self.has_untried() || !self.woken.is_empty()
    }

    pub(super) fn is_held(&self, lane: u64) -> bool {
        self.busy.get(&lane).is_some_and(|lane| lane.is_held)
    }

    /// Gives back the room that a burst has left.
    pub(super) fn shrink(&mut self) {
        self.busy.shrink_to(2 * self.busy.len());
        self.untried.shrink_to(2 * self.untried.len());
    }
}

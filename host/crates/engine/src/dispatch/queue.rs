//! One plugin's jobs on their way to a call: the backlog feeds the lanes, and a job that has to
//! wait holds its lane or not, as the plugin's order says.

use andon_model::{Job, Now, Order, Progress};
use anyhow::Result;

use super::{
    backlog::Backlog,
    lanes::{Lanes, Ticket},
    messages::GivenJob,
    retry,
    waiters::Waiters,
};
use crate::watermarks::Mark;

pub(super) struct JobQueue {
    pub backlog: Backlog,
    pub lanes: Lanes,
    pub waiters: Waiters,
    /// It may change only while the runner is halted, since the lanes were filled under it.
    pub order: Order,
}

impl JobQueue {
    pub(super) fn new(backlog: Backlog) -> Self {
        Self {
            backlog,
            lanes: Lanes::default(),
            waiters: Waiters::default(),
            order: Order::default(),
        }
    }

    pub(super) fn arrive(&mut self, GivenJob { job, is_awaited }: GivenJob) {
        if is_awaited {
            self.waiters.add(Ticket::of(&job));
        }
        self.backlog.arrive(job);
    }

    /// Moves the next page of the backlog into the lanes. Returns whether there was any.
    pub(super) fn fill_lanes(&mut self) -> Result<bool> {
        let page = self.backlog.next_page(self.order == Order::Strict)?;
        for ticket in &page {
            self.lanes.push(*ticket);
        }
        Ok(!page.is_empty())
    }

    /// A due time is stored on the wall clock, and is waited for on the steady one.
    pub(super) fn hold_until_due(&mut self, ticket: Ticket, job: Job, mark: Mark, now: Now) {
        // Rounded up, since the two clocks' milliseconds do not begin together.
        let due_ms = now.steady_ms() + retry::wait_left_ms(&job.progress, now.wall_ms) + 1;
        self.lanes.hold(ticket, due_ms, self.order != Order::None);
        self.waiters.lane_was_held();
        self.backlog.keep(job, mark);
    }

    /// Under strict order a dead letter holds its lane, until it is replayed or discarded.
    pub(super) fn pass_dead_letter(&mut self, ticket: Ticket) {
        if self.order == Order::Strict && ticket.lane.is_some() {
            self.lanes.hold(ticket, Progress::NEVER_MS, true);
            self.waiters.lane_was_held();
        } else {
            self.lanes.finish(ticket);
        }
    }

    /// For a job that only another version can run.
    pub(super) fn set_aside(&mut self, ticket: Ticket, job: Job, mark: Mark, reason: &'static str) {
        self.waiters.hold_up(ticket.seq, reason);
        self.lanes.set_aside(ticket, self.order != Order::None);
        self.waiters.lane_was_held();
        self.backlog.keep(job, mark);
    }

    /// For a job that the host has failed to run. It keeps its place, whatever the order.
    pub(super) fn put_back(&mut self, ticket: Ticket, job: Option<Job>, mark: Mark) {
        self.lanes.hold(ticket, 0, true);
        if let Some(job) = job {
            self.backlog.keep(job, mark);
        }
    }

    /// Forgets the lanes, so as to read their jobs from the store again.
    pub(super) fn rewind(&mut self) {
        self.lanes = Lanes::default();
        self.backlog.rewind();
    }
}

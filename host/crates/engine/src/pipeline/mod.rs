//! The one path that every event takes: dedup, route, run, commit.
//!
//! A batch is answered only after a durable commit that holds each event's uid and, for every
//! subscribed plugin, either its outcome or a waiting row. This is a group commit: it takes the
//! batches in order of arrival, and each plugin's outcomes in the order in which they happened, so
//! that none rests on anything uncommitted.

mod admission;
mod assemble;
mod batch;
mod dead_letter_lock;
mod dedup_clock;
mod handle;
mod inbox;
mod intake;
mod outcome;
mod router;
mod scheduler;
mod sequencer;
mod signals;
mod switches;
mod waits;
mod writer;

pub use self::{
    batch::{Arrival, Batch, Receipt, Routing},
    dead_letter_lock::DeadLetterLock,
    handle::{Pipeline, Settings},
    intake::{Incoming, Intake},
    router::Listeners,
    signals::Gate,
    switches::{Switchboard, Switches},
    waits::{Waiter, Waits},
};
pub(crate) use self::{inbox::run_inbox, router::Interest, scheduler::run_scheduler};

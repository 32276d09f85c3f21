//! The engine admits events, decides which call runs next, and commits what the calls did.
//!
//! It does no I/O of its own. It reaches the world through four traits: a [`Store`], a
//! [`Coordinator`], a [`Plugin`] that executes calls, and a [`Runtime`] with the clock. So the same
//! code runs in the host and, under a simulated clock, in the seeded simulation.
//!
//! `docs/architecture.md` follows one event through these modules.

pub mod alerts;
mod cascade;
mod coordinator;
mod dispatch;
mod engine;
mod executor;
mod pipeline;
mod plugins;
mod replay;
mod runtime;
mod services;
mod stalls;
mod state_cache;
mod store;
mod timers;
mod watermarks;

pub use self::{
    coordinator::{Booking, Coordinator, Inbox, InboxPage, InboxRow, ServicePlugin, SingleHost},
    dispatch::{BOUNDS_US, Histogram, Stats},
    engine::Engine,
    executor::{Call, CallReport, Executor, Plugin, PluginInfo},
    pipeline::{
        Arrival, Batch, DeadLetterLock, Gate, Incoming, Intake, Listeners, Pipeline, Receipt,
        Routing, Settings, Switchboard, Switches, Waiter, Waits,
    },
    plugins::{Deployment, PluginFile, PluginSource, PluginView, Plugins, SourceSummary},
    replay::{ReplayAction, ReplayRequest, ReplayTally, Replayer},
    runtime::{LocalTask, Runtime, Task, ThreadKind},
    services::Services,
    stalls::{StallWatch, Stalls},
    state_cache::{PaceError, StateCache},
    store::{PAGE_BYTES, Store, Writer},
    timers::spend_timer,
};

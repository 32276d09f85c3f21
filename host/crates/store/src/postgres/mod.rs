//! The shared store: a PostgreSQL schema for each service, which any number of hosts use together.
//!
//! Every event is first appended to the inbox, under the dedup constraint. All else about it is
//! written only by the host that holds its partition.

mod address;
mod connection;
mod coordinator;
mod dead_letters;
mod dedup;
mod heartbeat;
mod inbox;
mod lazy_connection;
mod leases;
mod query;
mod read;
mod readers;
mod schema;
mod statements;
mod tidy;
mod unfinished;
mod write;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use andon_model::Partitions;
use tokio::runtime::Handle;
use tokio_util::sync::CancellationToken;

pub use self::heartbeat::{Heartbeat, Member};
pub(crate) use self::{
    address::Address,
    connection::Connection,
    dedup::{claim, uid_hashes},
};
use self::{leases::Lease, readers::Readers};

/// One host's view of a shared store. It is the host's `Store`, `Coordinator` and `Inbox`.
pub struct Postgres {
    id: u64,
    /// This run's row in `hosts`.
    pub host: i64,
    /// The host's name, which outlasts the run.
    pub name: String,
    /// Cancelled once the other hosts have given this one up. It can never commit again.
    pub fenced: CancellationToken,
    address: Address,
    runtime: Handle,
    readers: Readers,
    /// One bit for each partition that this host holds.
    held: AtomicU64,
    lease: Lease,
    /// Whether this host's intake is up. The dedup clock runs only while every host's is.
    intake_up: AtomicBool,
}

impl Postgres {
    pub fn held(&self) -> Partitions {
        Partitions(self.held.load(Relaxed))
    }

    /// For statements that choose this host's rows with `$1 >> part & 1 = 1`.
    fn held_mask(&self) -> i64 {
        self.held().0.cast_signed()
    }

    /// Blocks, on any thread but one of tokio's workers.
    fn block_on<T>(&self, work: impl Future<Output = T>) -> T {
        let _runtime = self.runtime.enter();
        pollster::block_on(tokio::task::unconstrained(work))
    }
}

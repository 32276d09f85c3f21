//! A store in memory, for the simulation to run on and for the real stores to be compared with.
//!
//! It is meant to be plainly right, not fast. It uses ordered maps only and reads no clock, so the
//! same calls always give the same answers. It prunes no history, and ends no page early for size.
//!
//! A [`MemoryDatabase`] stands for the disk or the server, and outlives crashes. Each run of a host
//! connects to it, and gets a [`MemoryStore`] to read from and a [`MemoryWriter`] to commit with.

mod apply;
mod cluster;
mod database;
mod read;
mod store;
mod tables;
mod writer;

pub use database::{AppliedCommit, HostId, MemoryDatabase, Sharing};
pub use store::MemoryStore;
pub use writer::MemoryWriter;

//! Andon takes events from RabbitMQ or over HTTP, and calls the WebAssembly plugins that subscribe
//! to them.
//!
//! This crate is the program: it reads the config, wires the other crates together, and has the API
//! and the command line. Its modules import each other without a cycle. See `docs/architecture.md`.

mod allocator;
mod api;
mod author;
pub mod cli;
mod cluster;
mod config;
mod databases;
mod duties;
mod host;
#[cfg(test)]
mod layers;
mod node;
mod plugin_folder;
mod report;
mod runtime;
mod schedules;
mod self_monitor;
mod span_export;
mod timer_hold;

//! Andon takes events from RabbitMQ or over HTTP, and calls the WebAssembly plugins that subscribe to them.
//!
//! The modules follow an event, and imports point one way, towards `event`. See `docs/architecture.md`.

mod allocator;
mod api;
mod author;
mod broker;
pub mod cli;
mod clock;
mod cluster;
mod config;
mod databases;
mod dispatch;
mod event;
mod host;
mod pipeline;
mod printable;
mod reload;
mod replay;
mod report;
mod sandbox;
mod schedules;
mod spans;
mod sql;
mod stalls;
mod store;
mod throttle;
mod timer_hold;
mod troubles;

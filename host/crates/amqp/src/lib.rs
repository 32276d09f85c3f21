//! RabbitMQ: consumes this service's queues into the engine, and relays the outbox.
//!
//! Each queue and each destination has a connection of its own, which is made again whenever it
//! fails. So a deleted queue, a full one or a memory alarm holds up nothing else. No other crate
//! of the host speaks AMQP.

mod attempts;
mod broker;
mod catch_up;
mod claim;
mod config;
mod consume;
mod context;
mod endpoints;
mod feed;
mod frames;
mod link;
mod local_runtime;
mod publish;
mod pump;
mod relay;
mod status;
mod topology;

pub use self::{
    broker::Broker,
    config::{BrokerConfig, Settings, SystemRoutes},
    status::{LinkReport, LinkState, Role, Traffic},
};

/// How deep an event is in a chain of emits. It travels with the event, so that a loop between
/// services ends too.
const DEPTH_HEADER: &str = "x-andon-depth";

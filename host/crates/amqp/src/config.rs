//! What this crate takes from the host's config.

use std::path::PathBuf;

use andon_model::{Name, OneOrMany};
use serde::Deserialize;
use tokio::sync::watch;

/// The `[broker]` table.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields, expecting = "struct Broker")]
pub struct BrokerConfig {
    pub url: OneOrMany,
    /// PEM certificates to trust for amqps, beside the system's.
    pub ca_file: Option<PathBuf>,
    pub queue_prefix: String,
    /// This crate reads it only through the catalogue, so that it can change while the host runs.
    pub consume: Option<Vec<Name>>,
}

impl Default for BrokerConfig {
    fn default() -> Self {
        Self {
            url: OneOrMany(vec!["amqp://127.0.0.1:5672".to_owned()]),
            ca_file: None,
            queue_prefix: "andon.".to_owned(),
            consume: None,
        }
    }
}

/// What a [`crate::Broker`] needs beside the envelope and its modules, which it takes from the
/// pipeline.
pub struct Settings {
    pub config: BrokerConfig,
    pub service: String,
    /// The sender must live for as long as the broker runs.
    pub system_routes: watch::Receiver<SystemRoutes>,
    /// Whether to consume a queue that a host with another store was once seen to read, if that
    /// host is gone.
    pub take_over: bool,
}

/// What the queue for system events is bound to. The exchange and the keys change together, so
/// that an edit of both never binds the old keys to the new exchange.
#[derive(Clone, Default, PartialEq)]
pub struct SystemRoutes {
    /// The catalogue's `system_exchange`.
    pub exchange: Option<Name>,
    /// The config's `system.bind`.
    pub keys: Vec<String>,
}

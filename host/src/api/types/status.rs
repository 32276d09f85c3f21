//! How the service is doing.

use andon_amqp::{LinkReport, LinkState, Role};
use andon_model::Stall;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{plugins::PluginItem, schema::variants_of};
pub use crate::report::HostItem;

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Status {
    pub service: String,
    pub waiting: i64,
    pub dead: i64,
    pub scheduled: i64,
    pub outbox: i64,
    pub duplicates: i64,
    pub without_uid: i64,
    /// Why no new events are taken.
    pub intake_stopped: Option<String>,
    /// The host's own work that keeps failing, and is tried again.
    // A host of an earlier release leaves it out.
    #[serde(default)]
    #[schema(inline)]
    pub stalled: Vec<StallItem>,
    pub plugins: Vec<PluginItem>,
    #[schema(inline)]
    pub broker: Option<Vec<LinkItem>>,
    /// Null unless the store is PostgreSQL.
    #[schema(inline)]
    pub hosts: Option<Vec<HostItem>>,
    /// The events done since the start, by how long after their arrival.
    #[schema(inline)]
    pub latency: Vec<Bucket>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct StallItem {
    /// Set only where hosts share a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub host: Option<String>,
    pub what: String,
    pub reason: String,
    pub since: String,
}

impl From<Stall> for StallItem {
    fn from(stall: Stall) -> Self {
        Self {
            host: stall.host,
            what: stall.what,
            reason: stall.reason,
            since: stall.since,
        }
    }
}

/// One link to the broker.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct LinkItem {
    /// Set only where hosts share a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub host: Option<String>,
    #[schema(schema_with = variants_of::<Role>)]
    pub role: Role,
    pub name: String,
    #[schema(inline)]
    pub state: LinkStatus,
    /// Why it is blocked or down.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(nullable = false)]
    pub reason: Option<String>,
    pub messages: u64,
    #[schema(value_type = Option<u64>)]
    pub ready: Option<u32>,
    /// Whether a consumed queue has been read up to the depth that it had when the link came up.
    // A host of an earlier release leaves it out.
    #[serde(default)]
    pub caught_up: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum LinkStatus {
    Connecting,
    Up,
    Blocked,
    Down,
    Held,
}

impl From<LinkReport> for LinkItem {
    fn from(link: LinkReport) -> Self {
        let (state, reason) = match link.state {
            LinkState::Connecting => (LinkStatus::Connecting, None),
            LinkState::Up => (LinkStatus::Up, None),
            LinkState::Blocked(reason) => (LinkStatus::Blocked, Some(reason)),
            LinkState::Down(reason) => (LinkStatus::Down, Some(reason)),
            LinkState::Held => (LinkStatus::Held, None),
        };
        Self {
            host: link.host,
            role: link.role,
            name: link.name,
            state,
            reason,
            messages: link.traffic.messages,
            ready: link.traffic.ready,
            caught_up: link.caught_up,
        }
    }
}

/// How many events were done within this long of their arrival, and in no earlier bucket.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Bucket {
    /// Null for the last bucket, which has no bound.
    pub within_ms: Option<f64>,
    pub count: u64,
}

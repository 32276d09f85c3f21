//! What a supervisor shows of its plugin to the rest of the host.

use andon_model::{CallLimits, EventId, Order, PluginStatus, Subscription, Version};
use serde::{Deserialize, Serialize};

/// A plugin as operators see it. Hosts pass it to each other as JSON.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct PluginView {
    pub status: PluginStatus,
    pub version: Option<Version>,
    pub previous: Option<Version>,
    pub label: Option<String>,
    /// Why the file is not the version that serves.
    pub error: Option<String>,
    /// Whether that is because of a rollback.
    pub rolled_back: bool,
    pub subscriptions: Vec<Subscription>,
    pub order: Order,
    /// `None` unless a version is loaded.
    pub limits: Option<CallLimits>,
    /// Whether events have been kept for it though it has never loaded.
    #[serde(default)]
    pub has_kept_events: bool,
}

impl PluginView {
    pub fn subscribes_to(&self, id: EventId) -> bool {
        self.subscriptions.iter().any(|wanted| wanted.covers(id))
    }

    /// While no version is loaded here, as when the file is missing, the order is not known.
    pub(crate) fn may_be_strict(&self) -> bool {
        let is_loaded = self.limits.is_some();
        self.order == Order::Strict || !is_loaded
    }
}

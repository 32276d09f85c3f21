//! What a host says of itself, and what all the hosts of a service come to together.

use std::collections::BTreeMap;

use andon_amqp::{Broker, LinkReport};
use andon_engine::{Engine, PluginView, Stats};
use andon_model::{AuditEntry, Name, PluginCommand, PluginStatus, Stall, Version};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// Hosts pass it to each other as JSON, so that those of two releases can read each other's.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReport {
    pub plugins: BTreeMap<Name, (PluginView, Stats)>,
    pub links: Vec<LinkReport>,
    /// Why no new events are taken.
    pub intake_stopped: Option<String>,
    pub stalled: Vec<Stall>,
    /// Filled in only for a heartbeat.
    #[serde(rename = "decrees")]
    pub commands: Vec<ClusterCommand>,
    /// Differs from one report to the next, so that the others can tell a host that has gone
    /// silent.
    pub steady_ms: i64,
}

/// A rollback or an accept that an operator has given on one host, for the others to apply too.
#[derive(Clone, Serialize, Deserialize)]
pub struct ClusterCommand {
    pub plugin: Name,
    #[serde(rename = "order")]
    pub command: PluginCommand,
    /// What that host was serving. The command applies only on a host that serves the same.
    pub serving: Option<Version>,
    #[serde(rename = "deed")]
    pub audit: AuditEntry,
}

/// One host in the service's status.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct HostItem {
    pub name: String,
    pub partitions: usize,
    pub intake_stopped: Option<String>,
    /// Its version of each plugin that the hosts differ on.
    #[schema(value_type = BTreeMap<String, Option<String>>)]
    pub differs: BTreeMap<Name, Option<String>>,
}

impl HostReport {
    pub fn of_this_host(engine: &Engine, broker: Option<&Broker>) -> Self {
        let mut all_stats = engine.plugins.stats();
        let mut plugins = BTreeMap::new();
        for (name, view) in engine.plugins.views() {
            let stats = all_stats.remove(&name).unwrap_or_default();
            plugins.insert(name, (view, stats));
        }
        Self {
            plugins,
            links: broker.map(Broker::links).unwrap_or_default(),
            intake_stopped: engine.pipeline.intake_stopped(),
            stalled: engine.services.stalls.all(),
            commands: Vec::new(),
            steady_ms: engine.services.now().steady_ms(),
        }
    }

    /// The version of the plugin that is loaded, if any is.
    pub fn serving(&self, plugin: &str) -> Option<Version> {
        let (view, _) = self.plugins.get(plugin)?;
        view.limits.and(view.version)
    }

    /// Adds another host's report. A plugin has the worst status that it has on any host.
    pub fn add(&mut self, other: &Self) {
        for (name, (view, stats)) in &other.plugins {
            let first_seen = || (view.clone(), Stats::default());
            let (known, total) = self.plugins.entry(name.clone()).or_insert_with(first_seen);
            total.add(stats);
            if severity(view.status) > severity(known.status) {
                known.status = view.status;
            }
            if known.error.is_none() {
                known.error.clone_from(&view.error);
                known.rolled_back = view.rolled_back;
            }
        }
        self.links.extend(other.links.iter().cloned());
        self.stalled.extend(other.stalled.iter().cloned());
    }
}

fn severity(status: PluginStatus) -> u8 {
    match status {
        PluginStatus::Loading
        | PluginStatus::Serving
        | PluginStatus::Paused
        | PluginStatus::Retired => 0,
        PluginStatus::BreakerOpen => 1,
        PluginStatus::Runaway => 2,
        PluginStatus::Missing => 3,
        PluginStatus::Refused => 4,
    }
}

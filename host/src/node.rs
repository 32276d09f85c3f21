//! One running host, as its API and its duties see it.

use std::sync::Arc;

use andon_amqp::Broker;
use andon_engine::Engine;
use andon_model::{AuditEntry, Name, PluginCommand};
use anyhow::Result;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use crate::{
    cluster::Cluster,
    config::Config,
    report::{HostItem, HostReport},
};

pub struct Node {
    pub config: watch::Receiver<Arc<Config>>,
    pub engine: Engine,
    pub broker: Option<Arc<Broker>>,
    /// `Some` if the store is shared.
    pub cluster: Option<Arc<Cluster>>,
    /// Cancelled once every plugin has loaded or been refused.
    pub loaded: CancellationToken,
    pub stopping: CancellationToken,
}

impl Node {
    pub fn config(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// What this host says of itself.
    pub fn report(&self) -> HostReport {
        HostReport::of_this_host(&self.engine, self.broker.as_deref())
    }

    /// This host's own report, with what the others said at their last heartbeats.
    pub fn service_report(&self) -> HostReport {
        let mut report = self.report();
        for other in self.cluster.iter().flat_map(|cluster| cluster.others()) {
            report.add(&other.report);
        }
        report
    }

    /// Every host of the service. `None` unless the store is shared.
    pub fn hosts(&self) -> Option<Vec<HostItem>> {
        Some(self.cluster.as_ref()?.hosts())
    }

    /// Returns once this host has carried the command out. The others follow within a second.
    pub async fn command(
        &self,
        plugin: &Name,
        command: PluginCommand,
        audit: AuditEntry,
    ) -> Result<()> {
        match &self.cluster {
            Some(cluster) => cluster.command(plugin, command, audit).await,
            None => self.engine.plugins.command(plugin, command, audit).await,
        }
    }
}

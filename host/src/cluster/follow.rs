//! Makes what an operator has done on one host hold on all: switches, pauses, edits to held keys, and rollbacks.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::{BEAT_EVERY, Cluster};
use crate::{
    event::Name,
    host::Host,
    reload::PluginOrder,
    store::{Count, Deed, Version},
};

/// How long a host goes on telling the others of an order.
const ANNOUNCE_FOR: Duration = Duration::from_secs(30);

/// A rollback or an accept, for every host that serves the same version as the one where it was ordered did.
#[derive(Clone, Serialize, Deserialize)]
pub struct Decree {
    plugin: Name,
    order: PluginOrder,
    serving: Option<Version>,
    deed: Deed,
}

impl Host {
    /// Returns once this host has carried the order out. The others follow within a second.
    pub async fn order(&self, plugin: &Name, order: PluginOrder, deed: Deed) -> Result<()> {
        let Some(cluster) = &self.cluster else {
            return self.plugins.order(plugin, order, deed).await;
        };
        if order == PluginOrder::Retire
            && let Some(other) = cluster
                .others_afresh()
                .await?
                .iter()
                .find(|other| other.report.serving(plugin).is_some())
        {
            bail!(
                "{} still serves {plugin}: remove its file there first",
                other.name
            );
        }
        let decree = Decree {
            plugin: plugin.clone(),
            order,
            serving: self.report().serving(plugin),
            deed: deed.clone(),
        };
        self.plugins.order(plugin, order, deed).await?;
        if matches!(order, PluginOrder::Rollback | PluginOrder::Accept) {
            cluster.decrees.lock().push((Instant::now(), decree));
        }
        Ok(())
    }
}

impl Cluster {
    pub fn decrees(&self) -> Vec<Decree> {
        let mut decrees = self.decrees.lock();
        decrees.retain(|(at, _)| at.elapsed() < ANNOUNCE_FOR);
        decrees.iter().map(|(_, decree)| decree.clone()).collect()
    }

    pub(super) async fn follow(&self, host: &Host) {
        host.loaded.cancelled().await;
        let switches = async {
            let mut stall = host
                .pipeline
                .stalls()
                .watch("following other hosts' switches");
            loop {
                tokio::time::sleep(BEAT_EVERY).await;
                stall.check(host.pipeline.read_switches().await);
            }
        };
        let orders = async {
            let mut stall = host
                .pipeline
                .stalls()
                .watch("following other hosts' replays");
            let (mut edits, mut obeyed) = Default::default();
            loop {
                tokio::time::sleep(BEAT_EVERY).await;
                self.follow_decrees(host, &mut obeyed).await;
                stall.check(self.follow_edits(host, &mut edits).await);
            }
        };
        tokio::join!(switches, orders);
    }

    /// A runner that is halted and let go reads its held keys from the store again.
    async fn follow_edits(&self, host: &Host, known: &mut BTreeMap<Name, i64>) -> Result<()> {
        let counts = self.store.counts().await?;
        let now: BTreeMap<_, _> = host
            .plugins
            .views()
            .into_keys()
            .map(|name| (name.clone(), counts.of(&name, Count::Edits)))
            .collect();
        host.plugins
            .halt(|name| now.get(name).unwrap_or(&0) != known.get(name).unwrap_or(&0))
            .await;
        *known = now;
        Ok(())
    }

    async fn follow_decrees(&self, host: &Host, obeyed: &mut BTreeSet<Name>) {
        let mut decrees: Vec<_> = self
            .others()
            .iter()
            .flat_map(|other| other.report.decrees.clone())
            .collect();
        decrees.retain(|decree| !obeyed.contains(&decree.deed.uid));
        obeyed.extend(decrees.iter().map(|decree| decree.deed.uid.clone()));
        // Orders from several hosts are put in sequence by the version that each set out from, not by those hosts' clocks.
        let applies = |decree: &Decree| host.report().serving(&decree.plugin) == decree.serving;
        while let Some(next) = decrees.iter().position(applies) {
            // The deed keeps its uid, and so its one entry in the audit list.
            let Decree {
                plugin,
                order,
                deed,
                ..
            } = decrees.remove(next);
            if let Err(error) = host.plugins.order(&plugin, order, deed).await {
                tracing::warn!(
                    plugin = plugin.as_str(),
                    "cannot follow another host's order: {error:#}"
                );
            }
        }
    }
}

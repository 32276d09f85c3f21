//! What a host says of itself, and what all the hosts of a service come to together.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use crate::{
    broker::LinkReport,
    clock::Now,
    cluster::Decree,
    dispatch::Stats,
    event::Name,
    host::Host,
    reload::{Status, View},
    stalls::Stall,
    store::Version,
};

/// Hosts pass it to each other as JSON, so that those of two releases can read each other's.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReport {
    pub plugins: BTreeMap<Name, (View, Stats)>,
    pub links: Vec<LinkReport>,
    /// Why no new events are taken.
    pub intake_stopped: Option<String>,
    pub stalled: Vec<Stall>,
    pub decrees: Vec<Decree>,
    /// Differs from one report to the next, so that the others can tell a host that has gone silent.
    pub steady_ms: i64,
}

#[derive(Serialize)]
pub struct HostItem {
    name: String,
    partitions: usize,
    intake_stopped: Option<String>,
    /// Its version of each plugin that the hosts differ on.
    differs: BTreeMap<Name, Option<String>>,
}

impl HostReport {
    pub fn serving(&self, plugin: &str) -> Option<Version> {
        self.plugins
            .get(plugin)
            .and_then(|(view, _)| view.limits.and(view.version))
    }

    /// A plugin has the worst status that it has on any host.
    fn add(&mut self, other: &Self) {
        let trouble = |view: &View| {
            [
                Status::BreakerOpen,
                Status::Runaway,
                Status::Missing,
                Status::Refused,
            ]
            .iter()
            .position(|bad| *bad == view.status)
        };
        for (name, (view, stats)) in &other.plugins {
            let (known, total) = self
                .plugins
                .entry(name.clone())
                .or_insert_with(|| (view.clone(), Stats::default()));
            total.add(stats);
            if trouble(view) > trouble(known) {
                known.status = view.status;
            }
            if known.error.is_none() {
                (known.error, known.rolled_back) = (view.error.clone(), view.rolled_back);
            }
        }
        self.links.extend(other.links.iter().cloned());
        self.stalled.extend(other.stalled.iter().cloned());
    }
}

impl Host {
    pub fn report(&self) -> HostReport {
        let mut stats = self.plugins.stats();
        let with_stats = |(name, view)| {
            let stats = stats.remove(&name).unwrap_or_default();
            (name, (view, stats))
        };
        HostReport {
            plugins: self.plugins.views().into_iter().map(with_stats).collect(),
            links: self
                .broker
                .iter()
                .flat_map(|broker| broker.links())
                .collect(),
            intake_stopped: self.pipeline.intake_stopped(),
            stalled: self.pipeline.stalls().all(),
            steady_ms: Now::read().steady_ms,
            decrees: self
                .cluster
                .iter()
                .flat_map(|cluster| cluster.decrees())
                .collect(),
        }
    }

    /// This host's own, with what the others said at their last heartbeats.
    pub fn service_report(&self) -> HostReport {
        let mut report = self.report();
        self.cluster
            .iter()
            .flat_map(|cluster| cluster.others())
            .for_each(|other| report.add(&other.report));
        report
    }

    /// `None` unless the store is shared.
    pub fn hosts(&self) -> Option<Vec<HostItem>> {
        let (cluster, store, own) = (
            self.cluster.as_ref()?,
            self.pipeline.store.shared()?,
            self.report(),
        );
        let others = cluster.others();
        let mut hosts: Vec<_> = others
            .iter()
            .map(|other| (&other.name, other.partitions, &other.report))
            .collect();
        hosts.push((&store.name, store.held().count(), &own));
        hosts.sort_by_key(|(name, ..)| *name);

        let mut plugins: BTreeSet<_> = hosts
            .iter()
            .flat_map(|(.., report)| report.plugins.keys())
            .collect();
        plugins.retain(|plugin| {
            hosts
                .iter()
                .any(|(.., report)| report.serving(plugin) != own.serving(plugin))
        });
        let item = |(name, partitions, report): (&String, _, &HostReport)| {
            let version = |plugin: &&Name| {
                (
                    (*plugin).clone(),
                    report.serving(plugin).map(|version| version.to_string()),
                )
            };
            let (name, intake_stopped) = (name.clone(), report.intake_stopped.clone());
            HostItem {
                name,
                partitions,
                intake_stopped,
                differs: plugins.iter().map(version).collect(),
            }
        };
        Some(hosts.into_iter().map(item).collect())
    }
}

//! What a host says of itself, to operators and to the other hosts of its service.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::{broker::LinkReport, dispatch::Stats, event::Name, host::Host, reload::View};

#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct HostReport {
    pub plugins: BTreeMap<Name, (View, Stats)>,
    pub links: Vec<LinkReport>,
    /// Why no new events are taken.
    pub intake_stopped: Option<String>,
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
            links: self.broker.iter().flat_map(|broker| broker.links()).collect(),
            intake_stopped: self.pipeline.gate().borrow().reason().map(str::to_owned),
        }
    }
}

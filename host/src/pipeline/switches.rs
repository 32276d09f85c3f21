//! What operators have turned off.

use std::{collections::BTreeSet, sync::Arc};

use anyhow::Result;
use tokio::sync::watch;

use super::{Batch, Pipeline};
use crate::{
    event::{Event, EventId, Name},
    store::{Alert, Change, Deed, Switch, Version},
};

#[derive(Clone, Default, PartialEq)]
pub struct Switches(pub Arc<BTreeSet<Switch>>);

impl Switches {
    /// Whether the event is turned off, or tells of a muted alert.
    pub fn stop(&self, event: &Event) -> bool {
        let switch = |tenant: Option<Name>| match Alert::named_by(event)
            .filter(|_| event.id == EventId::ALERT_CHANGED)
        {
            Some((name, _)) => Switch::Alert {
                tenant,
                name: name.into(),
            },
            None => Switch::Event {
                tenant,
                id: event.id,
            },
        };
        !self.0.is_empty()
            && [None, Some(event.tenant.clone())]
                .into_iter()
                .any(|tenant| self.0.contains(&switch(tenant)))
    }

    pub fn hold_as_runaway(&self, plugin: &Name, version: Version) -> bool {
        self.0.contains(&Switch::Runaway {
            plugin: plugin.clone(),
            version,
        })
    }

    /// Those that hold any version of this plugin as a runaway.
    pub fn runaway_holds(&self, name: &Name) -> Vec<Switch> {
        self.0
            .iter()
            .filter(|switch| matches!(switch, Switch::Runaway { plugin, .. } if plugin == name))
            .cloned()
            .collect()
    }

    pub fn pause(&self, plugin: &Name) -> bool {
        self.0.contains(&Switch::Plugin(plugin.clone()))
    }
}

impl Pipeline {
    pub fn switches(&self) -> watch::Receiver<Switches> {
        self.signals.switches.subscribe()
    }

    /// Applies to every batch that is submitted after it returns.
    pub async fn switch(&self, switch: Switch, off: bool, deed: Option<Deed>) -> Result<()> {
        let audit = deed.map(|deed| Change::Audit(Box::new(deed)));
        self.submit(Batch::from(Vec::from_iter(
            [Change::Switch { switch, off }].into_iter().chain(audit),
        )))
        .await?;
        self.read_switches().await
    }

    pub async fn read_switches(&self) -> Result<()> {
        let _in_turn = self.reading_switches.lock().await;
        let stored = Switches(Arc::new(
            self.store.blocking(|store| store.switches()).await?,
        ));
        self.signals
            .switches
            .send_if_modified(|known| std::mem::replace(known, stored.clone()) != stored);
        Ok(())
    }
}

//! What operators have turned off.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use andon_model::{AuditEntry, Change, Event, EventId, Name, Switch, Version};
use anyhow::Result;
use tokio::sync::{Mutex, watch};

use super::handle::Pipeline;
use crate::alerts;

const READ_AGAIN_AFTER: Duration = Duration::from_millis(250);

/// The switches that are off at one moment.
#[derive(Clone, Default, PartialEq)]
pub struct Switches(pub Arc<BTreeSet<Switch>>);

impl Switches {
    /// Whether the event is turned off, or tells of an alert that is muted.
    pub(crate) fn stop(&self, event: &Event) -> bool {
        if self.0.is_empty() {
            return false;
        }
        if event.id == EventId::ALERT_CHANGED {
            return alerts::is_muted(&self.0, event);
        }
        let is_off = |tenant| {
            self.0.contains(&Switch::Event {
                tenant,
                id: event.id,
            })
        };
        is_off(None) || is_off(Some(event.tenant.clone()))
    }

    pub(crate) fn pause(&self, plugin: &Name) -> bool {
        self.0.contains(&Switch::Plugin(plugin.clone()))
    }

    pub(crate) fn hold_as_runaway(&self, plugin: &Name, version: Version) -> bool {
        self.0.contains(&Switch::Runaway {
            plugin: plugin.clone(),
            version,
        })
    }

    /// Those that hold any version of this plugin as a runaway.
    pub(crate) fn runaway_holds(&self, name: &Name) -> Vec<Switch> {
        let holds =
            |switch: &&Switch| matches!(switch, Switch::Runaway { plugin, .. } if plugin == name);
        self.0.iter().filter(holds).cloned().collect()
    }
}

/// Keeps this host's copy of the switches in step with the store.
pub struct Switchboard {
    pipeline: Arc<Pipeline>,
    current: watch::Sender<Switches>,
    /// Held from reading the store until the copy is updated, so that an older reading is never
    /// applied after a newer one.
    reading: Mutex<()>,
}

impl Switchboard {
    pub(crate) fn new(pipeline: Arc<Pipeline>, current: watch::Sender<Switches>) -> Self {
        Self {
            pipeline,
            current,
            reading: Mutex::new(()),
        }
    }

    pub fn current(&self) -> Switches {
        self.current.borrow().clone()
    }

    pub(crate) fn watch(&self) -> watch::Receiver<Switches> {
        self.current.subscribe()
    }

    /// It applies to every batch that is submitted on this host after it returns.
    pub async fn set(
        self: &Arc<Self>,
        switch: Switch,
        off: bool,
        audit: Option<AuditEntry>,
    ) -> Result<()> {
        let mut changes = vec![Change::Switch { switch, off }];
        changes.extend(audit.map(|entry| Change::Audit(Box::new(entry))));
        self.pipeline.submit(changes.into()).await?;
        let refreshed = self.refresh().await;
        if refreshed.is_err() {
            let runtime = &self.pipeline.services.runtime;
            runtime.spawn(Box::pin(self.clone().refresh_until_read()));
        }
        refreshed
    }

    /// The change is committed, and on a host that is alone nothing else would ever read it.
    async fn refresh_until_read(self: Arc<Self>) {
        loop {
            self.pipeline.services.runtime.sleep(READ_AGAIN_AFTER).await;
            if self.refresh().await.is_ok() {
                return;
            }
        }
    }

    pub(crate) async fn refresh(&self) -> Result<()> {
        let _reading = self.reading.lock().await;
        let stored = Switches(Arc::new(
            self.pipeline
                .services
                .read(|store| store.switches())
                .await?,
        ));
        if *self.current.borrow() != stored {
            self.current.send_replace(stored);
        }
        Ok(())
    }
}

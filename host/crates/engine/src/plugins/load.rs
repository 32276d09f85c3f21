//! Finds the version that a plugin should serve: that of its file if it loads, and otherwise the
//! last one that did.

use std::sync::Arc;

use andon_model::{PluginRecord, Standing, Version};
use anyhow::{Result, ensure};

use super::source::{PluginFile, PluginSource};
use crate::{
    executor::{Plugin, PluginInfo},
    services::Services,
};

pub(super) enum Loaded {
    File(Arc<dyn Plugin>, PluginFile),
    Refused {
        reason: String,
        last_good: Option<Arc<dyn Plugin>>,
    },
    Missing,
}

/// All that one load needs, so that it can run beside the supervisor and be dropped for a newer one.
pub(super) struct Load {
    pub services: Services,
    pub source: Arc<dyn PluginSource>,
    pub record: Option<PluginRecord>,
    pub serving: Option<Arc<dyn Plugin>>,
}

impl Load {
    pub(super) async fn run(self) -> Loaded {
        if !self.source.summary().has_file {
            return Loaded::Missing;
        }
        let reason = match self.file().await {
            Ok(loaded) => return loaded,
            Err(error) => format!("{error:#}"),
        };
        let stored = match &self.record {
            Some(record) => self.stored(record.serving).await.ok(),
            None => None,
        };
        Loaded::Refused {
            reason,
            last_good: stored.or(self.serving),
        }
    }

    async fn file(&self) -> Result<Loaded> {
        let file = self.source.read_file().await?;
        let rolled_back = self.record.as_ref().and_then(|record| record.rolled_back);
        ensure!(
            rolled_back != Some(file.version),
            "version {} was rolled back; change the file, or accept it",
            file.version
        );
        let plugin = self.source.load(file.clone(), self.serving.clone()).await?;
        Ok(Loaded::File(plugin, file))
    }

    pub(super) async fn stored(&self, version: Version) -> Result<Arc<dyn Plugin>> {
        let bytes = self.services.read(move |store| store.wasm(version)).await?;
        self.source
            .load(PluginFile { version, bytes }, self.serving.clone())
            .await
    }
}

/// A plugin's record once a version has loaded from its file. With `may_put_on_probation`, a
/// version that follows a healthy one is rolled back if it fails before it has ever succeeded.
pub(super) fn next_record(
    old: Option<&PluginRecord>,
    loaded: &PluginInfo,
    may_put_on_probation: bool,
) -> PluginRecord {
    let serving = loaded.version;
    let (standing, previous) = match old.map(|old| (old, old.standing)) {
        None => (Standing::Unproven, None),
        Some((old, standing)) if old.serving == serving => (standing, old.previous),
        // The file has been put back to the healthy version.
        Some((old, Standing::Probation)) if old.previous == Some(serving) => {
            (Standing::Healthy, None)
        }
        // A version that never succeeded is nothing to roll back to.
        Some((old, Standing::Probation)) if may_put_on_probation => {
            (Standing::Probation, old.previous)
        }
        Some((old, Standing::Healthy)) if may_put_on_probation => {
            (Standing::Probation, Some(old.serving))
        }
        Some((old, _)) => (Standing::Unproven, Some(old.serving)),
    };
    PluginRecord {
        serving,
        standing,
        previous,
        rolled_back: None,
        subscriptions: loaded.subscriptions.clone(),
        retired: false,
    }
}

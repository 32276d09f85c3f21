//! One scan of the folder, behind the engine's traits.

use std::{any::Any, collections::BTreeSet, sync::Arc};

use andon_engine::{Deployment, Plugin, PluginFile, PluginSource, SourceSummary};
use andon_model::Name;
use andon_sandbox::Sandbox;
use anyhow::Result;
use async_trait::async_trait;

use super::scan::{Folder, Wanted};
use crate::config::Config;

pub(super) struct Snapshot {
    pub folder: Folder,
    pub config: Arc<Config>,
    pub sandbox: Arc<Sandbox>,
}

impl Deployment for Snapshot {
    fn plugins(&self) -> BTreeSet<Name> {
        let names = self.folder.plugins(&self.config);
        names
            .filter(|name| self.folder.wanted(name, &self.config).file.is_some())
            .collect()
    }

    fn source(&self, name: &Name) -> Arc<dyn PluginSource> {
        Arc::new(FileSource {
            name: name.clone(),
            wanted: self.folder.wanted(name, &self.config),
            sandbox: self.sandbox.clone(),
        })
    }
}

struct FileSource {
    name: Name,
    wanted: Wanted,
    sandbox: Arc<Sandbox>,
}

#[async_trait]
impl PluginSource for FileSource {
    fn summary(&self) -> SourceSummary {
        SourceSummary {
            file_name: self.wanted.file_name.clone(),
            has_file: self.wanted.file.is_some(),
            version: self.wanted.version(),
            is_configured: self.wanted.is_configured,
        }
    }

    fn is_same_as(&self, other: &dyn PluginSource) -> bool {
        let other: &dyn Any = other;
        other
            .downcast_ref::<Self>()
            .is_some_and(|other| other.wanted == self.wanted)
    }

    async fn read_file(&self) -> Result<PluginFile> {
        self.wanted.read_file().await
    }

    async fn load(
        &self,
        file: PluginFile,
        serving: Option<Arc<dyn Plugin>>,
    ) -> Result<Arc<dyn Plugin>> {
        let config = self.wanted.config.clone();
        let envelope = self.wanted.envelope.clone();
        Ok(self
            .sandbox
            .load(self.name.clone(), file, config, envelope, serving)
            .await?)
    }
}

//! What the engine needs to know of the plugins that are deployed.

use std::{any::Any, collections::BTreeSet, sync::Arc};

use andon_model::{Name, Version};
use anyhow::Result;
use async_trait::async_trait;
use bytes::Bytes;

use crate::executor::Plugin;

/// The plugins folder and the config, as they were at one moment.
pub trait Deployment: Send + Sync {
    /// The plugins that have a file.
    fn plugins(&self) -> BTreeSet<Name>;

    /// It answers for any name, whether or not that has a file.
    fn source(&self, name: &Name) -> Arc<dyn PluginSource>;
}

/// What one plugin should be.
#[async_trait]
pub trait PluginSource: Any + Send + Sync {
    fn summary(&self) -> SourceSummary;

    /// Whether loading from the other would give the same plugin, with the same config.
    fn is_same_as(&self, other: &dyn PluginSource) -> bool;

    async fn read_file(&self) -> Result<PluginFile>;

    /// Loads this or a stored file with this source's config. It may reuse the compiled code of the
    /// plugin that is serving. An error says what is wrong in the author's terms.
    async fn load(
        &self,
        file: PluginFile,
        serving: Option<Arc<dyn Plugin>>,
    ) -> Result<Arc<dyn Plugin>>;
}

pub struct SourceSummary {
    pub file_name: String,
    pub has_file: bool,
    /// `None` if there is no file, or it cannot be read.
    pub version: Option<Version>,
    /// Whether the config has a table for the plugin.
    pub is_configured: bool,
}

#[derive(Clone)]
pub struct PluginFile {
    pub version: Version,
    pub bytes: Bytes,
}

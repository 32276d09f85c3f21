//! Follows the plugins folder and the config file, and tells the engine what is deployed.
//!
//! The engine decides what to do about it. This is the only module that uses `notify`.

mod deployment;
mod scan;
mod watcher;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use andon_engine::{Deployment, Plugins, Stalls};
use andon_model::Name;
use andon_sandbox::{Sandbox, SandboxSettings, WasmPlugin};
use anyhow::Result;
use tokio::{task::block_in_place, time::timeout};

pub use self::scan::{Folder, Wanted};
use self::{deployment::Snapshot, watcher::FolderWatcher};
use crate::{
    allocator,
    config::{Config, ConfigFile},
};

const PRUNE_CACHE_EVERY: Duration = Duration::from_secs(60);
const READ_OTHER_HOSTS_WITHIN: Duration = Duration::from_secs(1);

pub struct PluginFolder {
    folder: Folder,
    config: Arc<Config>,
    sandbox: Arc<Sandbox>,
}

impl PluginFolder {
    /// Scans the folder for the first time.
    pub fn open(config: Arc<Config>) -> Result<Self> {
        let sandbox = Sandbox::new(SandboxSettings {
            memory_bytes: config.limits.memory.0 as usize,
            cache_folder: config.cache_folder(),
            release_memory: allocator::return_free_memory,
        })?;
        let mut folder = Folder::new(config.plugins_dir.clone());
        block_in_place(|| folder.scan())?;
        Ok(Self {
            folder,
            config,
            sandbox: Arc::new(sandbox),
        })
    }

    /// As of the last scan.
    pub fn deployment(&self) -> Arc<dyn Deployment> {
        Arc::new(Snapshot {
            folder: self.folder.clone(),
            config: self.config.clone(),
            sandbox: self.sandbox.clone(),
        })
    }

    /// Returns once every file has loaded or been refused, and goes on following the folder and the
    /// config.
    pub async fn start(
        self,
        config_file: ConfigFile,
        plugins: &Arc<Plugins>,
        stalls: &Stalls,
    ) -> Result<()> {
        plugins.start().await?;
        for name in self
            .config
            .plugins
            .keys()
            .filter(|name| !plugins.exists(name))
        {
            tracing::warn!(
                "[plugins.{name}] has no file in {} yet",
                self.config.plugins_dir.display()
            );
        }
        tokio::spawn(self.follow(config_file, plugins.clone(), stalls.clone()));
        plugins.until_loaded().await;
        Ok(())
    }

    async fn follow(mut self, mut config_file: ConfigFile, plugins: Arc<Plugins>, stalls: Stalls) {
        let mut watcher = FolderWatcher::new(self.config.plugins_dir.clone());
        let mut folder_stall = stalls.watch("reloading plugins");
        let mut config_stall = stalls.watch("reloading the config");
        let mut pruned = Instant::now();
        loop {
            watcher.until_next_look().await;
            // While the store is down the folder is still followed, and the gate reports the store.
            let _ = timeout(READ_OTHER_HOSTS_WITHIN, plugins.read_other_hosts()).await;
            self.config = config_file.refresh(&mut config_stall);
            folder_stall.check(self.deploy(&plugins).await);
            if pruned.elapsed() > PRUNE_CACHE_EVERY {
                self.prune_cache(&plugins);
                pruned = Instant::now();
            }
        }
    }

    async fn deploy(&mut self, plugins: &Plugins) -> Result<()> {
        block_in_place(|| self.folder.scan())?;
        plugins.deploy(self.deployment()).await
    }

    /// Keeps the compiled code of the versions that serve, or that a rollback can restore.
    fn prune_cache(&self, plugins: &Plugins) {
        let views = plugins.views().into_values();
        let versions = views
            .flat_map(|view| [view.version, view.previous])
            .flatten();
        self.sandbox.retain_cached(&versions.collect());
    }
}

/// Loads a plugin's file with no host around it.
pub async fn load_file(
    name: Name,
    wanted: Wanted,
    sandbox: Arc<Sandbox>,
) -> Result<Arc<WasmPlugin>> {
    let file = wanted.read_file().await?;
    sandbox
        .load(name, file, wanted.config, wanted.envelope, None)
        .await
}

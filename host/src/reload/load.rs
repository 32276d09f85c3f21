//! Finds the version that a plugin should serve: its file's if that loads, and else the last that did.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};

use super::{Wanted, folder::Wasm};
use crate::{
    event::Name,
    sandbox::{Account, Code, Plugin, Sandbox},
    store::{PluginRecord, Store, Version},
};

pub(super) enum Loaded {
    File(Arc<Plugin>, Wasm),
    /// The file is refused for this reason, and the last good version, if any, stands in.
    Refused(String, Option<Arc<Plugin>>),
    Missing,
}

/// All that one load needs, so that it can run beside the keeper and be dropped for a newer one.
pub(super) struct Load {
    pub name: Name,
    pub wanted: Wanted,
    pub record: Option<PluginRecord>,
    pub serving: Option<Arc<Plugin>>,
    pub sandbox: Arc<Sandbox>,
    pub account: Arc<Account>,
    pub store: Store,
}

impl Load {
    pub(super) async fn run(self) -> Loaded {
        let Some(file) = self.wanted.file.clone() else { return Loaded::Missing };
        let error = match self.file(file).await {
            Ok(loaded) => return loaded,
            Err(error) => format!("{error:#}"),
        };
        let last_good = match &self.record {
            Some(record) => self.stored(record.serving).await.ok(),
            None => None,
        };
        Loaded::Refused(error, last_good.or(self.serving))
    }

    async fn file(&self, file: Result<Wasm, String>) -> Result<Loaded> {
        let wasm = file.map_err(|error| anyhow!(error))?;
        let rolled_back = self.record.as_ref().and_then(|record| record.rolled_back);
        ensure!(
            rolled_back != Some(wasm.version),
            "version {} was rolled back; change the file, or accept it",
            wasm.version
        );
        let bytes = wasm.bytes.clone();
        Ok(Loaded::File(self.plugin(wasm.version, move || Ok(bytes)).await?, wasm))
    }

    pub(super) async fn stored(&self, version: Version) -> Result<Arc<Plugin>> {
        let store = self.store.clone();
        self.plugin(version, move || store.wasm(version)).await
    }

    async fn plugin(
        &self,
        version: Version,
        bytes: impl FnOnce() -> Result<bytes::Bytes> + Send + 'static,
    ) -> Result<Arc<Plugin>> {
        let compiled =
            self.serving.as_ref().map(|plugin| &plugin.grants.code).filter(|code| code.version == version).cloned();
        let sandbox = self.sandbox.clone();
        let code = move || compiled.map_or_else(|| sandbox.compile(&bytes()?, version), Ok);
        describe(self.name.clone(), self.wanted.clone(), self.account.clone(), code).await.map(Arc::new)
    }
}

/// Loads a plugin's file with no host around it.
pub async fn load_file(name: Name, wanted: Wanted, sandbox: Arc<Sandbox>) -> Result<Plugin> {
    let wasm = wanted.file.clone().context("there is no such file")?.map_err(|error| anyhow!(error))?;
    describe(name, wanted, sandbox.account(), move || sandbox.compile(&wasm.bytes, wasm.version)).await
}

/// Compiling is slow and `describe` may spin, so neither runs on the host's own threads.
async fn describe(
    name: Name,
    wanted: Wanted,
    account: Arc<Account>,
    code: impl FnOnce() -> Result<Code> + Send + 'static,
) -> Result<Plugin> {
    let runtime = tokio::runtime::Handle::current();
    let load = move || runtime.block_on(Plugin::load(name, code()?, wanted.config, wanted.envelope, account));
    tokio::task::spawn_blocking(load).await.context("the compiler failed on it")?
}

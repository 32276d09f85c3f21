//! Finds the version that a plugin should serve: its file's if that loads, and else the last that did.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::task::spawn_blocking;

use super::{
    Wanted,
    folder::{File, Wasm},
};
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
        let Some(file) = self.wanted.file.clone() else {
            return Loaded::Missing;
        };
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

    async fn file(&self, file: Result<File, String>) -> Result<Loaded> {
        let wasm = file.map_err(|error| anyhow!(error))?.read().await?;
        let rolled_back = self.record.as_ref().and_then(|record| record.rolled_back);
        ensure!(
            rolled_back != Some(wasm.version),
            "version {} was rolled back; change the file, or accept it",
            wasm.version
        );
        Ok(Loaded::File(self.plugin(wasm.clone()).await?, wasm))
    }

    pub(super) async fn stored(&self, version: Version) -> Result<Arc<Plugin>> {
        self.plugin(Wasm {
            version,
            bytes: self
                .store
                .blocking(move |store| store.wasm(version))
                .await?,
        })
        .await
    }

    async fn plugin(&self, wasm: Wasm) -> Result<Arc<Plugin>> {
        let code = match self.serving.as_ref().map(|plugin| &plugin.grants.code) {
            Some(code) if code.version == wasm.version => code.clone(),
            _ => compile(self.sandbox.clone(), wasm).await?,
        };
        describe(
            self.name.clone(),
            self.wanted.clone(),
            self.account.clone(),
            code,
        )
        .await
        .map(Arc::new)
    }
}

/// Loads a plugin's file with no host around it.
pub async fn load_file(name: Name, wanted: Wanted, sandbox: Arc<Sandbox>) -> Result<Plugin> {
    let wasm = wanted
        .file
        .clone()
        .context("there is no such file")?
        .map_err(|error| anyhow!(error))?
        .read()
        .await?;
    describe(
        name,
        wanted,
        sandbox.account(),
        compile(sandbox, wasm).await?,
    )
    .await
}

async fn compile(sandbox: Arc<Sandbox>, wasm: Wasm) -> Result<Code> {
    let turn = sandbox.turn_to_compile(wasm.bytes.len()).await;
    let compile = move || (sandbox.compile(&wasm.bytes, wasm.version), turn).0;
    spawn_blocking(compile)
        .await
        .context("the compiler failed on it")?
}

/// `describe` may spin, so it does not run on the host's own threads.
async fn describe(name: Name, wanted: Wanted, account: Arc<Account>, code: Code) -> Result<Plugin> {
    let runtime = tokio::runtime::Handle::current();
    spawn_blocking(move || {
        runtime.block_on(Plugin::load(
            name,
            code,
            wanted.config,
            wanted.envelope,
            account,
        ))
    })
    .await?
}

//! Loads plugins, and holds what they all share: the compiler and the memory budget.

use std::{any::Any, collections::HashSet, path::PathBuf, sync::Arc, thread, time::Duration};

use andon_engine::{Plugin, PluginFile};
use andon_model::{Envelope, Name, Version};
use anyhow::Result;
use foldhash::HashMap;
use parking_lot::Mutex;
use rustix::process::{Resource, getrlimit};
use tokio::task::spawn_blocking;
use wasmtime::Engine;

use crate::{
    compile::{Code, Compiler},
    config::PluginConfig,
    grants::Grants,
    memory::{Account, Budget},
    plugin::WasmPlugin,
};

/// How often a running guest is interrupted, so that it can be made to yield or to stop.
const TICK: Duration = Duration::from_millis(4);

pub struct SandboxSettings {
    /// For the instances of all plugins together.
    pub memory_bytes: usize,
    /// Where compiled code is kept between runs, if anywhere.
    pub cache_folder: Option<PathBuf>,
    /// Gives the memory that the calling thread has freed back to the operating system.
    pub release_memory: fn(),
}

pub struct Sandbox {
    compiler: Arc<Compiler>,
    budget: Arc<Budget>,
    /// By plugin, so that all its versions have one share of the budget between them.
    accounts: Mutex<HashMap<Name, Arc<Account>>>,
}

impl Sandbox {
    pub fn new(settings: SandboxSettings) -> Result<Self> {
        let engine = new_engine()?;
        start_ticking(&engine)?;
        let compiler = Compiler::new(engine, settings.cache_folder, settings.release_memory)?;
        Ok(Self {
            compiler: Arc::new(compiler),
            budget: Arc::new(Budget::new(settings.memory_bytes)),
            accounts: Mutex::default(),
        })
    }

    /// Compiles the file, unless `serving` is the same version, and asks the code to describe
    /// itself. An error says what is wrong in the author's terms.
    pub async fn load(
        &self,
        name: Name,
        file: PluginFile,
        config: PluginConfig,
        envelope: Envelope,
        serving: Option<Arc<dyn Plugin>>,
    ) -> Result<Arc<WasmPlugin>> {
        let code = match serving.and_then(|serving| code_of(&*serving)) {
            Some(code) if code.version == file.version => code,
            _ => self.compiler.clone().compile(file).await?,
        };
        let account = self.account(&name);

        // A guest may spin while it describes itself, so it does not run on the host's own threads.
        let runtime = tokio::runtime::Handle::current();
        let describe = async move {
            let grants = Grants::new(name, config, envelope, account)?;
            WasmPlugin::describe(code, grants).await.map(Arc::new)
        };
        spawn_blocking(move || runtime.block_on(describe)).await?
    }

    /// Drops the cached code of every other version.
    pub fn retain_cached(&self, versions: &HashSet<Version>) {
        self.compiler.retain_cached(versions);
    }

    fn account(&self, plugin: &Name) -> Arc<Account> {
        let new_account = || Arc::new(Account::new(self.budget.clone()));
        self.accounts
            .lock()
            .entry(plugin.clone())
            .or_insert_with(new_account)
            .clone()
    }
}

fn code_of(plugin: &dyn Plugin) -> Option<Code> {
    let plugin: &dyn Any = plugin;
    Some(plugin.downcast_ref::<WasmPlugin>()?.code().clone())
}

fn new_engine() -> Result<Engine> {
    let mut config = wasmtime::Config::new();
    config
        .epoch_interruption(true)
        .concurrency_support(false)
        .native_unwind_info(false);
    if getrlimit(Resource::As).current.is_some() {
        // Each memory would reserve 4 GiB of address space. Under `ulimit -v`, pay for bounds
        // checks instead.
        config
            .memory_reservation(0)
            .memory_reservation_for_growth(16 << 20)
            .memory_guard_size(64 << 10);
    }
    Ok(Engine::new(&config)?)
}

/// Advances wasmtime's epoch for as long as the engine lives.
fn start_ticking(engine: &Engine) -> Result<()> {
    let weak = engine.weak();
    thread::Builder::new()
        .name("andon-tick".into())
        .spawn(move || {
            while let Some(engine) = weak.upgrade() {
                engine.increment_epoch();
                drop(engine);
                thread::sleep(TICK);
            }
        })?;
    Ok(())
}

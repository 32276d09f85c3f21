//! Runs plugin code under limits. The only wasmtime.
//!
//! Whatever a guest does comes back as a [`Verdict`]; `Err` means that the host failed.

mod alerts;
mod cache;
mod cells;
mod compile;
mod effects;
mod imports;
mod instance;
mod log;
mod memory;
mod meter;
mod pace;
mod pool;
mod transactions;
mod trial;
mod verdict;

use std::{
    collections::BTreeMap,
    path::PathBuf,
    sync::{Arc, OnceLock},
    thread,
    time::Duration,
};

use anyhow::{Result, bail};
use rustix::process::{Resource, getrlimit};
use tokio::sync::Semaphore;
use wasmtime::{Engine, component::Linker};

pub use self::{
    alerts::request_to_clear,
    cells::Cells,
    compile::{COMPILE_THREAD, Code},
    effects::{Act, Effects, Emit},
    imports::timer_cell,
    instance::Instance,
    memory::Account,
    pool::Pool,
    transactions::{Committing, Transactions, ledger_scope, replayed_from},
    trial::{Trial, Trials},
    verdict::Verdict,
};
use self::{cache::Cache, imports::Guest, memory::Budget};
use crate::{
    config::{PluginConfig, Policy},
    event::{Envelope, EventId, Name, Subscription},
    sql,
};

mod wit {
    wasmtime::component::bindgen!({
        imports: {
            "andon:plugin/http.send": async | trappable,
            "andon:plugin/mail.send": async | trappable,
            "andon:plugin/sql.run": async | trappable,
            "andon:plugin/redis.command": async | trappable,
            default: trappable,
        },
        exports: { default: async },
    });
    pub use andon::plugin::*;
}

/// How often a running guest is checked on.
const TICK: Duration = Duration::from_millis(4);

pub struct Sandbox {
    engine: Engine,
    linker: Linker<Guest>,
    cache: Option<Cache>,
    budget: Arc<Budget>,
    /// For small files, and for large ones.
    compile_turns: [Arc<Semaphore>; 2],
}

/// What a plugin's calls are given and held to.
pub struct Grants {
    pub name: Name,
    pub code: Code,
    pub config: PluginConfig,
    pub envelope: Envelope,
    account: Arc<Account>,
    http: OnceLock<reqwest::Result<reqwest::Client>>,
    databases: BTreeMap<Name, Arc<sql::Pool>>,
    redis: BTreeMap<Name, imports::redis::Connection>,
}

/// One version of a plugin, with its config, ready to be called.
pub struct Plugin {
    pub grants: Arc<Grants>,
    /// The version as its author names it.
    pub label: String,
    pub subscriptions: Vec<Subscription>,
    pub policy: Policy,
}

impl Sandbox {
    pub fn new(memory_bytes: usize, cache_folder: Option<PathBuf>) -> Result<Self> {
        let mut config = wasmtime::Config::new();
        config
            .epoch_interruption(true)
            .concurrency_support(false)
            .native_unwind_info(false);
        if getrlimit(Resource::As).current.is_some() {
            // Under `ulimit -v`, pay for bounds checks in place of 4 GiB of address space a memory.
            config
                .memory_reservation(0)
                .memory_reservation_for_growth(16 << 20)
                .memory_guard_size(64 << 10);
        }
        let engine = Engine::new(&config)?;

        let weak = engine.weak();
        thread::Builder::new()
            .name("andon-tick".into())
            .spawn(move || {
                while weak.upgrade().inspect(Engine::increment_epoch).is_some() {
                    thread::sleep(TICK);
                }
            })?;
        let cache = cache_folder.map(|folder| Cache::new(folder, &engine));
        Ok(Self {
            linker: imports::linker(&engine)?,
            engine,
            cache,
            budget: Arc::new(Budget::new(memory_bytes)),
            compile_turns: [2, 2].map(|turns| Arc::new(Semaphore::new(turns))),
        })
    }

    /// A share of the memory budget, for all versions of one plugin.
    pub fn account(&self) -> Arc<Account> {
        Arc::new(Account::new(self.budget.clone()))
    }
}

impl Plugin {
    pub fn handles(&self, id: EventId) -> bool {
        id == EventId::TIMER || self.subscriptions.iter().any(|wanted| wanted.covers(id))
    }

    /// Asks the code to describe itself. An error says what is wrong in the author's terms.
    pub async fn load(
        name: Name,
        code: Code,
        config: PluginConfig,
        envelope: Envelope,
        account: Arc<Account>,
    ) -> Result<Self> {
        let timeout = config.timeout.0;
        let databases = config
            .sql
            .iter()
            .map(|(name, sql)| (name.clone(), sql::Pool::new(sql.clone(), timeout)))
            .collect();
        let redis = config.redis.iter().map(|(name, (server, _))| {
            Ok((
                name.clone(),
                imports::redis::Connection::new(server, timeout)?,
            ))
        });
        let (redis, http) = (redis.collect::<Result<_>>()?, OnceLock::new());
        let grants = Arc::new(Grants {
            name,
            code,
            config,
            envelope,
            account,
            http,
            databases,
            redis,
        });
        let manifest = match Instance::describe(grants.clone()).await? {
            Ok(manifest) => manifest,
            Err(failure) => bail!("it failed while describing itself: {}", failure.reason),
        };
        let mut subscriptions: Vec<_> = manifest
            .subscriptions
            .into_iter()
            .map(Subscription::from)
            .collect();
        subscriptions.sort_unstable();
        subscriptions.dedup();
        let policy = grants.config.policy(&manifest.defaults)?;
        Ok(Self {
            grants,
            label: log::cut(manifest.version, 100),
            subscriptions,
            policy,
        })
    }
}

/// Lets the host's own threads go first. Linux keeps a priority for each thread; elsewhere this does nothing.
pub fn lower_thread_priority(by: i32) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(by);
}

//! From a plugin's bytes to machine code, or to an error that its author can act on.

use std::{borrow::Cow, collections::HashSet, path::PathBuf, sync::Arc};

use andon_engine::PluginFile;
use andon_model::Version;
use anyhow::{Context, Error, Result, anyhow, bail, ensure};
use tokio::{sync::Semaphore, task::spawn_blocking};
use wasmtime::{
    Engine, Module,
    component::{Component, Linker},
};
use wit_component::ComponentEncoder;

use crate::{
    bindings as wit,
    cache::Cache,
    imports::{self, Guest},
};

/// The name of threads whose panic refuses a file and leaves the host running.
pub const COMPILE_THREAD: &str = "andon-compile";

const SMALL_BYTES: usize = 1 << 20;
const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
const HANDLER: &str = "andon:plugin/handler@";
const CONTRACT: &str = "0.1.";
const PROVIDED: [&str; 7] = [
    "andon:plugin/",
    "wasi:cli/",
    "wasi:clocks/",
    "wasi:filesystem/",
    "wasi:io/",
    "wasi:random/",
    "wasi:sockets/",
];

/// Compiling takes much memory, so only this many small files, and this many large, compile at
/// once.
const COMPILES_AT_ONCE: usize = 2;
/// How far the priority of a large file's compile is lowered.
const LARGE_FILE_NICENESS: i32 = 10;

/// One version's machine code, linked and ready to be instantiated.
#[derive(Clone)]
pub(crate) struct Code {
    pub version: Version,
    pub pre: wit::PluginPre<Guest>,
}

pub(crate) struct Compiler {
    engine: Engine,
    linker: Linker<Guest>,
    cache: Option<Cache>,
    /// Small files have permits of their own, so that they never queue behind large ones.
    small_permits: Arc<Semaphore>,
    large_permits: Arc<Semaphore>,
    release_memory: fn(),
}

impl Compiler {
    pub(crate) fn new(
        engine: Engine,
        cache_folder: Option<PathBuf>,
        release_memory: fn(),
    ) -> Result<Self> {
        Ok(Self {
            linker: imports::linker(&engine)?,
            cache: cache_folder.map(|folder| Cache::new(folder, &engine)),
            engine,
            small_permits: Arc::new(Semaphore::new(COMPILES_AT_ONCE)),
            large_permits: Arc::new(Semaphore::new(COMPILES_AT_ONCE)),
            release_memory,
        })
    }

    pub(crate) async fn compile(self: Arc<Self>, file: PluginFile) -> Result<Code> {
        let permits = if file.bytes.len() > SMALL_BYTES {
            &self.large_permits
        } else {
            &self.small_permits
        };
        let permit = permits.clone().acquire_owned().await?;
        let compile = move || {
            // The permit stays with the work, which goes on even if this future is dropped.
            let _permit = permit;
            self.compile_blocking(&file.bytes, file.version)
        };
        spawn_blocking(compile)
            .await
            .context("the compiler failed on it")?
    }

    /// Each compile has threads of its own.
    fn compile_blocking(&self, wasm: &[u8], version: Version) -> Result<Code> {
        let load = |code: &[u8]| {
            // SAFETY: these bytes were compiled just now, or by `Cache`'s checksum are those that
            // were.
            unsafe { Component::deserialize(&self.engine, code) }
        };
        if let Some(component) = self
            .cache
            .as_ref()
            .and_then(|cache| load(&cache.get(version)?).ok())
        {
            return self.link(&component, version);
        }
        let niceness = if wasm.len() > SMALL_BYTES {
            LARGE_FILE_NICENESS
        } else {
            0
        };
        let release_memory = self.release_memory;
        let threads = rayon::ThreadPoolBuilder::new()
            .thread_name(|_| COMPILE_THREAD.into())
            .start_handler(move |_| lower_thread_priority(niceness))
            .exit_handler(move |_| release_memory())
            .build()?;
        // As bytes, so that nothing which lives on is left scattered over the compiler's memory.
        let compiled = threads.install(|| {
            self.engine
                .precompile_component(&as_component(&self.engine, wasm)?)
                .map_err(|error| unreadable(error.into()))
        })?;
        let code = self.link(&load(&compiled)?, version)?;
        if let Some(cache) = &self.cache {
            cache.put(version, &compiled);
        }
        Ok(code)
    }

    /// Drops the cached code of every other version.
    pub(crate) fn retain_cached(&self, versions: &HashSet<Version>) {
        if let Some(cache) = &self.cache {
            cache.retain(versions);
        }
    }

    fn link(&self, component: &Component, version: Version) -> Result<Code> {
        let shape = component.component_type();
        match shape
            .exports(&self.engine)
            .find_map(|(name, _)| name.strip_prefix(HANDLER))
        {
            None => bail!(
                "it does not export andon:plugin/handler; in Rust, `handlers!` adds that export; \
                 in Python and JavaScript, `andon build` does"
            ),
            Some(built) => ensure!(
                built.starts_with(CONTRACT),
                "it was built for version {built} of plugin.wit, and this Andon has {CONTRACT}x: \
                 build it again"
            ),
        }
        let linked = self
            .linker
            .instantiate_pre(component)
            .and_then(wit::PluginPre::new);
        let pre = linked.map_err(|error| self.explain_link_error(component, &error))?;
        Ok(Code { version, pre })
    }

    fn explain_link_error(&self, component: &Component, error: &wasmtime::Error) -> Error {
        let is_provided = |name: &str| PROVIDED.iter().any(|prefix| name.starts_with(prefix));
        let shape = component.component_type();
        let missing = shape
            .imports(&self.engine)
            .map(|(name, _)| name)
            .find(|name| !is_provided(name));
        match missing {
            Some(name) if name.starts_with("wasi:http/") => anyhow!(
                "it imports {name}, which Andon does not provide: \
                 use the context's `http`, and with jco, --disable http fetch-event"
            ),
            Some(name) => anyhow!("it imports {name}, which Andon does not provide"),
            None => anyhow!("it does not match this Andon's plugin.wit: {error:#}"),
        }
    }
}

/// Wraps a core module, such as Rust builds with wit-bindgen, and leaves a component as it is.
fn as_component<'a>(engine: &Engine, wasm: &'a [u8]) -> Result<Cow<'a, [u8]>> {
    ensure!(!wasm.is_empty(), "the file is empty");
    ensure!(wasm.starts_with(MAGIC), "it is not WebAssembly");
    if !wasm.starts_with(CORE_MODULE) {
        return Ok(wasm.into());
    }
    // The encoder panics on a module that is cut short.
    Module::validate(engine, wasm).map_err(|error| unreadable(error.into()))?;
    let wrapped = ComponentEncoder::default()
        .module(wasm)
        .and_then(|mut encoder| encoder.encode());
    wrapped.map(Cow::Owned).map_err(|error| {
        let chain = format!("{error:#}");
        let import = chain
            .split_once("failed to resolve import `")
            .and_then(|(_, rest)| rest.split_once('`'));
        match import {
            Some((name, _)) if name.contains("wbindgen") => anyhow!(
                "it imports {name}: a dependency pulled in wasm-bindgen, which needs a browser; \
                 turn off its `js` or `wasm-bindgen` feature"
            ),
            Some((name, _)) if name.starts_with("wasi_snapshot") => {
                anyhow!(
                    "it was built for WASI 0.1; build for wasm32-unknown-unknown or wasm32-wasip2"
                )
            }
            Some((name, _)) => anyhow!("it imports {name}, which Andon does not provide"),
            None => unreadable(error),
        }
    })
}

fn unreadable(error: Error) -> Error {
    anyhow!("it is not whole, valid WebAssembly: {}", error.root_cause())
}

/// Lets the host's own threads go first. Linux keeps a priority for each thread; elsewhere this
/// does nothing.
pub fn lower_thread_priority(by: i32) {
    #[cfg(target_os = "linux")]
    let _ = rustix::process::nice(by);
}

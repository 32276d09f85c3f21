//! From a plugin's bytes to machine code, or to an error that its author can act on.

use std::{borrow::Cow, collections::HashSet};

use anyhow::{Error, Result, anyhow, bail, ensure};
use tokio::sync::OwnedSemaphorePermit;
use wasmtime::{Engine, Module, component::Component};
use wit_component::ComponentEncoder;

use super::{Sandbox, imports::Guest, lower_thread_priority, wit};
use crate::{allocator::return_free_memory, store::Version};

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

#[derive(Clone)]
pub struct Code {
    pub version: Version,
    pub(super) pre: wit::PluginPre<Guest>,
}

impl Sandbox {
    /// Compiling takes much memory, so only a few files compile at once. Small ones never queue behind large ones.
    pub async fn turn_to_compile(&self, bytes: usize) -> Option<OwnedSemaphorePermit> {
        self.compile_turns[usize::from(bytes > SMALL_BYTES)]
            .clone()
            .acquire_owned()
            .await
            .ok()
    }

    /// Blocks. Each compile has threads of its own.
    pub fn compile(&self, wasm: &[u8], version: Version) -> Result<Code> {
        let load = |code: &[u8]| {
            // SAFETY: these bytes were compiled just now, or by `Cache`'s checksum are those that were.
            unsafe { Component::deserialize(&self.engine, code) }
        };
        if let Some(component) = self
            .cache
            .as_ref()
            .and_then(|cache| load(&cache.get(version)?).ok())
        {
            return self.link(&component, version);
        }
        let patience = if wasm.len() > SMALL_BYTES { 10 } else { 0 };
        let threads = rayon::ThreadPoolBuilder::new()
            .thread_name(|_| COMPILE_THREAD.into())
            .start_handler(move |_| lower_thread_priority(patience))
            .exit_handler(|_| return_free_memory())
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
    pub fn retain_cached(&self, versions: &HashSet<Version>) {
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
                "it does not export andon:plugin/handler; in Rust, `handlers!` adds that export; in Python and JavaScript, `andon build` does"
            ),
            Some(built) => ensure!(
                built.starts_with(CONTRACT),
                "it was built for version {built} of plugin.wit, and this Andon has {CONTRACT}x: build it again"
            ),
        }
        let provided = |name: &str| PROVIDED.iter().any(|prefix| name.starts_with(prefix));
        let pre = self.linker.instantiate_pre(component).and_then(wit::PluginPre::new).map_err(|error| match shape
            .imports(&self.engine)
            .find(|(name, _)| !provided(name))
        {
            Some((name, _)) if name.starts_with("wasi:http/") => anyhow!(
                "it imports {name}, which Andon does not provide: use the context's `http`, and with jco, --disable http fetch-event"
            ),
            Some((name, _)) => anyhow!("it imports {name}, which Andon does not provide"),
            None => anyhow!("it does not match this Andon's plugin.wit: {error:#}"),
        })?;
        Ok(Code { version, pre })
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
        let import = chain.split_once("failed to resolve import `").and_then(|(_, rest)| rest.split_once('`'));
        match import {
            Some((name, _)) if name.contains("wbindgen") => anyhow!(
                "it imports {name}: a dependency pulled in wasm-bindgen, which needs a browser; turn off its `js` or `wasm-bindgen` feature"
            ),
            Some((name, _)) if name.starts_with("wasi_snapshot") => {
                anyhow!("it was built for WASI 0.1; build for wasm32-unknown-unknown or wasm32-wasip2")
            }
            Some((name, _)) => anyhow!("it imports {name}, which Andon does not provide"),
            None => unreadable(error),
        }
    })
}

fn unreadable(error: Error) -> Error {
    anyhow!("it is not whole, valid WebAssembly: {}", error.root_cause())
}

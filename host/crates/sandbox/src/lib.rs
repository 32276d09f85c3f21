//! Runs plugin code under limits. This is the only crate that uses wasmtime.
//!
//! A [`Sandbox`] loads a file as a [`WasmPlugin`], which the engine calls through its `Plugin` and
//! `Executor` traits. A guest reaches only what its [`PluginConfig`] grants. Whatever it does comes
//! back as a `Verdict`, so `Err` always means that the host failed.

mod bindings;
mod cache;
mod compile;
mod config;
mod executor;
mod grants;
mod imports;
mod instance;
mod ledger;
mod log;
mod memory;
mod meter;
mod plugin;
mod pool;
mod redis_connection;
mod sandbox;
pub mod spans;
mod stop;
mod transactions;
mod trial;
mod verdict;

pub use self::{
    compile::{COMPILE_THREAD, lower_thread_priority},
    config::{InstanceUse, Mail, PluginConfig, Redis, RedisGrant, RedisUrl},
    ledger::ledger_scope,
    plugin::WasmPlugin,
    sandbox::{Sandbox, SandboxSettings},
    trial::{Trial, Trials},
};

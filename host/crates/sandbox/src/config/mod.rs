//! The parts of the config that say what a plugin may do.
//!
//! The URLs of servers hold passwords, so nothing prints one.

mod mail;
mod plugin;
mod redis;

pub use self::{
    mail::Mail,
    plugin::{InstanceUse, PluginConfig},
    redis::{Redis, RedisGrant, RedisUrl},
};

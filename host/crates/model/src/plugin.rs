//! A plugin's versions, its status, and the commands that it takes.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use std::fmt;

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::Subscription;

/// The first eight bytes of the SHA-256 of a plugin's file.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Version(#[serde(with = "postcard::fixint::le")] pub u64);

impl Version {
    pub fn of(wasm: &[u8]) -> Self {
        let mut prefix = [0; 8];
        prefix.copy_from_slice(&Sha256::digest(wasm)[..8]);
        Self(u64::from_be_bytes(prefix))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:016x}", self.0)
    }
}

/// What is remembered of a plugin that has loaded at least once.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PluginRecord {
    pub serving: Version,
    pub standing: Standing,
    /// What a rollback restores.
    pub previous: Option<Version>,
    /// Refused until the file changes or an operator accepts it.
    pub rolled_back: Option<Version>,
    pub subscriptions: Vec<Subscription>,
    pub retired: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Standing {
    /// No success yet, or the breaker is open.
    Unproven,
    /// No success yet, and the version before was healthy.
    Probation,
    Healthy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum PluginStatus {
    #[default]
    Loading,
    Serving,
    Paused,
    /// Held, since its delayed events multiply without end.
    Runaway,
    BreakerOpen,
    Missing,
    Refused,
    Retired,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum PluginCommand {
    Pause,
    Resume,
    Rollback,
    /// Serve a file that was rolled back.
    Accept,
    Retire,
}

impl PluginCommand {
    pub fn changes_version(self) -> bool {
        !matches!(self, Self::Pause | Self::Resume)
    }
}

//! A sandbox for the verbs that load plugins with no host running.

use std::{path::PathBuf, sync::Arc};

use andon_sandbox::{Sandbox, SandboxSettings};
use anyhow::Result;

use crate::{allocator, config::Config};

pub(super) fn open(config: &Config, cache_folder: Option<PathBuf>) -> Result<Arc<Sandbox>> {
    let sandbox = Sandbox::new(SandboxSettings {
        memory_bytes: config.limits.memory.0 as usize,
        cache_folder,
        release_memory: allocator::return_free_memory,
    })?;
    Ok(Arc::new(sandbox))
}

//! Where a host keeps the machine code that it compiles from plugins.

use std::{
    env,
    path::{self, Path, PathBuf},
};

use rustix::fs::{Access, access};

use super::{Config, StorePlace};

impl Config {
    /// `None` if there is nowhere to keep it. Plugins are then compiled at every start.
    pub fn cache_folder(&self) -> Option<PathBuf> {
        let in_data_dir = self.data_dir.join("cache");
        if matches!(self.store, StorePlace::Folder(_)) {
            return Some(in_data_dir);
        }
        // With PostgreSQL nothing else is written to disk, and `data_dir` is beside the config:
        // often under /etc. systemd sets these two variables for a unit's `CacheDirectory=` and
        // `StateDirectory=`.
        let from_systemd = folder_in("CACHE_DIRECTORY").or_else(|| folder_in("STATE_DIRECTORY"));
        if let Some(folder) = from_systemd {
            return Some(folder.join("compiled"));
        }
        if can_write_to(&in_data_dir) {
            return Some(in_data_dir);
        }
        let user_cache =
            folder_in("XDG_CACHE_HOME").or_else(|| Some(env::home_dir()?.join(".cache")))?;
        Some(user_cache.join("andon/compiled"))
    }
}

/// The first folder that a variable lists.
fn folder_in(variable: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os(variable)?)
        .next()
        .filter(|folder| folder.is_absolute())
}

/// Whether the folder can be written, or else created.
fn can_write_to(folder: &Path) -> bool {
    let Ok(folder) = path::absolute(folder) else {
        return false;
    };
    let Some(existing) = folder.ancestors().find(|ancestor| ancestor.exists()) else {
        return false;
    };
    // root may write to a folder that is marked read-only, and should leave it alone all the same.
    let is_marked_writable = existing
        .metadata()
        .is_ok_and(|metadata| !metadata.permissions().readonly());
    is_marked_writable && access(existing, Access::WRITE_OK).is_ok()
}

//! Copies a store as of one commit, whether or not a host is running on it.

use std::{fs::File, path::Path};

use anyhow::{Context, Result, ensure};

use super::{FILE, create_folder, open_reader};

/// `to` becomes a store folder in its own right. Returns the size of the copy.
pub fn backup(from: &Path, to: &Path) -> Result<u64> {
    ensure!(
        from.join(FILE).exists(),
        "there is no store in {}",
        from.display()
    );
    ensure!(
        !to.join(FILE).exists(),
        "{} already holds a store; name a new folder",
        to.display()
    );
    create_folder(to).with_context(|| format!("cannot create {}", to.display()))?;

    let partial = tempfile::Builder::new()
        .prefix("partial-")
        .tempfile_in(to)?;
    let path = partial
        .path()
        .to_str()
        .context("the folder's name is not valid Unicode")?;
    open_reader(from)?.execute("VACUUM INTO ?", [path])?;
    partial.as_file().sync_all()?;
    let copy = partial.persist_noclobber(to.join(FILE))?;
    File::open(to)?.sync_all()?;
    Ok(copy.metadata()?.len())
}

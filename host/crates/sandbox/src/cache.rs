//! Keeps compiled code between runs. It is only a cache: whatever goes wrong, the plugin is
//! compiled again.

use std::{
    collections::HashSet,
    fs,
    hash::{Hash, Hasher},
    io::Write,
    path::PathBuf,
};

use andon_model::Version;
use anyhow::Result;
use wasmtime::Engine;
use xxhash_rust::xxh3::{Xxh3, xxh3_128};

pub(crate) struct Cache {
    folder: PathBuf,
    engine_hash: u64,
}

impl Cache {
    pub(crate) fn new(folder: PathBuf, engine: &Engine) -> Self {
        let mut hasher = Xxh3::new();
        engine.precompile_compatibility_hash().hash(&mut hasher);
        Self {
            folder,
            engine_hash: hasher.finish(),
        }
    }

    fn path(&self, version: Version) -> PathBuf {
        self.folder
            .join(format!("{version}-{:016x}", self.engine_hash))
    }

    pub(crate) fn get(&self, version: Version) -> Option<Vec<u8>> {
        let mut code = fs::read(self.path(version)).ok()?;
        let checksum = code.split_off(code.len().checked_sub(size_of::<u128>())?);
        (checksum == xxh3_128(&code).to_le_bytes()).then_some(code)
    }

    pub(crate) fn put(&self, version: Version, code: &[u8]) {
        let write = || -> Result<()> {
            fs::create_dir_all(&self.folder)?;
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(code)?;
            file.write_all(&xxh3_128(code).to_le_bytes())?;
            file.persist(self.path(version))?;
            Ok(())
        };
        if let Err(error) = write() {
            tracing::warn!(
                "cannot cache version {version}: {error:#}; \
                 it will be compiled again at the next start"
            );
        }
    }

    pub(crate) fn retain(&self, versions: &HashSet<Version>) {
        let wanted: HashSet<_> = versions.iter().map(|version| self.path(*version)).collect();
        for file in fs::read_dir(&self.folder).into_iter().flatten().flatten() {
            // A young file may belong to a version that is still being loaded.
            let age = file
                .metadata()
                .and_then(|file| file.modified())
                .ok()
                .and_then(|time| time.elapsed().ok());
            if !wanted.contains(&file.path()) && age.is_none_or(|age| age.as_secs() > 60) {
                let _ = fs::remove_file(file.path());
            }
        }
    }
}

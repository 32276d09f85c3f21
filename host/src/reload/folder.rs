//! What the plugins folder holds, and so what each plugin should be.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, Result, bail};
use bytes::Bytes;
use bytesize::ByteSize;
use tokio::sync::Semaphore;

use crate::{
    config::{Config, PluginConfig},
    event::{Envelope, Name, now_ms},
    store::Version,
};

const EXTENSION: &str = ".wasm";
const MAX_FILE: ByteSize = ByteSize::mib(256);
/// File times are coarse, so a file this young is read again even if they have not changed.
const YOUNG_SECONDS: i64 = 2;
/// Or a folder of many files would start a thread for each, and each thread keeps memory.
static READ_TURN: Semaphore = Semaphore::const_new(1);
const READ_TRIES: usize = 40;
const READ_AGAIN_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Wasm {
    pub version: Version,
    pub bytes: Bytes,
}

/// A file as it was when the folder was scanned. Its bytes are not kept, since they are seldom needed again.
#[derive(Clone, PartialEq)]
pub struct File {
    pub version: Version,
    path: PathBuf,
}

impl File {
    /// If the file has changed since, the next scan puts an end to this load. Or it changes back.
    pub(super) async fn read(&self) -> Result<Wasm> {
        for _ in 0..READ_TRIES {
            let (path, turn) = (self.path.clone(), READ_TURN.acquire().await?);
            match tokio::task::spawn_blocking(move || (read(&path), turn).0).await? {
                Ok(wasm) if wasm.version == self.version => return Ok(wasm),
                _ => tokio::time::sleep(READ_AGAIN_AFTER).await,
            }
        }
        bail!("it keeps changing")
    }
}

/// What the folder and the config say that one plugin should be.
#[derive(Clone, PartialEq)]
pub struct Wanted {
    pub file_name: String,
    /// `None` if there is no such file, and an error if it cannot be read.
    pub file: Option<Result<File, String>>,
    /// Whether the config has a table for it.
    pub is_configured: bool,
    pub config: PluginConfig,
    pub envelope: Envelope,
}

impl Wanted {
    /// The same plugin, from a file anywhere.
    pub fn with_file(self, path: &Path) -> Self {
        Self {
            file: path.exists().then(|| identify(path.to_owned())),
            ..self
        }
    }

    pub(super) fn version(&self) -> Option<Version> {
        Some(self.file.as_ref()?.as_ref().ok()?.version)
    }
}

type Stamp = (u64, u64, i64, i64);

pub struct Folder {
    path: PathBuf,
    files: BTreeMap<String, (Option<Stamp>, Result<File, String>)>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            files: BTreeMap::new(),
        }
    }

    /// Blocks. A folder that does not exist is empty.
    pub fn scan(&mut self) -> Result<()> {
        let entries = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            entries => entries.and_then(Iterator::collect),
        };
        let mut before = std::mem::take(&mut self.files);
        let entries = entries.inspect_err(|_| self.files = std::mem::take(&mut before));
        for entry in entries.with_context(|| format!("cannot read {}", self.path.display()))? {
            let Ok(name) = entry.file_name().into_string() else {
                continue;
            };
            let is_plugin = name.ends_with(EXTENSION) && !name.starts_with('.');
            let Some(file) = is_plugin
                .then(|| fs::metadata(entry.path()).ok())
                .flatten()
                .filter(Metadata::is_file)
            else {
                continue;
            };

            let old = file.ctime() + YOUNG_SECONDS < now_ms() / 1000;
            let stamp = old.then(|| (file.ino(), file.size(), file.ctime(), file.ctime_nsec()));
            let known = before
                .remove(&name)
                .filter(|(known, wasm)| old && *known == stamp && wasm.is_ok());
            self.files.insert(
                name,
                known.unwrap_or_else(|| (stamp, identify(entry.path()))),
            );
        }
        Ok(())
    }

    /// The names that files and the config give, with repeats.
    pub fn plugins(&self, config: &Config) -> impl Iterator<Item = Name> {
        let stems = self
            .files
            .keys()
            .filter_map(|name| name.strip_suffix(EXTENSION))
            .map(Name::from);
        stems.chain(config.plugins.keys().cloned())
    }

    pub fn wanted(&self, name: &str, config: &Config) -> Wanted {
        let plugin = config.plugins.get(name).cloned().unwrap_or_default();
        let file_name = plugin
            .file
            .clone()
            .unwrap_or_else(|| format!("{name}{EXTENSION}"));
        let file = self.files.get(&file_name).map(|(_, wasm)| wasm.clone());
        Wanted {
            file_name,
            file,
            is_configured: config.plugins.contains_key(name),
            config: plugin,
            envelope: config.envelope.clone(),
        }
    }
}

fn identify(path: PathBuf) -> Result<File, String> {
    Ok(File {
        version: read(&path)?.version,
        path,
    })
}

fn read(path: &Path) -> Result<Wasm, String> {
    if fs::metadata(path).is_ok_and(|file| file.size() > MAX_FILE.0) {
        return Err(format!("it is larger than {MAX_FILE}"));
    }
    let bytes = fs::read(path).map_err(|error| format!("it cannot be read: {error}"))?;
    Ok(Wasm {
        version: Version::of(&bytes),
        bytes: bytes.into(),
    })
}

//! What the plugins folder holds, and so what each plugin should be.

use std::{
    collections::BTreeMap,
    fs::{self, Metadata},
    io::ErrorKind,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
    time::Duration,
};

use andon_engine::PluginFile;
use andon_model::{Envelope, Name, Version, clock::now_ms};
use anyhow::{Context, Result, anyhow, bail};
use bytesize::ByteSize;
use tokio::sync::Semaphore;

use crate::config::{Config, PluginConfig};

const EXTENSION: &str = ".wasm";
const MAX_FILE: ByteSize = ByteSize::mib(256);
/// File times are coarse, so a file this young is read again even if they have not changed.
const YOUNG_SECONDS: i64 = 2;
/// Files are read one at a time. A folder of many would otherwise start a thread for each, and each
/// thread keeps memory.
static READ_PERMIT: Semaphore = Semaphore::const_new(1);
const READ_TRIES: usize = 40;
const READ_AGAIN_AFTER: Duration = Duration::from_millis(50);

/// A file as it was when the folder was scanned. Its bytes are not kept, since they are seldom
/// needed again.
#[derive(Clone, PartialEq)]
pub struct File {
    pub version: Version,
    path: PathBuf,
}

impl File {
    /// If the file has changed since the scan, this keeps trying: either the file changes back, or
    /// the next scan sees the change and this load is dropped.
    async fn read(&self) -> Result<PluginFile> {
        for _ in 0..READ_TRIES {
            let path = self.path.clone();
            let permit = READ_PERMIT.acquire().await?;
            let reading = tokio::task::spawn_blocking(move || {
                let _permit = permit;
                read(&path)
            });
            match reading.await? {
                Ok(file) if file.version == self.version => return Ok(file),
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

    pub(super) async fn read_file(&self) -> Result<PluginFile> {
        let file = self.file.clone().context("there is no such file")?;
        file.map_err(|error| anyhow!(error))?.read().await
    }

    pub(super) fn version(&self) -> Option<Version> {
        Some(self.file.as_ref()?.as_ref().ok()?.version)
    }
}

/// If this is the same as at the last scan, so are the file's contents.
#[derive(Clone, Copy, PartialEq)]
struct Stamp {
    inode: u64,
    size: u64,
    changed_seconds: i64,
    changed_nanos: i64,
}

impl Stamp {
    /// `None` while the file is too young for its times to show a further change.
    fn of(file: &Metadata) -> Option<Self> {
        let is_old = file.ctime() + YOUNG_SECONDS < now_ms() / 1000;
        is_old.then(|| Self {
            inode: file.ino(),
            size: file.size(),
            changed_seconds: file.ctime(),
            changed_nanos: file.ctime_nsec(),
        })
    }
}

#[derive(Clone)]
struct Entry {
    stamp: Option<Stamp>,
    file: Result<File, String>,
}

#[derive(Clone)]
pub struct Folder {
    path: PathBuf,
    files: BTreeMap<String, Entry>,
}

impl Folder {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            files: BTreeMap::new(),
        }
    }

    /// Blocks. A folder that does not exist is empty. After an error, the last scan still stands.
    pub fn scan(&mut self) -> Result<()> {
        let listing = match fs::read_dir(&self.path) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
            listing => listing.and_then(Iterator::collect),
        };
        let listing = listing.with_context(|| format!("cannot read {}", self.path.display()))?;
        let mut before = std::mem::take(&mut self.files);
        for listed in listing {
            let Ok(name) = listed.file_name().into_string() else {
                continue;
            };
            if !name.ends_with(EXTENSION) || name.starts_with('.') {
                continue;
            }
            let Some(metadata) = fs::metadata(listed.path()).ok().filter(Metadata::is_file) else {
                continue;
            };

            let stamp = Stamp::of(&metadata);
            let entry = match before.remove(&name) {
                Some(known) if stamp.is_some() && known.stamp == stamp && known.file.is_ok() => {
                    known
                }
                _ => Entry {
                    stamp,
                    file: identify(listed.path()),
                },
            };
            self.files.insert(name, entry);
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
        let file = self.files.get(&file_name).map(|entry| entry.file.clone());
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

fn read(path: &Path) -> Result<PluginFile, String> {
    if fs::metadata(path).is_ok_and(|file| file.size() > MAX_FILE.0) {
        return Err(format!("it is larger than {MAX_FILE}"));
    }
    let bytes = fs::read(path).map_err(|error| format!("it cannot be read: {error}"))?;
    Ok(PluginFile {
        version: Version::of(&bytes),
        bytes: bytes.into(),
    })
}

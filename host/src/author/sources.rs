//! Tells when a project's source has been saved. It polls the files, since not every file system
//! sends events.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const POLL_EVERY: Duration = Duration::from_millis(150);
const SOURCE_EXTENSIONS: [&str; 8] = ["rs", "py", "js", "mjs", "ts", "json", "toml", "wit"];
const IGNORED_NAMES: [&str; 5] = [
    "target",
    "node_modules",
    "__pycache__",
    "venv",
    "andon.toml",
];

type Stamps = BTreeMap<PathBuf, Stamp>;

#[derive(PartialEq)]
struct Stamp {
    modified: Option<SystemTime>,
    bytes: u64,
}

pub struct Sources {
    folder: PathBuf,
    stamps: Stamps,
}

impl Sources {
    pub fn new(folder: &Path) -> Self {
        Self {
            folder: folder.to_owned(),
            stamps: stamps(folder),
        }
    }

    /// Returns once they differ from the last time, and have stopped changing.
    pub async fn saved(&mut self) {
        let mut changed = false;
        loop {
            tokio::time::sleep(POLL_EVERY).await;
            let now = stamps(&self.folder);
            if now == self.stamps && changed {
                return;
            }
            changed |= now != self.stamps;
            self.stamps = now;
        }
    }
}

fn stamps(folder: &Path) -> Stamps {
    let mut found = Stamps::new();
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        let path = entry.path();
        if name.starts_with('.') || IGNORED_NAMES.contains(&name.as_str()) {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(stamps(&path));
        } else if path
            .extension()
            .is_some_and(|extension| SOURCE_EXTENSIONS.iter().any(|source| extension == *source))
            && let Ok(file) = fs::metadata(&path)
        {
            found.insert(
                path,
                Stamp {
                    modified: file.modified().ok(),
                    bytes: file.len(),
                },
            );
        }
    }
    found
}

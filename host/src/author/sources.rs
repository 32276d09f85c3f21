//! Tells when a project's source has been saved. It looks at the files, since not every file system sends events.

use std::{
    collections::BTreeMap,
    fs,
    path::{Path, PathBuf},
    time::{Duration, SystemTime},
};

const LOOK_EVERY: Duration = Duration::from_millis(150);
const SOURCE: [&str; 8] = ["rs", "py", "js", "mjs", "ts", "json", "toml", "wit"];
const NOT_SOURCE: [&str; 5] = [
    "target",
    "node_modules",
    "__pycache__",
    "venv",
    "andon.toml",
];

type Stamps = BTreeMap<PathBuf, (Option<SystemTime>, u64)>;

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
            tokio::time::sleep(LOOK_EVERY).await;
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
        let (name, path) = (
            entry.file_name().to_string_lossy().into_owned(),
            entry.path(),
        );
        if name.starts_with('.') || NOT_SOURCE.contains(&name.as_str()) {
            continue;
        }
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            found.extend(stamps(&path));
        } else if path
            .extension()
            .is_some_and(|extension| SOURCE.iter().any(|source| extension == *source))
            && let Ok(file) = fs::metadata(&path)
        {
            found.insert(path, (file.modified().ok(), file.len()));
        }
    }
    found
}

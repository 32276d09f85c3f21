//! Says when to look at the plugins folder again.
//!
//! File events only bring the next look forward. A timer does the rest, since some file systems send none.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const TIMER: Duration = Duration::from_millis(400);
/// Lets a quick writer finish.
const SETTLE: Duration = Duration::from_millis(10);

pub(super) struct Prompt {
    folder: PathBuf,
    changed: Arc<Notify>,
    /// A watch follows an inode, so a folder that has been replaced needs a new one.
    inode: Option<u64>,
    watcher: Option<RecommendedWatcher>,
}

impl Prompt {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            changed: Arc::default(),
            inode: None,
            watcher: None,
        }
    }

    pub(super) async fn next(&mut self) {
        let inode = fs::metadata(&self.folder).ok().map(|folder| folder.ino());
        if inode != self.inode {
            self.inode = inode;
            self.watcher = self
                .watch()
                .inspect_err(|error| tracing::debug!("cannot watch the plugins folder: {error}"))
                .ok();
        }
        if tokio::time::timeout(TIMER, self.changed.notified())
            .await
            .is_ok()
        {
            tokio::time::sleep(SETTLE).await;
        }
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let changed = self.changed.clone();
        // Not opens: our own reads would prompt us for ever.
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let mut watcher = RecommendedWatcher::new(move |_| changed.notify_one(), config)?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }
}

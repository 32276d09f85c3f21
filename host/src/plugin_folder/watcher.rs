//! Says when to look at the plugins folder again.
//!
//! File events only bring the next look forward. A timer does the rest, since some file systems
//! send none.

use std::{fs, os::unix::fs::MetadataExt, path::PathBuf, sync::Arc, time::Duration};

use notify::{EventKindMask, RecommendedWatcher, RecursiveMode, Watcher};
use tokio::sync::Notify;

const POLL_EVERY: Duration = Duration::from_millis(400);
/// Lets a quick writer finish.
const SETTLE: Duration = Duration::from_millis(10);

pub(super) struct FolderWatcher {
    folder: PathBuf,
    changed: Arc<Notify>,
    /// A watch follows an inode, so a folder that has been replaced needs a new one.
    inode: Option<u64>,
    watcher: Option<RecommendedWatcher>,
}

impl FolderWatcher {
    pub(super) fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            changed: Arc::default(),
            inode: None,
            watcher: None,
        }
    }

    pub(super) async fn until_next_look(&mut self) {
        let inode = fs::metadata(&self.folder).ok().map(|folder| folder.ino());
        if inode != self.inode {
            self.inode = inode;
            let watcher = self.watch();
            if let Err(error) = &watcher {
                tracing::debug!("cannot watch the plugins folder: {error}");
            }
            self.watcher = watcher.ok();
        }
        if tokio::time::timeout(POLL_EVERY, self.changed.notified())
            .await
            .is_ok()
        {
            tokio::time::sleep(SETTLE).await;
        }
    }

    fn watch(&self) -> notify::Result<RecommendedWatcher> {
        let changed = self.changed.clone();
        // Opens are left out, since each scan opens files, and would bring on the next.
        let config = notify::Config::default()
            .with_event_kinds(EventKindMask::CORE | EventKindMask::ACCESS_CLOSE);
        let mut watcher = RecommendedWatcher::new(move |_| changed.notify_one(), config)?;
        watcher.watch(&self.folder, RecursiveMode::NonRecursive)?;
        Ok(watcher)
    }
}

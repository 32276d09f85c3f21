//! Copies the write-ahead log into the database on a thread of its own.
//!
//! The writer still checkpoints when the log is long, since only that lets the log start over, but
//! it finds little left to copy, so no commit waits long.

use std::{path::Path, sync::mpsc, thread, time::Duration};

use anyhow::Result;
use rusqlite::Connection;

const PAUSE: Duration = Duration::from_millis(20);

pub(super) struct Checkpointer {
    wake: mpsc::SyncSender<()>,
    thread: thread::JoinHandle<()>,
}

impl Checkpointer {
    pub(super) fn start(file: &Path) -> Result<Self> {
        let db = Connection::open(file)?;
        let (wake, wakes) = mpsc::sync_channel(1);
        db.execute_batch("PRAGMA synchronous = FULL; PRAGMA checkpoint_fullfsync = ON;")?;
        let thread = thread::Builder::new()
            .name("andon-checkpoint".into())
            .spawn(move || {
                for () in wakes {
                    thread::sleep(PAUSE);
                    // If it fails, the log keeps everything, and the writer meets the same fault
                    // and reports it.
                    let _ = db.query_one("PRAGMA wal_checkpoint(PASSIVE)", [], |_| Ok(()));
                }
            })?;
        Ok(Self { wake, thread })
    }

    pub(super) fn wake(&self) {
        let _ = self.wake.try_send(());
    }

    /// Returns once its connection is closed.
    pub(super) fn stop(self) {
        drop(self.wake);
        let _ = self.thread.join();
    }
}

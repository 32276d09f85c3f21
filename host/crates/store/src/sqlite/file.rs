//! Makes the database file, checks that one which exists is a store, and leaves it whole at a clean
//! stop.

use std::{
    fs::{self, File},
    path::Path,
};

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

use super::{FILE, SqliteWriter, schema};

const WRITE_AHEAD_LOG: &str = "andon.db-wal";
const NEW_FILE: &str = "andon.db.new";

/// Makes an empty store if the folder has none. The file appears complete or not at all, so one
/// that has no tables can only be a damaged copy.
pub(super) fn create_if_missing(folder: &Path) -> Result<()> {
    if folder.join(FILE).exists() {
        return Ok(());
    }
    ensure!(
        !fs::metadata(folder.join(WRITE_AHEAD_LOG)).is_ok_and(|log| log.len() > 0),
        "it is damaged: {WRITE_AHEAD_LOG} is there, but {FILE} is not. Put that back, or empty \
         the folder to start afresh"
    );
    let new_file = folder.join(NEW_FILE);
    File::create(&new_file)?;
    let mut db = Connection::open(&new_file)?;
    db.execute_batch(
        "PRAGMA page_size = 8192; PRAGMA journal_mode = MEMORY; PRAGMA synchronous = FULL;",
    )?;
    schema::migrate(&mut db)?;
    drop(db);
    fs::rename(new_file, folder.join(FILE))?;
    Ok(File::open(folder)?.sync_all()?)
}

/// Refuses a file that is not a store. It reads only the file's head, so that a large store opens
/// at once.
pub(super) fn open_checked(folder: &Path) -> Result<Connection> {
    const WHAT_TO_DO: &str = "Restore a backup, or empty the folder to start afresh";
    let is_blank = || {
        format!(
            "it is damaged: {FILE} holds nothing, as when it is copied without {WRITE_AHEAD_LOG}. \
             {WHAT_TO_DO}"
        )
    };
    // SQLite would delete the write-ahead log of a file that has no bytes.
    ensure!(fs::metadata(folder.join(FILE))?.len() > 0, is_blank());

    let db = Connection::open(folder.join(FILE))?;
    let tables = db.query_one("SELECT count(*) FROM sqlite_schema", [], |row| {
        row.get::<_, u32>(0)
    });
    let tables = match tables {
        Err(error) if is_damage(&error) => {
            Err(error).context(format!("it is damaged. {WHAT_TO_DO}"))?
        }
        tables => tables?,
    };
    ensure!(tables > 0, is_blank());
    Ok(db)
}

fn is_damage(error: &rusqlite::Error) -> bool {
    use rusqlite::ErrorCode::{DatabaseCorrupt, NotADatabase};
    matches!(
        error.sqlite_error_code(),
        Some(DatabaseCorrupt | NotADatabase)
    )
}

impl SqliteWriter {
    /// Moves all of the write-ahead log into the database. SQLite deletes the log as its last
    /// connection closes.
    pub(super) fn close_file(self) -> Result<()> {
        self.checkpointer.stop();
        self.store.readers.lock().clear();
        let is_busy = self
            .db
            .query_one("PRAGMA wal_checkpoint(TRUNCATE)", [], |row| {
                row.get::<_, bool>(0)
            })?;
        ensure!(
            !is_busy,
            "another program is reading it, so {WRITE_AHEAD_LOG} still holds part of it"
        );
        self.db.close().map_err(|(_, error)| error.into())
    }
}

//! The embedded store: one SQLite file in WAL mode, synced at every commit, in a folder that one
//! host locks.

mod backup;
mod checkpoint;
mod dead;
mod export;
mod file;
mod filter;
mod maintenance;
mod read;
mod schema;
mod state;
mod uids;
mod unfinished;
mod write;

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use andon_engine::{PAGE_BYTES, Writer};
use andon_model::{Commit, Retention, Seq};
use anyhow::{Context, Result, bail, ensure};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Row, Rows};
use serde::de::DeserializeOwned;

pub use self::backup::backup;
pub(super) use self::export::Export;
use self::{checkpoint::Checkpointer, state::StateLog, uids::Uids};
use crate::CANNOT_READ;

const FILE: &str = "andon.db";
const IDLE_READERS: usize = 8;
/// Says that the store has gone to PostgreSQL.
const MOVED: &str = "moved";

pub struct Sqlite {
    id: u64,
    folder: PathBuf,
    readers: Mutex<Vec<Connection>>,
    uids: Uids,
    state_log: StateLog,
    _lock: File,
}

pub struct SqliteWriter {
    db: Connection,
    checkpointer: Checkpointer,
    store: Arc<Sqlite>,
    retention: Retention,
    budget_bytes: u64,
    commit_number: u64,
    last_seq: Seq,
    /// The dedup clock. It stands still while no events can arrive.
    clock_ms: i64,
    /// The moment when `clock_ms` was last brought up to date.
    clock_read: Instant,
}

impl Sqlite {
    pub fn open(
        folder: &Path,
        retention: Retention,
        budget_bytes: u64,
    ) -> Result<(Arc<Self>, SqliteWriter)> {
        ensure!(
            !folder.join(MOVED).exists(),
            "it has been moved to PostgreSQL: set `store` to that URL, or delete the file \
             `{MOVED}` to use it as it was then"
        );
        create_folder(folder)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => {
                bail!("another Andon is using it; each host needs a folder of its own")
            }
            locked => locked?,
        }

        file::create_if_missing(folder)?;
        let mut db = file::open_checked(folder)?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(
            "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 67108864;
             PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA foreign_keys = ON;",
        )?;
        schema::migrate(&mut db)?;
        let progress = |row: &Row| {
            Ok((
                number(row, 0)?,
                number(row, 1)?,
                number(row, 2)?,
                row.get(3)?,
            ))
        };
        let (id, commit_number, last_seq, clock_ms) =
            db.query_one("SELECT * FROM progress", [], progress)?;

        let store = Arc::new(Self {
            id,
            folder: folder.to_owned(),
            readers: Mutex::default(),
            uids: Uids::load(&db, clock_ms, retention.dedup.ms())?,
            state_log: StateLog::load(&db)?,
            _lock: lock,
        });
        let writer = SqliteWriter {
            db,
            checkpointer: Checkpointer::start(&folder.join(FILE))?,
            store: store.clone(),
            retention,
            budget_bytes,
            commit_number,
            last_seq,
            clock_ms,
            clock_read: Instant::now(),
        };
        Ok((store, writer))
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        self.with_reader(read).context(CANNOT_READ)
    }

    /// Lends a read-only connection. One that has failed is not used again.
    fn with_reader<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.readers.lock().pop();
        let db = idle.map_or_else(|| open_reader(&self.folder), Ok)?;
        let value = read(&db)?;
        let mut readers = self.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(db);
        }
        Ok(value)
    }
}

impl Writer for SqliteWriter {
    fn last_commit_number(&self) -> u64 {
        self.commit_number
    }

    fn last_seq(&self) -> Seq {
        self.last_seq
    }

    fn commit(&mut self, commit: &Commit) -> Result<Vec<usize>> {
        self.apply(commit).map(|()| Vec::new())
    }

    fn needs_maintenance(&self) -> bool {
        self.store.uids.is_full() || self.store.state_log.is_full()
    }

    fn maintain(&mut self, window_moves: bool) -> Result<bool> {
        self.run_maintenance(window_moves)
    }

    fn close(self: Box<Self>) -> Result<()> {
        self.close_file()
    }

    fn lack_of_room(&self) -> Result<Option<String>> {
        self.limit_reached()
    }
}

fn create_folder(folder: &Path) -> Result<()> {
    // Private: it holds events, and compiled code that the host runs.
    Ok(DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(folder)?)
}

fn open_reader(folder: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(folder.join(FILE), flags)?;
    db.set_prepared_statement_cache_capacity(32);
    Ok(db)
}

fn unpack<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(postcard::from_bytes(row.get_ref(column)?.as_blob()?)?)
}

fn text<'a>(row: &'a Row, column: usize) -> Result<&'a str> {
    Ok(row.get_ref(column)?.as_str()?)
}

fn number(row: &Row, column: usize) -> rusqlite::Result<u64> {
    row.get(column).map(i64::cast_unsigned)
}

/// Reads up to `most` rows, stopping early once they are large. The last column must be the large
/// one.
fn collect<T>(mut rows: Rows, most: usize, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    let mut items = Vec::new();
    let mut bytes = 0;
    while items.len() < most
        && bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        bytes += row
            .get_ref(row.as_ref().column_count() - 1)?
            .as_bytes()
            .map_or(0, <[u8]>::len);
        items.push(read(row)?);
    }
    Ok(items)
}

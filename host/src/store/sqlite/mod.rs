//! The embedded store: one SQLite file in WAL mode, synced at every commit, in a folder that one host locks.

mod backup;
mod cells;
mod checkpoint;
mod dead;
mod filter;
mod read;
mod schema;
mod tidy;
mod uids;
mod write;

use std::{
    fs::{DirBuilder, File, TryLockError},
    os::unix::fs::DirBuilderExt,
    path::{Path, PathBuf},
    sync::Arc,
    time::Instant,
};

use anyhow::{Context, Result, bail};
use parking_lot::Mutex;
use rusqlite::{Connection, OpenFlags, Row, Rows};
use serde::{Serialize, de::DeserializeOwned};

pub use self::backup::backup;
use self::{cells::CellLog, checkpoint::Checkpointer, uids::Uids};
use super::Seq;
use crate::config::Retention;

const FILE: &str = "andon.db";
const IDLE_READERS: usize = 8;
const PAGE_BYTES: usize = 4 << 20;

/// Reads what has been committed. Every method blocks.
#[derive(Clone)]
pub struct Store(Arc<Shared>);

struct Shared {
    id: u64,
    folder: PathBuf,
    readers: Mutex<Vec<Connection>>,
    uids: Uids,
    cells: CellLog,
    _lock: File,
}

/// The one connection that writes.
pub struct Writer {
    db: Connection,
    checkpointer: Checkpointer,
    store: Store,
    retention: Retention,
    budget_bytes: u64,
    commit_number: u64,
    last_seq: Seq,
    clock_ms: i64,
    clock_read: Instant,
}

/// Up to `rows` rows whose number is above `after`, and fewer if they are large.
#[derive(Clone, Copy)]
pub struct Page {
    pub after: u64,
    pub rows: usize,
}

impl Page {
    /// For a list that runs backwards.
    fn before(self) -> i64 {
        i64::try_from(self.after).ok().filter(|after| *after > 0).unwrap_or(i64::MAX)
    }
}

impl Store {
    pub fn open(folder: &Path, retention: Retention, budget_bytes: u64) -> Result<(Self, Writer)> {
        create_folder(folder)?;
        let lock = File::create(folder.join("lock"))?;
        match lock.try_lock() {
            Err(TryLockError::WouldBlock) => bail!("another Andon is using it; each host needs a folder of its own"),
            locked => locked?,
        }

        let mut db = Connection::open(folder.join(FILE))?;
        db.set_prepared_statement_cache_capacity(64);
        db.execute_batch(
            "PRAGMA page_size = 8192; PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; PRAGMA fullfsync = ON;
             PRAGMA cache_size = -16384; PRAGMA journal_size_limit = 67108864; PRAGMA temp_store = MEMORY;
             PRAGMA wal_autocheckpoint = 4000; PRAGMA foreign_keys = ON;",
        )?;
        schema::migrate(&mut db)?;
        let progress = |row: &Row| Ok((number(row, 0)?, number(row, 1)?, number(row, 2)?, row.get(3)?));
        let (id, commit_number, last_seq, clock_ms) = db.query_one("SELECT * FROM progress", [], progress)?;

        let uids = Uids::load(&db, clock_ms, retention.dedup.ms())?;
        let (cells, checkpointer) = (CellLog::load(&db)?, Checkpointer::start(&folder.join(FILE))?);
        let store = Self(Arc::new(Shared {
            id,
            folder: folder.to_owned(),
            readers: Mutex::default(),
            uids,
            cells,
            _lock: lock,
        }));
        let clock_read = Instant::now();
        Ok((
            store.clone(),
            Writer { db, checkpointer, store, retention, budget_bytes, commit_number, last_seq, clock_ms, clock_read },
        ))
    }

    pub fn id(&self) -> u64 {
        self.0.id
    }

    /// Runs a read from async code.
    pub async fn blocking<T: Send + 'static>(
        &self,
        read: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.clone();
        tokio::task::spawn_blocking(move || read(&store)).await?
    }

    /// What [`Change::remember`](super::Change::remember) has set.
    pub async fn remembered<T: DeserializeOwned + Send + 'static>(&self, cell: super::Cell) -> Result<Option<T>> {
        self.blocking(move |store| Ok(store.cell("", &cell)?.map(|bytes| postcard::from_bytes(&bytes)).transpose()?))
            .await
    }

    fn read<T>(&self, read: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
        let idle = self.0.readers.lock().pop();
        let db = idle.map_or_else(|| open_reader(&self.0.folder), Ok)?;
        let value = read(&db).context("cannot read the store")?;
        let mut readers = self.0.readers.lock();
        if readers.len() < IDLE_READERS {
            readers.push(db);
        }
        Ok(value)
    }
}

impl Writer {
    /// The last commit's number, and the last job's.
    pub fn position(&self) -> (u64, Seq) {
        (self.commit_number, self.last_seq)
    }
}

fn create_folder(folder: &Path) -> Result<()> {
    // Private: it holds events, and compiled code that the host runs.
    Ok(DirBuilder::new().recursive(true).mode(0o700).create(folder)?)
}

fn open_reader(folder: &Path) -> Result<Connection> {
    let flags = OpenFlags::SQLITE_OPEN_READ_ONLY | OpenFlags::SQLITE_OPEN_NO_MUTEX;
    let db = Connection::open_with_flags(folder.join(FILE), flags)?;
    db.set_prepared_statement_cache_capacity(32);
    Ok(db)
}

fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(value, Vec::with_capacity(512))?)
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

/// Reads up to `most` rows, stopping early once they are large. The last column must be the large one.
fn collect<T>(mut rows: Rows, most: usize, read: impl Fn(&Row) -> Result<T>) -> Result<Vec<T>> {
    let (mut items, mut bytes) = (Vec::new(), 0);
    while items.len() < most
        && bytes < PAGE_BYTES
        && let Some(row) = rows.next()?
    {
        bytes += row.get_ref(row.as_ref().column_count() - 1)?.as_bytes().map_or(0, <[u8]>::len);
        items.push(read(row)?);
    }
    Ok(items)
}

//! The uid index: which events have been seen, and in which commits their history lies.
//!
//! Random uids in a B-tree would cost a page write each. So a commit appends its uids as one row of a
//! log, and now and then the log is sorted into a segment that never changes. Memory holds the log
//! and two bytes of filter for each older uid. A segment expires whole.

use std::collections::{BTreeSet, VecDeque};

use anyhow::Result;
use foldhash::HashSet;
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use super::{
    Sqlite,
    filter::{Filter, Probe},
    unpack,
};
use crate::{
    event::{EventId, Fingerprint},
    store::{Commit, Record},
};

const SEGMENT_ENTRIES: usize = 200_000;
/// Two blocks fill a page.
const BLOCK_ENTRIES: usize = 166;
/// A quiet log is sealed this many times per window, which bounds how long a uid outlives it.
const SEALS_PER_WINDOW: i64 = 16;

/// A fingerprint and a commit number, big-endian, so that bytes sort as the numbers do.
type Entry = [u8; 24];

pub(super) struct Uids {
    seen: Mutex<Seen>,
    log: Mutex<Log>,
}

struct Seen {
    /// Those in the log, and those claimed but not yet committed.
    recent: HashSet<Fingerprint>,
    /// Oldest first.
    segments: VecDeque<Segment>,
}

struct Segment {
    id: i64,
    clock_ms: i64,
    filter: Filter,
}

struct Log {
    entries: Vec<Entry>,
    began_ms: i64,
}

fn entry(fingerprint: Fingerprint, commit: u64) -> Entry {
    let words = [fingerprint.uid, fingerprint.rest, commit].map(u64::to_be_bytes);
    std::array::from_fn(|index| words.as_flattened()[index])
}

pub(super) fn parts(entry: &Entry) -> (Fingerprint, u64) {
    let word = |index: usize| u64::from_be_bytes(entry.as_chunks().0[index]);
    (
        Fingerprint {
            uid: word(0),
            rest: word(1),
        },
        word(2),
    )
}

pub(super) fn entries(commit: &Commit) -> Vec<Entry> {
    let fingerprints: HashSet<_> = commit
        .history
        .iter()
        .map(|record| record.fingerprint)
        .collect();
    fingerprints
        .into_iter()
        .map(|fingerprint| entry(fingerprint, commit.number))
        .collect()
}

impl Uids {
    pub(super) fn load(db: &Connection, clock_ms: i64, window_ms: i64) -> Result<Self> {
        let mut entries = Vec::new();
        let mut query = db.prepare("SELECT entries FROM uid_log")?;
        let mut rows = query.query([])?;
        while let Some(row) = rows.next()? {
            entries.extend_from_slice(row.get_ref(0)?.as_blob()?.as_chunks().0);
        }
        let segments = db
            .prepare(
                "SELECT id, clock_ms, filter FROM uid_segments WHERE clock_ms >= ? ORDER BY id",
            )?
            .query_and_then([clock_ms - window_ms], |row| {
                Ok(Segment {
                    id: row.get(0)?,
                    clock_ms: row.get(1)?,
                    filter: Filter::from_bytes(row.get_ref(2)?.as_blob()?),
                })
            })?
            .collect::<Result<_>>()?;
        let seen = Seen {
            recent: entries.iter().map(|entry| parts(entry).0).collect(),
            segments,
        };
        Ok(Self {
            seen: Mutex::new(seen),
            log: Mutex::new(Log {
                entries,
                began_ms: clock_ms,
            }),
        })
    }

    pub(super) fn committed(&self, entries: Vec<Entry>, clock_ms: i64) {
        let mut log = self.log.lock();
        if log.entries.is_empty() {
            log.began_ms = clock_ms;
        }
        log.entries.extend(entries);
    }

    pub(super) fn is_full(&self) -> bool {
        self.log.lock().entries.len() >= SEGMENT_ENTRIES
    }

    /// Turns the log into a segment if it is full or old, and forgets the segments that have left the window.
    pub(super) fn seal(&self, db: &mut Connection, clock_ms: i64, window_ms: i64) -> Result<()> {
        self.seen
            .lock()
            .segments
            .retain(|segment| segment.clock_ms >= clock_ms - window_ms);
        let full = self.is_full();
        let mut log = self.log.lock();
        if log.entries.is_empty()
            || !(full || clock_ms - log.began_ms > window_ms / SEALS_PER_WINDOW)
        {
            return Ok(());
        }
        log.entries.sort_unstable_by_key(parts);
        let filter = Filter::of(log.entries.iter().map(|entry| parts(entry).0));

        let transaction = db.transaction()?;
        transaction.execute(
            "INSERT INTO uid_segments (clock_ms, filter) VALUES (?, ?)",
            (clock_ms, filter.to_bytes()),
        )?;
        let id = transaction.last_insert_rowid();
        for block in log.entries.chunks(BLOCK_ENTRIES) {
            let row = (id, block.last(), block.as_flattened());
            transaction
                .prepare_cached("INSERT INTO uid_blocks VALUES (?, ?, ?)")?
                .execute(row)?;
        }
        transaction.execute("DELETE FROM uid_log", [])?;
        transaction.execute("UPDATE progress SET clock_ms = ?", [clock_ms])?;
        transaction.commit()?;

        self.seen.lock().segments.push_back(Segment {
            id,
            clock_ms,
            filter,
        });
        for chunk in log.entries.chunks(4096) {
            let mut seen = self.seen.lock();
            chunk
                .iter()
                .for_each(|entry| _ = seen.recent.remove(&parts(entry).0));
        }
        log.entries.clear();
        Ok(())
    }
}

impl Sqlite {
    pub fn claim(&self, fingerprint: Fingerprint) -> Result<bool> {
        let mut seen = self.uids.seen.lock();
        let probe = Probe::from(fingerprint);
        for segment in seen
            .segments
            .iter()
            .rev()
            .filter(|segment| segment.filter.may_hold(&probe))
        {
            let first = self.read(|db| {
                Ok(block_from(db, segment.id, entry(fingerprint, 0))?
                    .first()
                    .map(|entry| parts(entry).0))
            })?;
            if first == Some(fingerprint) {
                return Ok(false);
            }
        }
        Ok(seen.recent.insert(fingerprint))
    }

    pub fn history(&self, uid: &str) -> Result<Vec<Record>> {
        let uid = Fingerprint::new("", EventId(0), uid).uid;
        let commit_of = |entry: &Entry| {
            Some(parts(entry))
                .filter(|(found, _)| found.uid == uid)
                .map(|(_, commit)| commit)
        };
        let mut commits: BTreeSet<u64> = self
            .uids
            .log
            .lock()
            .entries
            .iter()
            .filter_map(commit_of)
            .collect();
        self.read(|db| {
            for segment in db
                .prepare_cached("SELECT id FROM uid_segments")?
                .query_map([], |row| row.get(0))?
            {
                let (segment, mut from) = (segment?, entry(Fingerprint { uid, rest: 0 }, 0));
                loop {
                    let block = block_from(db, segment, from)?;
                    commits.extend(block.iter().map_while(commit_of));
                    match block.last().map(parts) {
                        Some((last, commit)) if last.uid == uid => from = entry(last, commit + 1),
                        _ => break,
                    }
                }
            }
            let mut records = Vec::new();
            let mut query =
                db.prepare_cached("SELECT records FROM history WHERE commit_number = ?")?;
            for commit in commits {
                for all in query
                    .query_and_then([commit.cast_signed()], |row| unpack::<Vec<Record>>(row, 0))?
                {
                    records.extend(
                        all?.into_iter()
                            .filter(|record| record.fingerprint.uid == uid),
                    );
                }
            }
            Ok(records)
        })
    }
}

/// The first entry of a segment that is not below `from`, and the rest of its block.
fn block_from(db: &Connection, segment: i64, from: Entry) -> Result<Vec<Entry>> {
    let sql = "SELECT entries FROM uid_blocks WHERE segment = ? AND last_entry >= ? ORDER BY last_entry LIMIT 1";
    let block = db.prepare_cached(sql)?.query_one((segment, from), |row| {
        let entries: &[Entry] = row.get_ref(0)?.as_blob()?.as_chunks().0;
        Ok(entries[entries.partition_point(|entry| *entry < from)..].to_vec())
    });
    Ok(block.optional()?.unwrap_or_default())
}

//! The uid index: which events have been seen, and in which commits their history lies.
//!
//! Random uids in a B-tree would cost a page write each. So a commit appends its uids as one row of
//! a log, and now and then the log is sorted into a segment that never changes. Memory holds the
//! log and two bytes of filter for each older uid. A segment expires whole.
//!
//! An entry is either a claim, which starts a dedup window, or only points to history.

use std::collections::{BTreeSet, VecDeque, hash_map};

use andon_model::{Commit, EventId, Fingerprint, Record, Source, Step};
use anyhow::Result;
use foldhash::{HashMap, HashSet};
use parking_lot::Mutex;
use rusqlite::{Connection, OptionalExtension};

use super::{
    Sqlite,
    filter::{Filter, Probe},
    unpack,
};
use crate::write_set::claims;

const SEGMENT_ENTRIES: usize = 200_000;
/// Two blocks fill a page.
const BLOCK_ENTRIES: usize = 166;
/// A quiet log is sealed this many times per window, which bounds how long a uid outlives it.
const SEALS_PER_WINDOW: i64 = 16;
/// Takes the place of a fingerprint's `rest` in an entry that only points to history. The entry
/// is still found by its uid, but matches no event's fingerprint.
const HISTORY_ONLY: u64 = 0;
/// Takes the place of a commit's number while a claim is on its way to one.
const UNCOMMITTED: u64 = 0;

/// A fingerprint and a commit number, big-endian, so that bytes sort as the numbers do.
type Entry = [u8; 24];

pub(super) struct Uids {
    seen: Mutex<Seen>,
    log: Mutex<Log>,
}

struct Seen {
    /// The claims in the log and those not yet committed, each with the number of its commit.
    recent: HashMap<Fingerprint, u64>,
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

fn parts(entry: &Entry) -> (Fingerprint, u64) {
    let word = |index: usize| u64::from_be_bytes(entry.as_chunks().0[index]);
    (
        Fingerprint {
            uid: word(0),
            rest: word(1),
        },
        word(2),
    )
}

/// `None` if the entry only points to history.
pub(super) fn claimed_fingerprint(entry: &Entry) -> Option<Fingerprint> {
    let (fingerprint, _) = parts(entry);
    (fingerprint.rest != HISTORY_ONLY).then_some(fingerprint)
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
        let recent = entries
            .iter()
            .filter(|entry| claimed_fingerprint(entry).is_some())
            .map(parts)
            .collect();
        let seen = Seen { recent, segments };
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

    /// Turns the log into a segment if it is full or old, and forgets the segments that have left
    /// the window.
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
        let claimed: Vec<_> = log.entries.iter().filter_map(claimed_fingerprint).collect();
        let filter = Filter::of(claimed.iter().copied());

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
        // In chunks, so that no claim waits long for the lock.
        for chunk in claimed.chunks(4096) {
            let mut seen = self.seen.lock();
            for fingerprint in chunk {
                seen.recent.remove(fingerprint);
            }
        }
        log.entries.clear();
        Ok(())
    }
}

impl Sqlite {
    pub(super) fn claim_uid(&self, fingerprint: Fingerprint) -> Result<bool> {
        let seen = &mut *self.uids.seen.lock();
        let hash_map::Entry::Vacant(claim) = seen.recent.entry(fingerprint) else {
            return Ok(false);
        };
        if self.is_in_segments(&seen.segments, fingerprint)? {
            return Ok(false);
        }
        claim.insert(UNCOMMITTED);
        Ok(true)
    }

    /// What a commit adds to the index: its fresh claims, and a pointer to the history for every
    /// other uid. It gives the same answer if the commit is tried again.
    pub(super) fn uid_entries(&self, commit: &Commit) -> Result<Vec<Entry>> {
        let mut indexed = HashSet::default();
        for record in claims(commit) {
            if self.commit_claim(record, commit.number)? {
                indexed.insert(record.fingerprint);
            }
        }
        for Record { fingerprint, .. } in &commit.history {
            if !indexed.contains(fingerprint) {
                indexed.insert(Fingerprint {
                    uid: fingerprint.uid,
                    rest: HISTORY_ONLY,
                });
            }
        }
        Ok(indexed
            .into_iter()
            .map(|fingerprint| entry(fingerprint, commit.number))
            .collect())
    }

    /// Gives the claim of an arrival to this commit, and returns `true`, unless an earlier commit
    /// within the window has it.
    fn commit_claim(&self, received: &Record, commit: u64) -> Result<bool> {
        let seen = &mut *self.uids.seen.lock();
        match seen.recent.entry(received.fingerprint) {
            hash_map::Entry::Occupied(mut claim) => {
                if *claim.get() == UNCOMMITTED {
                    claim.insert(commit);
                }
                Ok(*claim.get() == commit)
            }
            hash_map::Entry::Vacant(claim) => {
                // An emit has only just been made, so the writer need not search for it.
                let is_emit = matches!(
                    received.step,
                    Step::Received {
                        source: Source::Emit,
                        ..
                    }
                );
                if !is_emit && self.is_in_segments(&seen.segments, received.fingerprint)? {
                    return Ok(false);
                }
                claim.insert(commit);
                Ok(true)
            }
        }
    }

    fn is_in_segments(
        &self,
        segments: &VecDeque<Segment>,
        fingerprint: Fingerprint,
    ) -> Result<bool> {
        let probe = Probe::from(fingerprint);
        for segment in segments
            .iter()
            .rev()
            .filter(|segment| segment.filter.may_hold(&probe))
        {
            let block = self.with_reader(|db| block_from(db, segment.id, entry(fingerprint, 0)))?;
            if block.first().and_then(claimed_fingerprint) == Some(fingerprint) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub(super) fn history_of(&self, uid: &str) -> Result<Vec<Record>> {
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
                let segment = segment?;
                let mut from = entry(Fingerprint { uid, rest: 0 }, 0);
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
    let sql = "SELECT entries FROM uid_blocks
        WHERE segment = ? AND last_entry >= ? ORDER BY last_entry LIMIT 1";
    let block = db.prepare_cached(sql)?.query_one((segment, from), |row| {
        let entries: &[Entry] = row.get_ref(0)?.as_blob()?.as_chunks().0;
        Ok(entries[entries.partition_point(|entry| *entry < from)..].to_vec())
    });
    Ok(block.optional()?.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use andon_engine::{Store, Writer};
    use andon_model::{Event, Retention};
    use tempfile::TempDir;

    use super::{super::SqliteWriter, *};

    struct Fixture {
        store: Arc<Sqlite>,
        writer: SqliteWriter,
        event: Arc<Event>,
        folder: TempDir,
    }

    impl Fixture {
        /// A store with a window of ten hours, in which an event arrived and was sealed into a
        /// segment six hours ago.
        fn new() -> Self {
            let folder = tempfile::tempdir().unwrap();
            let (store, writer) = Self::open(&folder);
            let event = Arc::new(Event::new(EventId(1), "tenant".into(), None, String::new()));
            let mut fixture = Self {
                store,
                writer,
                event,
                folder,
            };
            assert!(fixture.claim());
            fixture.record(fixture.received(Source::Http));
            fixture.pass_hours(1);
            fixture.pass_hours(6);
            fixture
        }

        fn open(folder: &TempDir) -> (Arc<Sqlite>, SqliteWriter) {
            let retention = Retention {
                dedup: "10h".parse().unwrap(),
                ..Retention::default()
            };
            Sqlite::open(folder.path(), retention, u64::MAX).unwrap()
        }

        fn restart(self) -> Self {
            let Self {
                store,
                writer,
                event,
                folder,
            } = self;
            Box::new(writer).close().unwrap();
            drop(store);
            let (store, writer) = Self::open(&folder);
            Self {
                store,
                writer,
                event,
                folder,
            }
        }

        fn claim(&self) -> bool {
            self.store.claim(self.event.fingerprint()).unwrap()
        }

        fn received(&self, source: Source) -> Step {
            Step::Received {
                event: self.event.clone(),
                source,
            }
        }

        fn record(&mut self, step: Step) {
            let number = self.writer.last_commit_number() + 1;
            let history = vec![Record::new(&self.event, andon_model::clock::now_ms(), step)];
            self.writer
                .commit(&Commit {
                    number,
                    history,
                    ..Commit::default()
                })
                .unwrap();
        }

        fn pass_hours(&mut self, hours: i64) {
            self.writer.clock_ms += hours * 3_600_000;
            self.writer.maintain(false).unwrap();
        }

        fn steps_found(&self) -> usize {
            self.store.history(&self.event.uid).unwrap().len()
        }
    }

    #[test]
    fn a_discard_is_found_by_uid_but_does_not_extend_the_window() {
        let mut fixture = Fixture::new();
        fixture.record(Step::Discarded {
            id: 1,
            by: "ann".into(),
            why: "a test".into(),
        });
        assert_eq!(fixture.steps_found(), 2);
        let mut fixture = fixture.restart();
        fixture.pass_hours(1);
        assert!(!fixture.claim());

        fixture.pass_hours(4);
        assert_eq!(fixture.steps_found(), 2);
        assert!(fixture.claim());
    }

    #[test]
    fn only_an_arrival_after_the_window_starts_a_new_one() {
        let mut fixture = Fixture::new();
        fixture.record(fixture.received(Source::Replay));
        fixture.pass_hours(5);
        assert_eq!(fixture.steps_found(), 2);
        assert!(fixture.claim());

        fixture.record(fixture.received(Source::Http));
        assert!(!fixture.restart().claim());
    }
}

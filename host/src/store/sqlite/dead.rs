//! Finds dead letters.
//!
//! Each index lists ids in order, so a search hops between those of its filter until they agree on an
//! id. However the parts are combined, it reads little more than it finds.

use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};

use super::{PAGE_BYTES, Page, Sqlite, number, text};
use crate::{
    event::Name,
    store::{DeadFilter, DeadLetter, DeadSearch, Seq},
};

impl Sqlite {
    pub fn search_dead(&self, mut filter: DeadFilter) -> Result<DeadSearch> {
        filter.ids.iter_mut().for_each(|ids| ids.sort_unstable());
        let (first, last) = self.read(|db| {
            let bounds = |row: &Row| Ok((number(row, 0)?, number(row, 1)?));
            Ok(match (filter.since_ms, filter.until_ms) {
                (None, None) => db.query_one("SELECT 0, coalesce(max(id), 0) FROM dead", [], bounds)?,
                (since_ms, until_ms) => db.query_one(
                    "SELECT coalesce(min(+id), 0), coalesce(max(+id), 0) FROM dead INDEXED BY dead_by_time WHERE at_ms >= ? AND at_ms < ?",
                    (since_ms.unwrap_or(i64::MIN), until_ms.unwrap_or(i64::MAX)),
                    bounds,
                )?,
            })
        })?;
        Ok(DeadSearch {
            filter,
            first,
            last,
            last_of_epochs: Vec::new(),
        })
    }

    pub fn dead(&self, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
        let DeadFilter {
            since_ms, until_ms, ..
        } = search.filter;
        let times = since_ms.unwrap_or(i64::MIN)..until_ms.unwrap_or(i64::MAX);
        self.read(|db| {
            let snapshot = db.unchecked_transaction()?;
            let (mut letters, mut bytes, mut from) = (
                Vec::new(),
                0,
                search.first.max(page.after.saturating_add(1)),
            );
            while letters.len() < page.rows
                && bytes < PAGE_BYTES
                && let Some(id) = search.next_id(&snapshot, from)?
            {
                if let Some((letter, size)) =
                    letter(&snapshot, id)?.filter(|(letter, _)| times.contains(&letter.at_ms))
                {
                    letters.push(letter);
                    bytes += size;
                }
                from = id + 1;
            }
            Ok(letters)
        })
    }

    pub fn dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>> {
        self.read(|db| Ok(letter(db, id)?.map(|(letter, _)| letter)))
    }
}

impl DeadSearch {
    /// The first id from `from` on that every index lists.
    fn next_id(&self, db: &Connection, mut from: Seq) -> Result<Option<Seq>> {
        let DeadFilter {
            ids,
            plugin,
            cause,
            tenant,
            key,
            uid,
            ..
        } = &self.filter;
        let cause = cause.map(|cause| Name::from(cause.to_string()));
        let all = [plugin, &cause, tenant, key, uid]
            .iter()
            .all(|part| part.is_none())
            .then(Name::default);
        let parts = [
            (
                "SELECT min(id) FROM dead INDEXED BY dead_by_uid WHERE uid = ? AND id >= ?",
                uid,
            ),
            (
                "SELECT min(id) FROM dead INDEXED BY dead_by_key WHERE key = ? AND id >= ?",
                key,
            ),
            (
                "SELECT min(id) FROM dead INDEXED BY dead_by_tenant WHERE tenant = ? AND id >= ?",
                tenant,
            ),
            (
                "SELECT min(id) FROM dead INDEXED BY dead_by_plugin WHERE plugin = ? AND id >= ?",
                plugin,
            ),
            (
                "SELECT min(id) FROM dead INDEXED BY dead_by_cause WHERE cause = ? AND id >= ?",
                &cause,
            ),
            ("SELECT min(id) FROM dead WHERE id >= ?2", &all),
        ];
        while from <= self.last {
            let candidate = from;
            if let Some(ids) = ids {
                from = ids
                    .get(ids.partition_point(|id| *id < from))
                    .copied()
                    .unwrap_or(Seq::MAX);
            }
            for (sql, value) in parts
                .iter()
                .filter_map(|(sql, value)| Some((sql, value.as_deref()?)))
            {
                let bound = i64::try_from(from).unwrap_or(i64::MAX);
                let next = db
                    .prepare_cached(sql)?
                    .query_one((value, bound), |row| row.get::<_, Option<i64>>(0))?;
                from = next.map_or(Seq::MAX, i64::cast_unsigned);
            }
            if from == candidate {
                return Ok(Some(from));
            }
        }
        Ok(None)
    }
}

/// With its size.
fn letter(db: &Connection, id: Seq) -> Result<Option<(DeadLetter, usize)>> {
    let read = |row: &Row| {
        let (details, payload) = (row.get_ref(2)?.as_blob()?, row.get_ref(3)?.as_blob()?);
        Ok((
            DeadLetter::stored(id, text(row, 0)?, row.get(1)?, details, payload)?,
            details.len() + payload.len(),
        ))
    };
    let mut query =
        db.prepare_cached("SELECT plugin, at_ms, details, payload FROM dead WHERE id = ?")?;
    query
        .query_one([id.cast_signed()], |row| Ok(read(row)))
        .optional()?
        .transpose()
}

//! Finds dead letters.
//!
//! Each index lists ids in order, so a search hops between those of its filter until they agree on
//! an id. However the parts are combined, it reads little more than it finds.

use andon_engine::PAGE_BYTES;
use andon_model::{DeadFilter, DeadLetter, DeadSearch, Name, Page, Seq};
use anyhow::Result;
use rusqlite::{Connection, OptionalExtension, Row};

use super::{number, text};
use crate::encoding::unpack_dead_letter;

pub(super) fn search(db: &Connection, mut filter: DeadFilter) -> Result<DeadSearch> {
    if let Some(ids) = &mut filter.ids {
        ids.sort_unstable();
    }
    let bounds = |row: &Row| Ok((number(row, 0)?, number(row, 1)?));
    let (first, last) = match (filter.since_ms, filter.until_ms) {
        (None, None) => db.query_one("SELECT 0, coalesce(max(id), 0) FROM dead", [], bounds)?,
        (since_ms, until_ms) => db.query_one(
            "SELECT coalesce(min(+id), 0), coalesce(max(+id), 0) FROM dead INDEXED BY dead_by_time
             WHERE at_ms >= ? AND at_ms < ?",
            (since_ms.unwrap_or(i64::MIN), until_ms.unwrap_or(i64::MAX)),
            bounds,
        )?,
    };
    Ok(DeadSearch {
        filter,
        first,
        last,
        last_of_epochs: Vec::new(),
    })
}

pub(super) fn page(db: &Connection, search: &DeadSearch, page: Page) -> Result<Vec<DeadLetter>> {
    let DeadFilter {
        since_ms, until_ms, ..
    } = search.filter;
    let times = since_ms.unwrap_or(i64::MIN)..until_ms.unwrap_or(i64::MAX);
    let snapshot = db.unchecked_transaction()?;
    let mut letters = Vec::new();
    let mut bytes = 0;
    let mut from = search.first.max(page.after.saturating_add(1));
    while letters.len() < page.rows
        && bytes < PAGE_BYTES
        && let Some(id) = next_id(&snapshot, search, from)?
    {
        if let Some((letter, size)) = letter_and_size(&snapshot, id)?
            && times.contains(&letter.at_ms)
        {
            letters.push(letter);
            bytes += size;
        }
        from = id + 1;
    }
    Ok(letters)
}

pub(super) fn letter(db: &Connection, id: Seq) -> Result<Option<DeadLetter>> {
    Ok(letter_and_size(db, id)?.map(|(letter, _)| letter))
}

/// The first id from `from` on that every index of the search lists.
fn next_id(db: &Connection, search: &DeadSearch, mut from: Seq) -> Result<Option<Seq>> {
    let DeadFilter {
        ids,
        plugin,
        cause,
        tenant,
        key,
        uid,
        ..
    } = &search.filter;

    let cause = cause.map(|cause| Name::from(cause.to_string()));
    // With no other part, the table itself lists the ids.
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
    while from <= search.last {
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

fn letter_and_size(db: &Connection, id: Seq) -> Result<Option<(DeadLetter, usize)>> {
    let read = |row: &Row| {
        let details = row.get_ref(2)?.as_blob()?;
        let payload = row.get_ref(3)?.as_blob()?;
        let letter = unpack_dead_letter(id, text(row, 0)?, row.get(1)?, details, payload)?;
        Ok((letter, details.len() + payload.len()))
    };
    let mut query =
        db.prepare_cached("SELECT plugin, at_ms, details, payload FROM dead WHERE id = ?")?;
    query
        .query_one([id.cast_signed()], |row| Ok(read(row)))
        .optional()?
        .transpose()
}

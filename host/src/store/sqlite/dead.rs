//! Finds dead letters.

use anyhow::Result;
use rusqlite::{params_from_iter, types::Value};

use super::{Page, Store, collect, number, text, unpack};
use crate::{
    event::Name,
    store::{DeadFilter, DeadLetter, Seq},
};

impl Store {
    /// In order of id, which is the order in which their events arrived.
    pub fn dead(&self, filter: &DeadFilter, page: Page) -> Result<Vec<DeadLetter>> {
        let (rows, params) = matching(filter, page.after);
        self.read(|db| {
            let mut query =
                db.prepare_cached(&format!("SELECT id, plugin, at_ms, details, payload {rows} ORDER BY id"))?;
            collect(query.query(params_from_iter(params))?, page.rows, |row| {
                let (version, attempts_ms, failure) = unpack(row, 3)?;
                let plugin = Some(Name::from(text(row, 1)?)).filter(|name| !name.is_empty());
                let (id, at_ms, payload) = (number(row, 0)?, row.get(2)?, unpack(row, 4)?);
                Ok(DeadLetter { id, plugin, version, at_ms, attempts_ms, failure, payload })
            })
        })
    }

    /// No dead letter so far has a higher id.
    pub fn last_dead_id(&self) -> Result<Seq> {
        self.read(|db| Ok(db.query_one("SELECT coalesce(max(id), 0) FROM dead", [], |row| number(row, 0))?))
    }
}

/// `FROM … WHERE …`, and the values to bind.
fn matching(filter: &DeadFilter, after: Seq) -> (String, Vec<Value>) {
    let name = |name: &Option<Name>| name.as_ref().map(|name| Value::Text(name.to_string()));
    let ids = filter.ids.as_ref().map(|ids| Value::Text(serde_json::json!(ids).to_string()));
    // The narrowest first: its index is the one used.
    let parts = [
        ("id IN (SELECT value FROM json_each(?))", "NOT INDEXED", ids),
        ("uid = ?", "INDEXED BY dead_by_uid", name(&filter.uid)),
        ("key = ?", "INDEXED BY dead_by_key", name(&filter.key)),
        ("plugin = ?", "INDEXED BY dead_by_plugin", name(&filter.plugin)),
        ("tenant = ?", "INDEXED BY dead_by_tenant", name(&filter.tenant)),
        ("cause = ?", "INDEXED BY dead_by_cause", filter.cause.map(|cause| Value::Text(cause.to_string()))),
        ("at_ms >= ?", "", filter.since_ms.map(Value::Integer)),
        ("at_ms < ?", "", filter.until_ms.map(Value::Integer)),
        ("id > ?", "", Some(Value::Integer(after.cast_signed()))),
    ];
    let index = parts.iter().find(|(.., value)| value.is_some()).map_or("", |(_, index, _)| *index);
    let (conditions, params): (Vec<_>, _) = parts.into_iter().filter_map(|(sql, _, value)| Some((sql, value?))).unzip();
    (format!("FROM dead {index} WHERE {}", conditions.join(" AND ")), params)
}

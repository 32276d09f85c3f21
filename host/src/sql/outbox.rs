//! A producer's outbox table. It is always read from its start, so a row that commits late is found like any other.

use std::sync::Arc;

use super::{Fault, Pool, Value};
use crate::{config::Dialect, event::Body};

const PAGE_ROWS: usize = 2000;

impl Pool {
    /// The oldest rows that are committed, with their ids.
    pub async fn read_outbox(self: &Arc<Self>, table: &str) -> Result<Vec<(i64, Body)>, Fault> {
        let mut rows = PAGE_ROWS;
        let found = loop {
            match self.once(&format!("SELECT id, uid, event FROM {table} ORDER BY id LIMIT {rows}"), &[], rows).await {
                Err(Fault::TooLarge(_)) if rows > 1 => rows = rows.div_ceil(8),
                found => break found?,
            }
        };
        let message = |row: Vec<Value>| match <[Value; 3]>::try_from(row) {
            Ok([Value::Integer(id), Value::Text(uid), Value::Text(json) | Value::Json(json)]) => {
                Ok((id, Body { bytes: json.into(), message_id: Some(uid), ..Body::default() }))
            }
            _ => Err(Fault::Failed(
                "its rows must have an integer id, a text uid, and an event as text or JSON".to_owned(),
            )),
        };
        found.rows.into_iter().map(message).collect()
    }

    pub async fn delete_from_outbox(self: &Arc<Self>, table: &str, ids: &[i64]) -> Result<(), Fault> {
        let ids = ids.iter().map(i64::to_string).collect::<Vec<_>>().join(",");
        let (sql, ids) = match self.database.url.dialect {
            Dialect::Postgres => (format!("DELETE FROM {table} WHERE id = ANY (?)"), format!("{{{ids}}}")),
            // Row by row: a scan would wait for the rows of every transaction that is still open.
            Dialect::MySql => {
                let taken = "JSON_TABLE(?, '$[*]' COLUMNS (id BIGINT PATH '$')) AS taken";
                let sql = format!(
                    "DELETE box FROM {taken} STRAIGHT_JOIN {table} AS box FORCE INDEX (PRIMARY) ON box.id = taken.id"
                );
                (sql, format!("[{ids}]"))
            }
        };
        self.once(&sql, &[Value::Text(ids)], 0).await.map(drop)
    }
}

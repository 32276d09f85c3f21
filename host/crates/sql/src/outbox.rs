//! A producer's outbox table. It is always read from its start, so a row that commits late is found
//! like any other.

use std::sync::Arc;

use bytes::Bytes;

use crate::{Dialect, Fault, Pool, Value};

const PAGE_ROWS: usize = 2000;
/// Each is one arm of a UNION, and a very long one strains the server's parser.
const MYSQL_IDS_PER_DELETE: usize = 250;

#[derive(Hash)]
pub struct OutboxRow {
    /// `None` if it is not an integer. Such a row cannot be deleted.
    pub id: Option<i64>,
    /// `None` if it is NULL, or not text.
    pub uid: Option<String>,
    /// `None` if it is NULL, or not text, JSON or bytes.
    pub event: Option<Bytes>,
}

impl From<Vec<Value>> for OutboxRow {
    fn from(values: Vec<Value>) -> Self {
        let mut values = values.into_iter();
        let id = match values.next() {
            Some(Value::Integer(id)) => Some(id),
            _ => None,
        };
        let uid = match values.next() {
            Some(Value::Text(uid)) => Some(uid),
            Some(Value::Integer(uid)) => Some(uid.to_string()),
            _ => None,
        };
        let event = match values.next() {
            Some(Value::Text(json) | Value::Json(json)) => Some(json.into()),
            Some(Value::Bytes(bytes)) => Some(bytes.into()),
            _ => None,
        };
        Self { id, uid, event }
    }
}

impl Pool {
    /// The oldest rows that are committed.
    pub async fn read_outbox(self: &Arc<Self>, table: &str) -> Result<Vec<OutboxRow>, Fault> {
        let uid = match self.dialect() {
            // The driver would look up a type such as citext with a named statement, which a pooler
            // cannot keep.
            Dialect::Postgres => "uid::text",
            Dialect::MySql => "uid",
        };
        let mut rows = PAGE_ROWS;
        loop {
            match self
                .select(
                    &format!("SELECT id, {uid}, event FROM {table} ORDER BY id LIMIT {rows}"),
                    rows,
                )
                .await
            {
                Err(Fault::TooLarge(_)) if rows > 1 => rows = rows.div_ceil(8),
                found => return Ok(found?.into_iter().map(OutboxRow::from).collect()),
            }
        }
    }

    /// Fails if rows could not be deleted: the user lacks the right, or the server is read-only.
    pub async fn check_outbox(self: &Arc<Self>, table: &str) -> Result<(), Fault> {
        self.execute(&format!("DELETE FROM {table} WHERE 1 = 0"))
            .await
    }

    pub async fn delete_from_outbox(
        self: &Arc<Self>,
        table: &str,
        ids: &[i64],
    ) -> Result<(), Fault> {
        let ids: Vec<_> = ids.iter().map(i64::to_string).collect();
        let sql = match self.dialect() {
            Dialect::Postgres => format!(
                "DELETE FROM {table} WHERE id = ANY ('{{{}}}')",
                ids.join(",")
            ),
            Dialect::MySql => {
                let statements = ids
                    .chunks(MYSQL_IDS_PER_DELETE)
                    .map(|ids| mysql_delete(table, ids));
                statements.collect::<Vec<_>>().join("; ")
            }
        };
        self.execute(&sql).await
    }
}

/// A join looks each row up by its key. `id IN (…)` is a scan of ranges, which also locks rows
/// beside them, and so would wait for any producer's transaction that is still open.
fn mysql_delete(table: &str, ids: &[String]) -> String {
    let taken = format!("SELECT {} AS id", ids.join(" AS id UNION ALL SELECT "));
    format!(
        "DELETE box FROM ({taken}) AS taken STRAIGHT_JOIN {table} AS box FORCE INDEX (PRIMARY) ON box.id = taken.id"
    )
}

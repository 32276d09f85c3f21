//! `andon_calls`: a row in the plugin's own database, committed with the plugin's statements, that
//! says the call was made and what else it did. It bridges the gap until Andon's own commit.

use std::{fmt::Write, ops::Range, sync::Arc};

use tokio_postgres::types::Type;

use crate::{Dialect, Fault, Pool, Transaction, Value, connection::Connection};

const PAGE_ROWS: usize = 5000;
/// Up to this size, MySQL is sent the effects in hex, which doubles them but saves a round trip. It
/// is far below any `max_allowed_packet` that is used in practice.
const MAX_HEX_BYTES: usize = 4 << 10;
/// More than the statement that inserts a row takes beside its effects.
const INSERT_BYTES: usize = 256;

/// Names one job, in any store.
#[derive(Clone, Copy)]
pub struct CallId {
    /// Stands for the store and the plugin.
    pub scope: u64,
    pub seq: u64,
    /// Stands for the event, since a store that is restored from a backup uses numbers again.
    pub event: u64,
}

impl CallId {
    fn key(self) -> [i64; 3] {
        [self.scope, self.seq, self.event].map(u64::cast_signed)
    }
}

/// A row, as the sweep sees it.
#[derive(Clone, Copy)]
pub struct LedgerRow {
    pub seq: u64,
    /// It has no effects: its call had yet to commit in another database.
    pub is_partial: bool,
}

/// A row's age is measured on the database's clock alone, which is the same for every host.
fn now_ms(dialect: Dialect) -> &'static str {
    match dialect {
        Dialect::Postgres => "(extract(epoch FROM statement_timestamp()) * 1000)::bigint",
        Dialect::MySql => "(unix_timestamp() * 1000)",
    }
}

impl Transaction {
    /// Fails if the server could not take a record with this many bytes of effects.
    pub fn check_record_size(&self, bytes: usize) -> Result<(), Fault> {
        match self.connection() {
            Some(Connection::MySql(connection)) => connection.check_size(
                "the call's state, timers, emits and alerts",
                bytes + INSERT_BYTES,
            ),
            Some(Connection::Postgres(_)) | None => Ok(()),
        }
    }

    /// Returns false, and commits nothing, if the call has been recorded before.
    ///
    /// PostgreSQL can tell that a transaction has only read, which then needs no row, unless
    /// `always`.
    pub async fn commit_as(
        self,
        call: CallId,
        effects: Vec<u8>,
        always: bool,
    ) -> Result<bool, Fault> {
        let [scope, seq, event] = call.key();
        let at_ms = now_ms(self.dialect());
        let committed = self.end(async |connection| match connection {
            Connection::Postgres(connection) => {
                let sql = format!(
                    "INSERT INTO andon_calls SELECT $1, $2, $3, {at_ms}, $4
                     WHERE $5 OR txid_current_if_assigned() IS NOT NULL"
                );
                let params = [
                    (&Value::Integer(scope), Type::INT8),
                    (&Value::Integer(seq), Type::INT8),
                    (&Value::Integer(event), Type::INT8),
                    (&Value::Bytes(effects), Type::BYTEA),
                    (&Value::Boolean(always), Type::BOOL),
                ];
                connection.commit_after(&sql, &params).await
            }
            Connection::MySql(connection) if effects.len() <= MAX_HEX_BYTES => {
                let mut sql =
                    format!("INSERT INTO andon_calls VALUES ({scope}, {seq}, {event}, {at_ms}, x'");
                for byte in &effects {
                    let _ = write!(sql, "{byte:02x}");
                }
                connection.batch(&(sql + "'); COMMIT")).await
            }
            Connection::MySql(connection) => {
                let sql = format!("INSERT INTO andon_calls VALUES (?, ?, ?, {at_ms}, ?)");
                let params = [
                    Value::Integer(scope),
                    Value::Integer(seq),
                    Value::Integer(event),
                    Value::Bytes(effects),
                ];
                connection.query(&sql, &params, 0).await?;
                connection.batch("COMMIT").await
            }
        });
        match committed.await {
            // A deferred constraint of the plugin's own can fail the commit in the same way.
            Err(Fault::Duplicate(why))
                if why.contains("andon_calls") || why.contains("'PRIMARY'") =>
            {
                Ok(false)
            }
            committed => committed.map(|()| true),
        }
    }
}

impl Pool {
    /// What was recorded with a call, if it has been committed.
    pub async fn recorded(self: &Arc<Self>, call: CallId) -> Result<Option<Vec<u8>>, Fault> {
        let [scope, seq, event] = call.key();
        let sql = format!(
            "SELECT effects FROM andon_calls WHERE scope = {scope} AND seq = {seq} AND event = {event}"
        );
        let mut rows = self.select(&sql, 1).await?;
        Ok(match rows.pop().and_then(|mut row| row.pop()) {
            Some(Value::Bytes(effects)) => Some(effects),
            _ => None,
        })
    }

    /// The next page of the rows that are numbered within `seqs` and older than `age_ms`, in order.
    pub async fn old_records(
        self: &Arc<Self>,
        scope: u64,
        seqs: Range<u64>,
        age_ms: i64,
    ) -> Result<Vec<LedgerRow>, Fault> {
        let old = self.old_rows(scope, age_ms);
        let Range { start, end } = seqs;
        let sql = format!(
            "SELECT seq, length(effects) {old} AND seq >= {start} AND seq < {end} ORDER BY seq LIMIT {PAGE_ROWS}"
        );
        let rows = match self.select(&sql, PAGE_ROWS).await {
            // The first call creates it.
            Err(Fault::MissingTable(_)) => Vec::new(),
            rows => rows?,
        };
        let read = |row: Vec<Value>| match row[..] {
            [Value::Integer(seq), Value::Integer(bytes)] => Ok(LedgerRow {
                seq: seq.cast_unsigned(),
                is_partial: bytes == 0,
            }),
            _ => Err(Fault::Failed(
                "its seq must be a BIGINT, and its effects not null".to_owned(),
            )),
        };
        rows.into_iter().map(read).collect()
    }

    /// Deletes the rows with these numbers that are older than `age_ms`.
    pub async fn delete_records(
        self: &Arc<Self>,
        scope: u64,
        seqs: &[u64],
        age_ms: i64,
    ) -> Result<(), Fault> {
        let old = self.old_rows(scope, age_ms);
        let isolation = match self.dialect() {
            Dialect::Postgres => "",
            // Or it would lock the gap where new calls are recorded.
            Dialect::MySql => "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;",
        };
        for page in seqs.chunks(PAGE_ROWS) {
            let seqs = page
                .iter()
                .map(u64::to_string)
                .collect::<Vec<_>>()
                .join(",");
            self.execute(&format!("{isolation} DELETE {old} AND seq IN ({seqs})"))
                .await?;
        }
        Ok(())
    }

    fn old_rows(&self, scope: u64, age_ms: i64) -> String {
        let now_ms = now_ms(self.dialect());
        format!(
            "FROM andon_calls WHERE scope = {} AND at_ms < {now_ms} - {age_ms}",
            scope.cast_signed()
        )
    }
}

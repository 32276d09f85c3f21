//! `andon_calls`: a row in the plugin's own database, committed with the plugin's statements, that
//! says the call was made and what else it did. It bridges the gap until Andon's own commit.

use std::{fmt::Write, sync::Arc};

use super::{Connection, Fault, Pool, Transaction, Value};
use crate::{config::Dialect, event::now_ms};

const SWEEP_ROWS: u64 = 10_000;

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

/// Creates the table unless it is there. A user who may not create tables can still use one.
pub(super) async fn prepare(connection: &mut Connection, dialect: Dialect) -> Result<(), Fault> {
    const PROBE: &str = "SELECT 1 FROM andon_calls WHERE 1 = 0";
    if connection.end(PROBE).await.is_err() {
        let blob = if dialect == Dialect::Postgres { "BYTEA" } else { "LONGBLOB" };
        let columns = "scope BIGINT NOT NULL, seq BIGINT NOT NULL, event BIGINT NOT NULL, at_ms BIGINT NOT NULL";
        let create =
            format!("CREATE TABLE andon_calls ({columns}, effects {blob} NOT NULL, PRIMARY KEY (scope, seq, event))");
        // Another connection may have been first.
        let created = connection.end(&create).await;
        connection.end(PROBE).await.map_err(|fault| {
            let fault = created.err().unwrap_or(fault);
            Fault::Failed(format!("cannot create the table andon_calls: {fault}; create it, or set record = false"))
        })?;
    }
    if dialect == Dialect::MySql { connection.end("ROLLBACK").await } else { Ok(()) }
}

impl Transaction {
    /// Returns false, and commits nothing, if the call has been recorded before.
    ///
    /// PostgreSQL can tell that a transaction has only read, which then needs no row, unless `always`.
    pub async fn commit_as(self, call: CallId, effects: Vec<u8>, always: bool) -> Result<bool, Fault> {
        let ([scope, seq, event], at_ms) = (call.key(), now_ms());
        let committed = self.end(async |connection| match connection {
            Connection::Postgres(connection) => {
                let sql = "INSERT INTO andon_calls SELECT $1, $2, $3, $4, $5 WHERE $6 OR txid_current_if_assigned() IS NOT NULL";
                let [scope, seq, event, at_ms] = [scope, seq, event, at_ms].map(Value::Integer);
                connection.commit_after(sql, &[scope, seq, event, at_ms, Value::Bytes(effects), Value::Boolean(always)]).await
            }
            Connection::MySql(connection) => {
                let mut sql = format!("INSERT INTO andon_calls VALUES ({scope}, {seq}, {event}, {at_ms}, x'");
                effects.iter().for_each(|byte| _ = write!(sql, "{byte:02x}"));
                connection.end(&(sql + "'); COMMIT")).await
            }
        });
        match committed.await {
            // A deferred constraint of the plugin's own can fail the commit in the same way.
            Err(Fault::Duplicate(why)) if why.contains("andon_calls") || why.contains("'PRIMARY'") => Ok(false),
            committed => committed.map(|()| true),
        }
    }
}

impl Pool {
    /// What was recorded with a call, if it has been committed.
    pub async fn recorded(self: &Arc<Self>, call: CallId) -> Result<Option<Vec<u8>>, Fault> {
        let sql = "SELECT effects FROM andon_calls WHERE scope = ? AND seq = ? AND event = ?";
        let mut found = self.once(sql, &call.key().map(Value::Integer), 1).await?;
        Ok(match found.rows.pop().and_then(|mut row| row.pop()) {
            Some(Value::Bytes(effects)) => Some(effects),
            _ => None,
        })
    }

    /// Deletes the records of jobs below `seq` that were made before `before_ms`.
    pub async fn sweep(self: &Arc<Self>, scope: u64, seq: u64, before_ms: i64) -> Result<(), Fault> {
        let old = "FROM andon_calls WHERE scope = ? AND seq < ? AND at_ms < ?";
        let params = [scope.cast_signed(), seq.try_into().unwrap_or(i64::MAX), before_ms].map(Value::Integer);
        loop {
            let mut transaction = self.begin().await;
            let sql = match self.database.url.dialect {
                Dialect::Postgres => {
                    format!("DELETE FROM andon_calls WHERE ctid = ANY (ARRAY(SELECT ctid {old} LIMIT {SWEEP_ROWS}))")
                }
                Dialect::MySql => {
                    // Or it would lock the gap where new calls are recorded.
                    transaction.query("SET TRANSACTION ISOLATION LEVEL READ COMMITTED", &[], 0).await?;
                    format!("DELETE {old} ORDER BY scope, seq LIMIT {SWEEP_ROWS}")
                }
            };
            let deleted = transaction.query(&sql, &params, 0).await?.affected;
            transaction.commit().await?;
            if deleted < SWEEP_ROWS {
                return Ok(());
            }
        }
    }

    /// Runs one of the host's own statements as a transaction.
    pub(super) async fn once(
        self: &Arc<Self>,
        sql: &str,
        params: &[Value],
        max_rows: usize,
    ) -> Result<super::Rows, Fault> {
        let mut transaction = self.begin().await;
        let answer =
            tokio::time::timeout(self.timeout + 2 * super::CONNECT_WITHIN, transaction.query(sql, params, max_rows));
        let rows = answer.await.map_err(|_| Fault::Lost("the database does not answer".to_owned()))??;
        transaction.commit().await.map(|()| rows)
    }
}

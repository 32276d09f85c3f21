//! One connection to a service's schema.

use andon_sql::postgres::Session;
use anyhow::{Result, ensure};
use tokio_postgres::{Client, Row, Statement, types::ToSql};

/// The schema needs `gen_random_uuid`, which came with this version.
const OLDEST_VERSION: i32 = 13;

/// Every statement is written for an index, and tables grow faster than their statistics follow. So
/// the planner is left no other choice. No answer is given before a commit is synced, whatever the
/// server's default.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_sort = off; SET enable_hashjoin = off;
    SET enable_mergejoin = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false)
    WHERE current_setting('synchronous_commit') = 'off'";

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

/// Dropping it closes the socket, and so ends whatever it had begun.
pub struct Connection {
    session: Session,
    /// Stands for the server: the microsecond at which it started.
    pub(super) server: String,
}

impl Connection {
    /// Checks the server's version, and sets the session up for the store.
    pub(super) async fn configure(session: Session, schema: &str, label: &str) -> Result<Self> {
        let client = &session.client;
        let about = "SELECT current_setting('server_version_num')::int / 10000,
                     extract(epoch FROM pg_postmaster_start_time())::text";
        let about = client.query_typed_one(about, &[]).await?;
        let version: i32 = about.try_get(0)?;
        ensure!(
            version >= OLDEST_VERSION,
            "it is PostgreSQL {version}, and the store needs {OLDEST_VERSION} or later"
        );
        let settings =
            format!("SET application_name = '{label}'; SET search_path = {schema}; {SETTINGS}");
        client.batch_execute(&settings).await?;
        Ok(Self {
            session,
            server: about.try_get(1)?,
        })
    }

    pub fn client(&self) -> &Client {
        &self.session.client
    }

    pub async fn prepared(&self, sql: &str) -> Result<Statement> {
        Ok(self.session.prepare_cached(sql).await?)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let statement = self.prepared(sql).await?;
        Ok(self.client().query(&statement, params).await?)
    }
}

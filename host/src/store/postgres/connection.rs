//! One connection to a service's schema, and the schema itself.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{task::JoinSet, time::timeout};
use tokio_postgres::{Client, Row, Statement, types::ToSql};

use crate::{config::DatabaseUrl, sql::connect_postgres};

/// A store's version is the number of these that it has been through. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/001_initial.sql")];

const CONNECT_WITHIN: Duration = Duration::from_secs(5);

/// Every statement is written for an index, and tables grow faster than their statistics follow. So the planner is
/// left no other choice. No answer is given before a commit is synced, whatever the server's default.
const SETTINGS: &str = "
    SET enable_seqscan = off; SET enable_sort = off; SET enable_hashjoin = off; SET enable_mergejoin = off;
    SET jit = off; SET max_parallel_workers_per_gather = 0; SET default_transaction_isolation = 'read committed';
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off'";

pub type Params<'a> = &'a [&'a (dyn ToSql + Sync)];

#[derive(Clone)]
pub struct Address {
    url: DatabaseUrl,
    schema: String,
    /// What the server shows the connection as.
    pub label: String,
}

impl Address {
    pub fn new(url: &DatabaseUrl, service: &str) -> Self {
        let schema = format!("\"andon_{}\"", service.replace('"', "\"\""));
        Self { url: url.clone(), schema, label: "andon".to_owned() }
    }

    pub async fn connect(&self) -> Result<Connection> {
        let open = async {
            let (client, _socket) = connect_postgres(&self.url, &self.label).await?;
            client.batch_execute(&format!("SET search_path = {}; {SETTINGS}", self.schema)).await?;
            Ok(Connection { client, _socket, statements: Mutex::default() })
        };
        timeout(CONNECT_WITHIN, open).await.context("PostgreSQL does not answer")?
    }

    /// Begins a transaction that no other host's overlaps, and brings the schema up to this version in it.
    pub async fn begin_setup(&self) -> Result<Connection> {
        let db = self.connect().await?;
        db.client.batch_execute("BEGIN").await?;
        db.client.execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[&self.schema]).await?;
        let exists = "SELECT to_regnamespace($1) IS NOT NULL, to_regclass('version') IS NOT NULL";
        let exists = db.client.query_one(exists, &[&self.schema]).await?;
        // Asked first, since a user who owns the schema may not be allowed to create one.
        if !exists.get::<_, bool>(0) {
            db.client.batch_execute(&format!("CREATE SCHEMA {}", self.schema)).await?;
        }
        if !exists.get::<_, bool>(1) {
            db.client.batch_execute("CREATE TABLE version AS SELECT 0 AS number").await?;
        }
        let (found, latest) = (db.client.query_one("TABLE version", &[]).await?.get::<_, i32>(0), MIGRATIONS.len());
        ensure!(
            found as usize <= latest,
            "it has schema version {found}, and this Andon knows only {latest}: upgrade Andon"
        );
        for (version, sql) in (1..).zip(MIGRATIONS).skip(found as usize) {
            let step = db.client.batch_execute(&format!("{sql}; UPDATE version SET number = {version}")).await;
            step.with_context(|| format!("cannot migrate to schema version {version}"))?;
        }
        Ok(db)
    }
}

/// Dropping it closes the socket, and so ends whatever it had begun.
pub struct Connection {
    pub client: Client,
    _socket: JoinSet<()>,
    statements: Mutex<HashMap<String, Statement>>,
}

impl Connection {
    pub async fn prepared(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements.lock().insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    pub async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let statement = self.prepared(sql).await?;
        Ok(self.client.query(&statement, params).await?)
    }
}

/// A connection that is made when it is needed, and made again after any failure.
#[derive(Default)]
pub struct Line(Option<Connection>);

impl Line {
    pub async fn run<T>(
        &mut self,
        address: &Address,
        within: Duration,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let db = match self.0.take().filter(|db| !db.client.is_closed()) {
            Some(db) => db,
            None => address.connect().await?,
        };
        let value = timeout(within, work(&db)).await.context("PostgreSQL does not answer")??;
        self.0 = Some(db);
        Ok(value)
    }
}

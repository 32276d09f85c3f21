//! One connection to a service's schema, and the schema itself.

use std::{io, sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, bail, ensure};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{
    task::JoinSet,
    time::{Instant, timeout},
};
use tokio_postgres::{Client, Row, Statement, error::SqlState, types::ToSql};

use crate::{
    config::DatabaseUrl,
    sql::{PostgresSession, Unreachable, connect_to_writable},
};

/// A store's version is the number of these that it has been through. A released one is never edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/001_initial.sql")];

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// How often a host asks again for a connection while the server has none to spare.
const ASK_AGAIN_EVERY: Duration = Duration::from_millis(250);
/// How long a running host waits for a second connection through a pooler, to see what mode that is in.
const POOLER_CHECK_WITHIN: Duration = Duration::from_secs(1);
/// The schema needs `gen_random_uuid`, which came with this version.
const OLDEST_VERSION: i32 = 13;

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
    /// The server of the newest connection. After a failover the old server may go on answering reads, from data
    /// that is out of date, so connections to any other are not used again.
    newest_server: Arc<Mutex<String>>,
}

impl Address {
    pub fn new(url: &DatabaseUrl, service: &str) -> Self {
        let schema = format!("\"andon_{}\"", service.replace('"', "\"\""));
        Self {
            url: url.clone(),
            schema,
            label: "andon".to_owned(),
            newest_server: Arc::default(),
        }
    }

    async fn connect(&self, phase: Phase) -> Result<Connection> {
        let open_one = |place: usize| async move {
            let session = PostgresSession::open(&self.url, place).await?;
            if !session.is_writable {
                bail!(io::Error::other("the server is read-only"));
            }
            if !session.is_direct {
                let checked = self.require_session_mode(&session.client, place);
                match phase {
                    Phase::Setup => checked.await?,
                    // In session mode, the pooler may have no session left for a second connection.
                    Phase::Running => match timeout(POOLER_CHECK_WITHIN, checked).await {
                        Ok(Err(error)) if !may_pass(&error) => return Err(error),
                        _ => {}
                    },
                }
            }
            self.configure(session).await
        };
        let db = connect_to_writable(&self.url, CONNECT_WITHIN, open_one, |_| true).await?;
        self.newest_server.lock().clone_from(&db.server);
        Ok(db)
    }

    /// The store's settings, prepared statements and fencing all rest on a connection keeping its server session.
    /// A pooler does not say what mode it is in. But in any other than session mode, two connections that take
    /// turns are soon given the same session, or one is given a second.
    async fn require_session_mode(&self, first: &Client, place: usize) -> Result<()> {
        let second = PostgresSession::open(&self.url, place).await?;
        let clients = [first, &second.client];
        let mut process_ids = [None, None];
        for turn in [0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1] {
            let process_id: i32 = clients[turn]
                .query_typed_one("SELECT pg_backend_pid()", &[])
                .await?
                .try_get(0)?;
            let first_seen = *process_ids[turn].get_or_insert(process_id);
            ensure!(
                process_id == first_seen && process_ids[0] != process_ids[1],
                "it is a pooler, such as PgBouncer, in transaction or statement mode, and the store needs sessions \
                 of its own: set pool_mode = session for its database, or connect to PostgreSQL itself"
            );
        }
        Ok(())
    }

    async fn configure(&self, session: PostgresSession) -> Result<Connection> {
        let PostgresSession { client, socket, .. } = session;
        let about = "SELECT current_setting('server_version_num')::int / 10000,
                     extract(epoch FROM pg_postmaster_start_time())::text";
        let about = client.query_typed_one(about, &[]).await?;
        let version: i32 = about.try_get(0)?;
        ensure!(
            version >= OLDEST_VERSION,
            "it is PostgreSQL {version}, and the store needs {OLDEST_VERSION} or later"
        );
        let Self { schema, label, .. } = self;
        let settings =
            format!("SET application_name = '{label}'; SET search_path = {schema}; {SETTINGS}");
        client.batch_execute(&settings).await?;
        Ok(Connection {
            client,
            _socket: socket,
            server: about.try_get(1)?,
            statements: Mutex::default(),
        })
    }

    /// Waits up to `patience` for a server that is up, but has no connection to spare.
    async fn connect_when_free(&self, patience: Duration) -> Result<Connection> {
        let began = Instant::now();
        loop {
            match self.connect(Phase::Running).await {
                Err(error) if is_full(&error) && began.elapsed() < patience => {}
                done => return done,
            }
            tokio::time::sleep(ASK_AGAIN_EVERY).await;
        }
    }

    /// Begins a transaction that no other host's overlaps, and brings the schema up to this version in it.
    pub async fn begin_setup(&self) -> Result<Connection> {
        let db = self.connect(Phase::Setup).await?;
        db.client.batch_execute("BEGIN").await?;
        db.client
            .execute(
                "SELECT pg_advisory_xact_lock(hashtext($1))",
                &[&self.schema],
            )
            .await?;
        let exists = "SELECT to_regnamespace($1) IS NOT NULL, to_regclass('version') IS NOT NULL";
        let exists = db.client.query_one(exists, &[&self.schema]).await?;
        // Asked first, since a user who owns the schema may not be allowed to create one.
        if !exists.get::<_, bool>(0) {
            db.client
                .batch_execute(&format!("CREATE SCHEMA {}", self.schema))
                .await?;
        }
        if !exists.get::<_, bool>(1) {
            db.client
                .batch_execute("CREATE TABLE version AS SELECT 0 AS number")
                .await?;
        }
        let (found, latest) = (
            db.client
                .query_one("TABLE version", &[])
                .await?
                .get::<_, i32>(0),
            MIGRATIONS.len(),
        );
        ensure!(
            found as usize <= latest,
            "it has schema version {found}, and this Andon knows only {latest}: upgrade Andon"
        );
        for (version, sql) in (1..).zip(MIGRATIONS).skip(found as usize) {
            let step = db
                .client
                .batch_execute(&format!("{sql}; UPDATE version SET number = {version}"))
                .await;
            step.with_context(|| format!("cannot migrate to schema version {version}"))?;
        }
        Ok(db)
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Setup,
    Running,
}

/// The error itself, or, if no server could be reached, the error of each.
fn each_failure(error: &Error) -> Vec<&Error> {
    match error.downcast_ref::<Unreachable>() {
        Some(unreachable) => unreachable.errors().collect(),
        None => vec![error],
    }
}

fn is_full(error: &Error) -> bool {
    each_failure(error).iter().any(|failure| {
        let code = failure.downcast_ref().and_then(tokio_postgres::Error::code);
        code == Some(&SqlState::TOO_MANY_CONNECTIONS)
    })
}

/// Whether waiting may mend it, as it would not a wrong password or certificate.
pub(super) fn may_pass(error: &Error) -> bool {
    each_failure(error)
        .iter()
        .flat_map(|failure| failure.chain())
        .any(|cause| {
            // A certificate that does not verify is invalid data.
            let is_network = cause
                .downcast_ref()
                .is_some_and(|io: &io::Error| io.kind() != io::ErrorKind::InvalidData);
            is_network || cause.downcast_ref().is_some_and(is_passing_refusal)
        })
}

fn is_passing_refusal(error: &tokio_postgres::Error) -> bool {
    /// PgBouncer gives one SQLSTATE for everything, so only its words tell a mistake in the URL.
    const POOLER_MISTAKES: [&str; 5] = [
        "authentication",
        "no such",
        "rejected",
        "SSL",
        "unsupported",
    ];
    let Some(refusal) = error.as_db_error() else {
        return error.is_closed();
    };
    let state = refusal.code().code();
    match state.get(..2) {
        Some("08") => !POOLER_MISTAKES
            .iter()
            .any(|words| refusal.message().contains(words)),
        // A deadlock; too many connections or too little memory; a lock, or a database that is closed for now;
        // a server that is starting or stopping.
        Some("40" | "53" | "55" | "57") => true,
        _ => *refusal.code() == SqlState::READ_ONLY_SQL_TRANSACTION,
    }
}

/// Dropping it closes the socket, and so ends whatever it had begun.
pub struct Connection {
    pub client: Client,
    _socket: JoinSet<()>,
    /// Stands for the server: the microsecond at which it started.
    server: String,
    statements: Mutex<HashMap<String, Statement>>,
}

impl Connection {
    pub async fn prepared(&self, sql: &str) -> Result<Statement> {
        if let Some(statement) = self.statements.lock().get(sql) {
            return Ok(statement.clone());
        }
        let statement = self.client.prepare(sql).await?;
        self.statements
            .lock()
            .insert(sql.to_owned(), statement.clone());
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
        let is_usable =
            |db: &Connection| !db.client.is_closed() && db.server == *address.newest_server.lock();
        let db = match self.0.take().filter(is_usable) {
            Some(db) => db,
            None => address.connect_when_free(within).await?,
        };
        let value = timeout(within, work(&db))
            .await
            .context("PostgreSQL does not answer")??;
        self.0 = Some(db);
        Ok(value)
    }
}

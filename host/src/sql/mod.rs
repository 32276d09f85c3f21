//! Other people's databases: pooled connections to PostgreSQL and MySQL, behind one set of values.

mod failover;
mod ledger;
mod mysql;
mod outbox;
mod postgres;
mod postgres_session;
mod statement;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{
    failover::{Unreachable, connect_to_writable},
    ledger::CallId,
    outbox::OutboxRow,
    postgres_session::PostgresSession,
};
use crate::config::{Database, Dialect};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Firewalls forget a connection that has long been quiet.
const IDLE_AT_MOST: Duration = Duration::from_secs(60);
/// A connection that only reads would never notice that a failover has left it on the old server.
const REUSE_AT_MOST: Duration = Duration::from_secs(300);
const MAX_RESULT_BYTES: usize = 8 << 20;

#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    Null,
    Boolean(bool),
    Integer(i64),
    Float(f64),
    Decimal(String),
    Text(String),
    Bytes(Vec<u8>),
    Json(String),
}

impl Value {
    /// The length of its text or bytes, if it has any.
    fn content_bytes(&self) -> usize {
        match self {
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => text.len(),
            Self::Bytes(bytes) => bytes.len(),
            Self::Null | Self::Boolean(_) | Self::Integer(_) | Self::Float(_) => 0,
        }
    }
}

#[derive(Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    pub affected: u64,
    bytes: usize,
}

impl Rows {
    fn push(&mut self, row: Vec<Value>, max_rows: usize) -> Result<(), Fault> {
        self.bytes += row
            .iter()
            .map(|value| 32 + value.content_bytes())
            .sum::<usize>();
        self.rows.push(row);
        if self.rows.len() > max_rows {
            Err(Fault::TooLarge(format!(
                "the result has more than {max_rows} rows (max_rows)"
            )))
        } else if self.bytes > MAX_RESULT_BYTES && self.rows.len() > 1 {
            Err(Fault::TooLarge(format!(
                "the result is larger than {}",
                ByteSize(MAX_RESULT_BYTES as u64)
            )))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// It may pass later, as after a deadlock.
    Failed(String),
    /// The server takes no writes, as the old one does after a failover.
    ReadOnly(String),
    MissingTable(String),
    /// The values themselves are at fault, or the statement is not allowed.
    Refused(String),
    Duplicate(String),
    TooLarge(String),
    /// The connection is gone, so a commit may or may not have happened.
    Lost(String),
}

impl Fault {
    /// Both databases give the standard's SQLSTATE.
    fn from_server(state: &str, message: &str, duplicate: bool) -> Self {
        let reason = format!("{message} (SQLSTATE {state})");
        match state.get(..2) {
            _ if duplicate => Self::Duplicate(reason),
            _ if state == "25006" => Self::ReadOnly(reason),
            _ if matches!(state, "42P01" | "42S02") => Self::MissingTable(reason),
            Some("22" | "23") => Self::Refused(reason),
            Some("08") => Self::Lost(reason),
            _ => Self::Failed(reason),
        }
    }

    /// Whether the same statement may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Failed(_) | Self::ReadOnly(_) | Self::MissingTable(_) | Self::Lost(_)
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why)
            | Self::ReadOnly(why)
            | Self::MissingTable(why)
            | Self::Refused(why)
            | Self::Duplicate(why)
            | Self::TooLarge(why)
            | Self::Lost(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Fault {}

enum Driver {
    Postgres(Box<postgres::Connection>),
    MySql(mysql::Connection),
}

struct Connection {
    driver: Driver,
    opened: Instant,
}

/// What is asked of a connection.
#[derive(Clone, Copy)]
enum Request<'a> {
    /// A plugin's statement. It begins a transaction, unless one is open.
    InTransaction {
        statement: &'a str,
        params: &'a [Value],
        max_rows: usize,
    },
    /// One of the host's own queries, which leaves no transaction open.
    Select { statement: &'a str, max_rows: usize },
    /// One of the host's own changes, which is committed at once.
    Execute { statement: &'a str },
}

/// One user's connections to one database. No two plugins share any, so none can keep another waiting.
pub struct Pool {
    database: Database,
    /// After this long, the server itself ends a statement, or a transaction whose host has gone silent.
    timeout: Duration,
    idle: Mutex<Vec<(Connection, Instant)>>,
    slots: Arc<Semaphore>,
}

impl Pool {
    pub fn new(database: Database, timeout: Duration) -> Arc<Self> {
        Arc::new(Self {
            slots: Arc::new(Semaphore::new(database.pool.get())),
            database,
            timeout,
            idle: Mutex::default(),
        })
    }

    pub fn records(&self) -> bool {
        self.database.record
    }

    /// Waits for a slot. Nothing is sent before the first statement.
    pub async fn begin(self: &Arc<Self>) -> Transaction {
        Transaction {
            pool: self.clone(),
            connection: None,
            _slot: self.slots.clone().acquire_owned().await.ok(),
        }
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < IDLE_AT_MOST);
        Some(idle.pop()?.0)
    }

    /// Closes the idle connections if the fault shows that they lead to a server that no longer takes writes.
    fn note(&self, fault: &Fault) {
        if matches!(fault, Fault::ReadOnly(_)) {
            self.idle.lock().clear();
        }
    }

    fn put_back(&self, connection: Connection) {
        let is_reusable = match &connection.driver {
            Driver::Postgres(postgres) => postgres.is_reusable(),
            Driver::MySql(_) => true,
        };
        if is_reusable && connection.opened.elapsed() < REUSE_AT_MOST {
            self.idle.lock().push((connection, Instant::now()));
        }
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let url = &self.database.url;
        let connected = match url.dialect {
            Dialect::Postgres => {
                let opened = postgres::Connection::open(url, self.timeout).await;
                opened.map(|connection| Driver::Postgres(connection.into()))
            }
            Dialect::MySql => mysql::Connection::open(url, self.timeout)
                .await
                .map(Driver::MySql),
        };
        let mut driver = connected.map_err(|error| Fault::Lost(format!("{error:#}")))?;
        if self.database.record {
            ledger::prepare(&mut driver, url.dialect).await?;
        }
        Ok(Connection {
            driver,
            opened: Instant::now(),
        })
    }

    /// Runs one of the host's own queries. Its values are written into it, so they must never come from outside.
    async fn select(
        self: &Arc<Self>,
        statement: &str,
        max_rows: usize,
    ) -> Result<Vec<Vec<Value>>, Fault> {
        Ok(self
            .run_alone(Request::Select {
                statement,
                max_rows,
            })
            .await?
            .rows)
    }

    /// Runs one of the host's own changes, and commits it.
    async fn execute(self: &Arc<Self>, statement: &str) -> Result<(), Fault> {
        self.run_alone(Request::Execute { statement })
            .await
            .map(drop)
    }

    async fn run_alone(self: &Arc<Self>, request: Request<'_>) -> Result<Rows, Fault> {
        let mut slot = self.begin().await;
        let answer =
            tokio::time::timeout(self.timeout + 2 * CONNECT_WITHIN, slot.send(request)).await;
        let rows = answer.map_err(|_| Fault::Lost("the database does not answer".to_owned()))??;
        if let Some(connection) = slot.connection.take() {
            self.put_back(connection);
        }
        Ok(rows)
    }
}

/// If it is dropped, its connection is closed, and so the server rolls it back.
pub struct Transaction {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Transaction {
    /// Runs a plugin's statement, which may only read and write rows. After a fault, it can only be rolled back.
    pub async fn run(&mut self, statement: &str, params: &[Value]) -> Result<Rows, Fault> {
        statement::check(statement)?;
        let statement = statement::bind(statement, params, self.pool.database.url.dialect)?;
        let max_rows = self.pool.database.max_rows;
        self.send(Request::InTransaction {
            statement: &statement,
            params,
            max_rows,
        })
        .await
    }

    async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
        let mut next = self
            .connection
            .take()
            .map(|own| (own, false))
            .or_else(|| Some((self.pool.take_idle()?, true)));
        loop {
            let (mut connection, was_idle) = match next.take() {
                Some(next) => next,
                None => (Box::pin(self.pool.connect()).await?, false),
            };
            let result = connection.driver.send(request).await;
            if let Err(fault) = &result {
                self.pool.note(fault);
            }
            match result {
                // The server has restarted or failed over since it was last used, and nothing has been done on it.
                Err(Fault::Lost(_) | Fault::ReadOnly(_)) if was_idle => continue,
                Err(Fault::Lost(_) | Fault::ReadOnly(_) | Fault::TooLarge(_)) => {}
                _ => self.connection = Some(connection),
            }
            return result;
        }
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.end(async |driver| match driver {
            Driver::Postgres(connection) => connection.commit().await,
            Driver::MySql(connection) => connection.batch("COMMIT").await,
        })
        .await
    }

    /// If this fails, the connection is closed, which rolls it back too.
    pub async fn roll_back(self) {
        let rolled_back = self.end(async |driver| match driver {
            Driver::Postgres(connection) => connection.roll_back().await,
            Driver::MySql(connection) => connection.batch("ROLLBACK").await,
        });
        let _ = rolled_back.await;
    }

    async fn end(
        mut self,
        end: impl AsyncFnOnce(&mut Driver) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(mut connection) = self.connection.take() else {
            return Ok(());
        };
        let answer = tokio::time::timeout(
            self.pool.timeout + CONNECT_WITHIN,
            end(&mut connection.driver),
        )
        .await;
        let ended = answer.map_err(|_| Fault::Lost("the database does not answer".to_owned()))?;
        match &ended {
            Ok(()) => self.pool.put_back(connection),
            Err(fault) => self.pool.note(fault),
        }
        ended
    }
}

impl Driver {
    async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
        match self {
            Self::Postgres(connection) => connection.send(request).await,
            Self::MySql(connection) => connection.send(request).await,
        }
    }
}

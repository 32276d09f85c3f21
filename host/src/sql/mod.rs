//! Other people's databases: pooled connections to PostgreSQL and MySQL, behind one set of values.

mod ledger;
mod mysql;
mod outbox;
mod postgres;
mod statement;

use std::{
    fmt,
    sync::Arc,
    time::{Duration, Instant},
};

use bytesize::ByteSize;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

pub use self::{ledger::CallId, postgres::connect as connect_postgres};
use crate::config::{Database, Dialect};

const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Firewalls forget a connection that has long been quiet.
const IDLE_AT_MOST: Duration = Duration::from_secs(60);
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

#[derive(Default)]
pub struct Rows {
    pub columns: Vec<String>,
    pub rows: Vec<Vec<Value>>,
    pub affected: u64,
    bytes: usize,
}

impl Rows {
    fn push(&mut self, row: Vec<Value>, max_rows: usize) -> Result<(), Fault> {
        let bytes = |value: &Value| match value {
            Value::Decimal(text) | Value::Text(text) | Value::Json(text) => 32 + text.len(),
            Value::Bytes(bytes) => 32 + bytes.len(),
            _ => 32,
        };
        self.bytes += row.iter().map(bytes).sum::<usize>();
        self.rows.push(row);
        if self.rows.len() > max_rows {
            Err(Fault::TooLarge(format!("the result has more than {max_rows} rows (max_rows)")))
        } else if self.bytes > MAX_RESULT_BYTES && self.rows.len() > 1 {
            Err(Fault::TooLarge(format!("the result is larger than {}", ByteSize(MAX_RESULT_BYTES as u64))))
        } else {
            Ok(())
        }
    }
}

#[derive(Clone, Debug)]
pub enum Fault {
    /// It may pass later, as after a deadlock or once a missing table is there.
    Failed(String),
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
            Some("22" | "23") => Self::Refused(reason),
            Some("08") => Self::Lost(reason),
            _ => Self::Failed(reason),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (Self::Failed(why) | Self::Refused(why) | Self::Duplicate(why) | Self::TooLarge(why) | Self::Lost(why)) =
            self;
        f.write_str(why)
    }
}

impl std::error::Error for Fault {}

enum Connection {
    Postgres(Box<postgres::Connection>),
    MySql(mysql::Connection),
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
        Transaction { pool: self.clone(), connection: None, _slot: self.slots.clone().acquire_owned().await.ok() }
    }

    fn take_idle(&self) -> Option<Connection> {
        let mut idle = self.idle.lock();
        idle.retain(|(_, since)| since.elapsed() < IDLE_AT_MOST);
        Some(idle.pop()?.0)
    }

    async fn connect(&self) -> Result<Connection, Fault> {
        let url = &self.database.url;
        let connect = async {
            Ok::<_, anyhow::Error>(match url.dialect {
                Dialect::Postgres => Connection::Postgres(postgres::Connection::open(url, self.timeout).await?.into()),
                Dialect::MySql => Connection::MySql(mysql::Connection::open(url, self.timeout).await?),
            })
        };
        let connected = tokio::time::timeout(CONNECT_WITHIN, connect).await.unwrap_or_else(|late| Err(late.into()));
        let host = url.url.host_str().unwrap_or("the database");
        let mut connection =
            connected.map_err(|error| Fault::Lost(format!("cannot connect to {host}: {}", error.root_cause())))?;
        if self.database.record {
            ledger::prepare(&mut connection, url.dialect).await?;
        }
        Ok(connection)
    }
}

/// If it is dropped, its connection is closed, and so the server rolls it back.
pub struct Transaction {
    pool: Arc<Pool>,
    connection: Option<Connection>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Transaction {
    /// Runs a plugin's statement, which may only read and write rows.
    pub async fn run(&mut self, statement: &str, params: &[Value]) -> Result<Rows, Fault> {
        statement::check(statement)?;
        self.query(statement, params, self.pool.database.max_rows).await
    }

    /// After a fault, it can only be rolled back.
    async fn query(&mut self, statement: &str, params: &[Value], max_rows: usize) -> Result<Rows, Fault> {
        let statement = statement::bind(statement, params, self.pool.database.url.dialect)?;
        let mut next = self.connection.take().map(|own| (own, false)).or_else(|| Some((self.pool.take_idle()?, true)));
        loop {
            let (mut connection, was_idle) = match next.take() {
                Some(next) => next,
                None => (Box::pin(self.pool.connect()).await?, false),
            };
            let result = connection.query(&statement, params, max_rows).await;
            match result {
                // The server has restarted since it was last used, and nothing has been done on it.
                Err(Fault::Lost(_)) if was_idle => continue,
                Err(Fault::Lost(_) | Fault::TooLarge(_)) => {}
                _ => self.connection = Some(connection),
            }
            return result;
        }
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.end(async |connection| connection.end("COMMIT").await).await
    }

    pub async fn roll_back(self) {
        let _ = self.end(async |connection| connection.end("ROLLBACK").await).await;
    }

    async fn end(mut self, end: impl AsyncFnOnce(&mut Connection) -> Result<(), Fault>) -> Result<(), Fault> {
        let Some(mut connection) = self.connection.take() else { return Ok(()) };
        let ended = tokio::time::timeout(self.pool.timeout + CONNECT_WITHIN, end(&mut connection)).await;
        ended.map_err(|_| Fault::Lost("the database does not answer".to_owned()))??;
        self.pool.idle.lock().push((connection, Instant::now()));
        Ok(())
    }
}

impl Connection {
    /// Begins a transaction, unless one is open.
    async fn query(&mut self, statement: &str, params: &[Value], max_rows: usize) -> Result<Rows, Fault> {
        match self {
            Self::Postgres(connection) => connection.query(statement, params, max_rows).await,
            Self::MySql(connection) => connection.query(statement, params, max_rows).await,
        }
    }

    /// Runs one of the host's own statements, after which no transaction is open.
    async fn end(&mut self, statement: &str) -> Result<(), Fault> {
        match self {
            Self::Postgres(connection) => connection.end(statement).await,
            Self::MySql(connection) => connection.end(statement).await,
        }
    }
}

//! A pool of connections to one database, and the transactions that borrow them.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::{
    Database, Dialect, Fault, Rows, Value,
    connection::Connection,
    request::Request,
    statement,
    timeouts::{CONNECT_WITHIN, IDLE_AT_MOST, REUSE_AT_MOST},
};

struct Pooled {
    connection: Connection,
    opened: Instant,
}

struct Idle {
    pooled: Pooled,
    since: Instant,
}

/// One user's connections to one database. No two plugins share any, so none can keep another
/// waiting.
pub struct Pool {
    database: Database,
    /// After this long, the server itself ends a statement, or a transaction whose host has gone
    /// silent.
    timeout: Duration,
    idle: Mutex<Vec<Idle>>,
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

    pub(crate) fn dialect(&self) -> Dialect {
        self.database.url.dialect
    }

    /// Whether a call's transaction also records the call in the ledger.
    pub fn records(&self) -> bool {
        self.database.record
    }

    /// Waits for a slot. Nothing is sent before the first statement.
    pub async fn begin(self: &Arc<Self>) -> Transaction {
        Transaction {
            pool: self.clone(),
            pooled: None,
            _slot: self.slots.clone().acquire_owned().await.ok(),
        }
    }

    fn take_idle(&self) -> Option<Pooled> {
        let mut idle = self.idle.lock();
        idle.retain(|idle| idle.since.elapsed() < IDLE_AT_MOST);
        Some(idle.pop()?.pooled)
    }

    /// Closes the idle connections if the fault shows that they lead to a server that no longer
    /// takes writes.
    fn close_idle_if_read_only(&self, fault: &Fault) {
        if matches!(fault, Fault::ReadOnly(_)) {
            self.idle.lock().clear();
        }
    }

    fn put_back(&self, pooled: Pooled) {
        if pooled.connection.is_reusable() && pooled.opened.elapsed() < REUSE_AT_MOST {
            self.idle.lock().push(Idle {
                pooled,
                since: Instant::now(),
            });
        }
    }

    async fn connect(&self) -> Result<Pooled, Fault> {
        let mut connection = Connection::open(&self.database.url, self.timeout).await?;
        if self.database.record {
            connection.ensure_ledger_table().await?;
        }
        Ok(Pooled {
            connection,
            opened: Instant::now(),
        })
    }

    /// Runs one of the host's own queries. Its values are written into it, so they must never come
    /// from outside.
    pub(crate) async fn select(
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
    pub(crate) async fn execute(self: &Arc<Self>, statement: &str) -> Result<(), Fault> {
        self.run_alone(Request::Execute { statement })
            .await
            .map(drop)
    }

    async fn run_alone(self: &Arc<Self>, request: Request<'_>) -> Result<Rows, Fault> {
        let mut slot = self.begin().await;
        let answer =
            tokio::time::timeout(self.timeout + 2 * CONNECT_WITHIN, slot.send(request)).await;
        let rows = answer.map_err(|_| no_answer())??;
        if let Some(pooled) = slot.pooled.take() {
            self.put_back(pooled);
        }
        Ok(rows)
    }
}

/// If it is dropped, its connection is closed, and so the server rolls it back.
pub struct Transaction {
    pool: Arc<Pool>,
    pooled: Option<Pooled>,
    _slot: Option<OwnedSemaphorePermit>,
}

impl Transaction {
    /// Runs a plugin's statement, which may only read and write rows. After a fault, it can only be
    /// rolled back.
    pub async fn run(&mut self, statement: &str, params: &[Value]) -> Result<Rows, Fault> {
        statement::check(statement)?;
        let statement = statement::bind(statement, params, self.dialect())?;
        let max_rows = self.pool.database.max_rows;
        self.send(Request::InTransaction {
            statement: &statement,
            params,
            max_rows,
        })
        .await
    }

    async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
        let mut was_idle = self.pooled.is_none();
        let mut existing = self.pooled.take().or_else(|| self.pool.take_idle());
        loop {
            let mut pooled = match existing.take() {
                Some(pooled) => pooled,
                None => {
                    was_idle = false;
                    Box::pin(self.pool.connect()).await?
                }
            };
            let result = pooled.connection.send(request).await;
            if let Err(fault) = &result {
                self.pool.close_idle_if_read_only(fault);
            }
            match result {
                // The server has restarted or failed over since it was last used, and nothing has
                // been done on it.
                Err(Fault::Lost(_) | Fault::ReadOnly(_)) if was_idle => continue,
                Err(Fault::Lost(_) | Fault::ReadOnly(_) | Fault::TooLarge(_)) => {}
                _ => self.pooled = Some(pooled),
            }
            return result;
        }
    }

    pub async fn commit(self) -> Result<(), Fault> {
        self.end(async |connection| connection.commit().await).await
    }

    /// If this fails, the connection is closed, which rolls it back too.
    pub async fn roll_back(self) {
        let _ = self
            .end(async |connection| connection.roll_back().await)
            .await;
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.pool.dialect()
    }

    /// `None` before the first statement, and after a fault that closed the connection.
    pub(crate) fn connection(&self) -> Option<&Connection> {
        self.pooled.as_ref().map(|pooled| &pooled.connection)
    }

    /// Runs `end`, which must commit or roll back. The connection returns to the pool only if that
    /// succeeds.
    pub(crate) async fn end(
        mut self,
        end: impl AsyncFnOnce(&mut Connection) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let Some(mut pooled) = self.pooled.take() else {
            return Ok(());
        };
        let answer = tokio::time::timeout(
            self.pool.timeout + CONNECT_WITHIN,
            end(&mut pooled.connection),
        )
        .await;
        let ended = answer.map_err(|_| no_answer())?;
        match &ended {
            Ok(()) => self.pool.put_back(pooled),
            Err(fault) => self.pool.close_idle_if_read_only(fault),
        }
        ended
    }
}

fn no_answer() -> Fault {
    Fault::Lost("the database does not answer".to_owned())
}

//! The pool of connections for everything but commits, heartbeats and changes of partitions.

use std::time::Duration;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::Semaphore;
use tokio_postgres::Row;

use super::{address::Address, connection::Params, lazy_connection::LazyConnection};

const CONNECTIONS: usize = 8;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

pub(super) struct Readers {
    address: Address,
    idle: Mutex<Vec<LazyConnection>>,
    permits: Semaphore,
}

impl Readers {
    pub(super) fn new(address: Address) -> Self {
        Self {
            address,
            idle: Mutex::default(),
            permits: Semaphore::new(CONNECTIONS),
        }
    }

    pub(super) async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let _permit = self.permits.acquire().await?;
        let mut connection = self.idle.lock().pop().unwrap_or_default();
        let rows = connection
            .run(&self.address, ANSWER_WITHIN, async |db| {
                db.query(sql, params).await
            })
            .await;
        self.idle.lock().push(connection);
        rows
    }

    /// Converts every row with `read`.
    pub(super) async fn all<T, All: FromIterator<T>>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<All> {
        self.query(sql, params).await?.iter().map(read).collect()
    }

    /// Converts the first row with `read`, if there is one.
    pub(super) async fn first<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.query(sql, params).await?.first().map(read).transpose()
    }
}

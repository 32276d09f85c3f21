//! A connection that is made when it is needed, and made again after any failure.

use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::timeout;

use super::{address::Address, connection::Connection};

#[derive(Default)]
pub(super) struct LazyConnection(Option<Connection>);

impl LazyConnection {
    pub(super) async fn run<T>(
        &mut self,
        address: &Address,
        within: Duration,
        work: impl AsyncFnOnce(&Connection) -> Result<T>,
    ) -> Result<T> {
        let db = match self.0.take().filter(|db| address.is_current(db)) {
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

//! A connection to either database.

use std::time::Duration;

use crate::{DatabaseUrl, Dialect, Fault, Rows, mysql, postgres, request::Request};

pub(crate) enum Connection {
    Postgres(Box<postgres::Connection>),
    MySql(mysql::Connection),
}

impl Connection {
    /// After `timeout`, the server itself ends a statement.
    pub(crate) async fn open(url: &DatabaseUrl, timeout: Duration) -> Result<Self, Fault> {
        let opened = match url.dialect {
            Dialect::Postgres => postgres::Connection::open(url, timeout)
                .await
                .map(Box::new)
                .map(Self::Postgres),
            Dialect::MySql => mysql::Connection::open(url, timeout).await.map(Self::MySql),
        };
        opened.map_err(|error| Fault::Lost(format!("{error:#}")))
    }

    pub(crate) fn is_reusable(&self) -> bool {
        match self {
            Self::Postgres(connection) => connection.is_reusable(),
            Self::MySql(_) => true,
        }
    }

    pub(crate) async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
        match self {
            Self::Postgres(connection) => connection.send(request).await,
            Self::MySql(connection) => connection.send(request).await,
        }
    }

    pub(crate) async fn commit(&mut self) -> Result<(), Fault> {
        match self {
            Self::Postgres(connection) => connection.commit().await,
            Self::MySql(connection) => connection.batch("COMMIT").await,
        }
    }

    pub(crate) async fn roll_back(&mut self) -> Result<(), Fault> {
        match self {
            Self::Postgres(connection) => connection.roll_back().await,
            Self::MySql(connection) => connection.batch("ROLLBACK").await,
        }
    }

    /// Creates the ledger's table unless it is there. A user who may not create tables can still
    /// use one.
    pub(crate) async fn ensure_ledger_table(&mut self) -> Result<(), Fault> {
        const PROBE: Request = Request::Execute {
            statement: "SELECT 1 FROM andon_calls WHERE 1 = 0",
        };
        match self.send(PROBE).await {
            Ok(_) => return Ok(()),
            Err(lost @ Fault::Lost(_)) => return Err(lost),
            Err(_) => {}
        }
        let blob = match self {
            Self::Postgres(_) => "BYTEA",
            Self::MySql(_) => "LONGBLOB",
        };
        let columns = "scope BIGINT NOT NULL, seq BIGINT NOT NULL, event BIGINT NOT NULL, at_ms BIGINT NOT NULL";
        let create = format!(
            "CREATE TABLE andon_calls ({columns}, effects {blob} NOT NULL, PRIMARY KEY (scope, seq, event))"
        );
        // Another connection may have been first.
        let created = self.send(Request::Execute { statement: &create }).await;
        self.send(PROBE).await.map(drop).map_err(|fault| {
            let fault = created.err().unwrap_or(fault);
            Fault::Failed(format!(
                "cannot create the table andon_calls: {fault}; create it, or set record = false"
            ))
        })
    }
}

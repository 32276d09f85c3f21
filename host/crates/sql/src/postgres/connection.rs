//! A pool's connection to PostgreSQL.
//!
//! A direct connection keeps its timeouts and prepared statements for its whole life. Behind a
//! pooler, each transaction may run in another server session, which other clients use in between.
//! There, both last for one transaction only.

use std::{pin::pin, time::Duration};

use anyhow::Context;
use futures_util::TryStreamExt;
use tokio_postgres::{Column, RowStream, Statement, error::SqlState, types::Type};

use super::session::Session;
use crate::{
    DatabaseUrl, Fault, Rows, Value, connect_to_writable, request::Request,
    timeouts::CONNECT_WITHIN,
};

const APPLICATION_NAME: &str = "andon";

/// The driver names its statements `s0`, `s1` and so on. `now()` is when the transaction began.
const PREPARED_IN_THIS_TRANSACTION: &str =
    "SELECT name FROM pg_prepared_statements WHERE prepare_time >= now() AND name ~ '^s[0-9]+$'";

pub(crate) struct Connection {
    session: Session,
    timeout: Duration,
    in_transaction: bool,
    /// To look up a type that is not built in, such as an enum, the driver prepares statements of
    /// its own, and expects them to stay. Behind a pooler they must go with the transaction, and
    /// this connection with them.
    has_type_lookups: bool,
}

/// The statements that set the server's limits. `scope` is `SESSION` or `LOCAL`.
fn set_timeouts(scope: &str, timeout: Duration) -> String {
    let statement_ms = timeout.as_millis();
    let silence_ms = statement_ms + 30_000;
    format!(
        "SET {scope} statement_timeout = {statement_ms}; SET {scope} idle_in_transaction_session_timeout = {silence_ms}"
    )
}

impl Connection {
    pub(crate) async fn open(url: &DatabaseUrl, timeout: Duration) -> anyhow::Result<Self> {
        let open_one = |place: usize| async move {
            let session = Session::open(url, place).await?;
            if session.is_direct {
                let limits = set_timeouts("SESSION", timeout);
                let settings = format!("SET application_name = {APPLICATION_NAME}; {limits}");
                session
                    .client
                    .batch_execute(&settings)
                    .await
                    .context("cannot set its timeouts")?;
            }
            Ok(session)
        };
        let session =
            connect_to_writable(url, CONNECT_WITHIN, open_one, |session| session.is_writable)
                .await?;
        Ok(Self {
            session,
            timeout,
            in_transaction: false,
            has_type_lookups: false,
        })
    }

    pub(crate) fn is_reusable(&self) -> bool {
        !self.has_type_lookups
    }

    /// The host's own statements have no name and no transaction around them, and so pass any
    /// pooler.
    pub(crate) async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
        match request {
            Request::InTransaction {
                statement,
                params,
                max_rows,
            } => self.query(statement, params, max_rows).await,
            Request::Select {
                statement,
                max_rows,
            } => {
                let no_params = std::iter::empty::<(&Value, Type)>();
                let found = self
                    .session
                    .client
                    .query_typed_raw(statement, no_params)
                    .await?;
                read_rows(found, &[], max_rows).await
            }
            Request::Execute { statement } => {
                self.session.client.batch_execute(statement).await?;
                Ok(Rows::default())
            }
        }
    }

    /// Begins the transaction first, which ties one server session to this connection, and leaves a
    /// savepoint open. Dropping the statement removes it from that session.
    async fn prepare_for_transaction(&mut self, text: &str) -> Result<Statement, Fault> {
        let mut opening = "SAVEPOINT andon".to_owned();
        if !self.in_transaction {
            opening = format!("BEGIN; {}; {opening}", set_timeouts("LOCAL", self.timeout));
            self.in_transaction = true;
        }
        loop {
            let client = &self.session.client;
            let (opened, prepared) =
                tokio::join!(biased; client.batch_execute(&opening), client.prepare(text));
            opened?;
            match prepared {
                // Another client has left a statement of this name in the session. The next try has
                // the next name.
                Err(error) if error.code() == Some(&SqlState::DUPLICATE_PSTATEMENT) => {
                    opening = "ROLLBACK TO SAVEPOINT andon".to_owned();
                }
                prepared => {
                    self.has_type_lookups |= !prepared.as_ref().is_ok_and(has_only_built_in_types);
                    return Ok(prepared?);
                }
            }
        }
    }

    async fn query(
        &mut self,
        text: &str,
        params: &[Value],
        max_rows: usize,
    ) -> Result<Rows, Fault> {
        let (statement, preamble) = if self.session.is_direct {
            (
                self.session.prepare_cached(text).await?,
                (!self.in_transaction).then_some("BEGIN"),
            )
        } else {
            (
                self.prepare_for_transaction(text).await?,
                Some("RELEASE SAVEPOINT andon"),
            )
        };
        self.in_transaction = true;
        let client = &self.session.client;
        let send_preamble = async {
            match preamble {
                Some(preamble) => client.batch_execute(preamble).await,
                None => Ok(()),
            }
        };
        let read = async {
            // Both are sent before either is answered.
            let ((), found) =
                tokio::try_join!(biased; send_preamble, client.query_raw(&statement, params))?;
            read_rows(found, statement.columns(), max_rows).await
        };
        let rows = read.await;
        if rows.is_err() {
            // A prepared statement fails for good once its table has changed.
            self.session.forget_statement(text);
        }
        rows
    }

    pub(crate) async fn commit(&mut self) -> Result<(), Fault> {
        self.remove_type_lookups().await?;
        self.in_transaction = false;
        Ok(self.session.client.batch_execute("COMMIT").await?)
    }

    /// In one round trip. If the statement fails, the commit is a rollback.
    pub(crate) async fn commit_after(
        &mut self,
        text: &str,
        params: &[(&Value, Type)],
    ) -> Result<(), Fault> {
        self.remove_type_lookups().await?;
        self.in_transaction = false;
        if self.session.is_direct {
            let statement = self.session.prepare_cached(text).await?;
            let client = &self.session.client;
            let run = client.execute_raw(&statement, params.iter().map(|(value, _)| *value));
            tokio::try_join!(biased; run, client.batch_execute("COMMIT"))?;
        } else {
            let client = &self.session.client;
            let params: Vec<_> = params
                .iter()
                .map(|(value, kind)| (*value as _, kind.clone()))
                .collect();
            tokio::try_join!(biased; client.execute_typed(text, &params), client.batch_execute("COMMIT"))?;
        }
        Ok(())
    }

    pub(crate) async fn roll_back(&mut self) -> Result<(), Fault> {
        if self.has_type_lookups {
            // A failed transaction cannot remove them. This connection is closed next, and a pooler
            // discards a server session whose client has left within a transaction.
            return Ok(());
        }
        self.in_transaction = false;
        Ok(self.session.client.batch_execute("ROLLBACK").await?)
    }

    async fn remove_type_lookups(&self) -> Result<(), Fault> {
        if self.has_type_lookups {
            for row in self
                .session
                .client
                .query_typed(PREPARED_IN_THIS_TRANSACTION, &[])
                .await?
            {
                let name: &str = row.try_get(0)?;
                self.session
                    .client
                    .batch_execute(&format!("DEALLOCATE {name}"))
                    .await?;
            }
        }
        Ok(())
    }
}

fn has_only_built_in_types(statement: &Statement) -> bool {
    let mut types = statement
        .params()
        .iter()
        .chain(statement.columns().iter().map(Column::type_));
    types.all(|kind| Type::from_oid(kind.oid()).is_some())
}

async fn read_rows(found: RowStream, columns: &[Column], max_rows: usize) -> Result<Rows, Fault> {
    let columns = columns
        .iter()
        .map(|column| column.name().to_owned())
        .collect();
    let mut rows = Rows::with_columns(columns);
    let mut found = pin!(found);
    while let Some(row) = found.try_next().await? {
        let values = (0..row.len())
            .map(|column| row.try_get(column))
            .collect::<Result<_, _>>()?;
        rows.push(values, max_rows)?;
    }
    rows.affected = found.rows_affected().unwrap_or_default();
    Ok(rows)
}

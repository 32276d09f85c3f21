//! PostgreSQL. Parameters go as text, so that the server reads each as the type that its place calls for.
//!
//! A direct connection keeps its timeouts and prepared statements for its whole life. Behind a pooler, each
//! transaction may run in another server session, which other clients use in between. There, both last for one
//! transaction only.

use std::{error::Error, fmt::Write, pin::pin, time::Duration};

use anyhow::Context;
use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use tokio_postgres::{
    Column, RowStream, Statement,
    error::{Severity, SqlState},
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};

use super::{CONNECT_WITHIN, Fault, PostgresSession, Request, Rows, Value, connect_to_writable};
use crate::config::DatabaseUrl;

const MAX_STATEMENTS: usize = 128;
const APPLICATION_NAME: &str = "andon";

/// The driver names its statements `s0`, `s1` and so on. `now()` is when the transaction began.
const PREPARED_IN_THIS_TRANSACTION: &str =
    "SELECT name FROM pg_prepared_statements WHERE prepare_time >= now() AND name ~ '^s[0-9]+$'";

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

pub(super) struct Connection {
    session: PostgresSession,
    timeout: Duration,
    /// Always empty behind a pooler.
    statements: HashMap<String, Statement>,
    begun: bool,
    /// To look up a type that is not built in, such as an enum, the driver prepares statements of its own, and
    /// expects them to stay. Behind a pooler they must go with the transaction, and this connection with them.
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
    pub(super) async fn open(url: &DatabaseUrl, timeout: Duration) -> anyhow::Result<Self> {
        let open_one = |place: usize| async move {
            let session = PostgresSession::open(url, place).await?;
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
            statements: HashMap::default(),
            begun: false,
            has_type_lookups: false,
        })
    }

    pub(super) fn is_reusable(&self) -> bool {
        !self.has_type_lookups
    }

    /// The host's own statements have no name and no transaction around them, and so pass any pooler.
    pub(super) async fn send(&mut self, request: Request<'_>) -> Result<Rows, Fault> {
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

    async fn prepare_for_session(&mut self, text: &str) -> Result<Statement, Fault> {
        if let Some(statement) = self.statements.get(text) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.session.client.prepare(text).await?;
        self.statements.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Begins the transaction first, which ties one server session to this connection, and leaves a savepoint open.
    /// Dropping the statement removes it from that session.
    async fn prepare_for_transaction(&mut self, text: &str) -> Result<Statement, Fault> {
        let mut opening = "SAVEPOINT andon".to_owned();
        if !self.begun {
            opening = format!("BEGIN; {}; {opening}", set_timeouts("LOCAL", self.timeout));
            self.begun = true;
        }
        loop {
            let client = &self.session.client;
            let (opened, prepared) =
                tokio::join!(biased; client.batch_execute(&opening), client.prepare(text));
            opened?;
            match prepared {
                // Another client has left a statement of this name in the session. The next try has the next name.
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
                self.prepare_for_session(text).await?,
                (!self.begun).then_some("BEGIN"),
            )
        } else {
            (
                self.prepare_for_transaction(text).await?,
                Some("RELEASE SAVEPOINT andon"),
            )
        };
        self.begun = true;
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
            self.statements.remove(text);
        }
        rows
    }

    pub(super) async fn commit(&mut self) -> Result<(), Fault> {
        self.remove_type_lookups().await?;
        self.begun = false;
        Ok(self.session.client.batch_execute("COMMIT").await?)
    }

    /// In one round trip. If the statement fails, the commit is a rollback.
    pub(super) async fn commit_after(
        &mut self,
        text: &str,
        params: &[(&Value, Type)],
    ) -> Result<(), Fault> {
        self.remove_type_lookups().await?;
        self.begun = false;
        if self.session.is_direct {
            let statement = self.prepare_for_session(text).await?;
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

    pub(super) async fn roll_back(&mut self) -> Result<(), Fault> {
        if self.has_type_lookups {
            // A failed transaction cannot remove them. This connection is closed next, and a pooler discards a
            // server session whose client has left within a transaction.
            return Ok(());
        }
        self.begun = false;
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
    let mut rows = Rows {
        columns,
        ..Rows::default()
    };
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

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let broken = error.is_closed()
            || error
                .source()
                .is_some_and(|cause| cause.is::<std::io::Error>());
        match error.as_db_error() {
            Some(server) if server.parsed_severity() != Some(Severity::Error) => {
                Self::Lost(server.message().to_owned())
            }
            Some(server) => Self::from_server(
                server.code().code(),
                server.message(),
                *server.code() == SqlState::UNIQUE_VIOLATION,
            ),
            None if broken => Self::Lost(format!("{:#}", anyhow::Error::from(error))),
            None => Self::Failed(format!("{:#}", anyhow::Error::from(error))),
        }
    }
}

impl ToSql for Value {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Converted<IsNull> {
        match self {
            Self::Null => return Ok(IsNull::Yes),
            Self::Boolean(flag) => write!(out, "{}", u8::from(*flag))?,
            Self::Integer(number) => write!(out, "{number}")?,
            Self::Float(number) => write!(out, "{number}")?,
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => {
                out.extend_from_slice(text.as_bytes())
            }
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, kind: &Type) -> Format {
        if *kind == Type::BYTEA {
            Format::Binary
        } else {
            Format::Text
        }
    }

    to_sql_checked!();
}

impl FromSql<'_> for Value {
    fn from_sql(kind: &Type, raw: &[u8]) -> Converted<Self> {
        let text = |raw| str::from_utf8(raw).map(str::to_owned);
        Ok(match *kind {
            Type::BOOL => Self::Boolean(bool::from_sql(kind, raw)?),
            Type::INT2 => Self::Integer(i16::from_sql(kind, raw)?.into()),
            Type::INT4 => Self::Integer(i32::from_sql(kind, raw)?.into()),
            Type::INT8 => Self::Integer(i64::from_sql(kind, raw)?),
            Type::FLOAT4 => Self::Float(f32::from_sql(kind, raw)?.to_string().parse()?),
            Type::FLOAT8 => Self::Float(f64::from_sql(kind, raw)?),
            Type::NUMERIC => numeric(raw)?,
            Type::BYTEA => Self::Bytes(raw.to_vec()),
            Type::JSON => Self::Json(text(raw)?),
            Type::JSONB => Self::Json(text(raw.get(1..).unwrap_or_default())?),
            Type::UUID => Self::Text(uuid::Uuid::from_sql(kind, raw)?.to_string()),
            Type::DATE => Self::Text(jiff::civil::Date::from_sql(kind, raw)?.to_string()),
            Type::TIME => Self::Text(jiff::civil::Time::from_sql(kind, raw)?.to_string()),
            Type::TIMESTAMP => Self::Text(jiff::civil::DateTime::from_sql(kind, raw)?.to_string()),
            Type::TIMESTAMPTZ => Self::Text(jiff::Timestamp::from_sql(kind, raw)?.to_string()),
            Type::VOID => Self::Null,
            _ if <&str as FromSql>::accepts(kind) || matches!(kind.kind(), Kind::Enum(_)) => {
                Self::Text(text(raw)?)
            }
            _ => {
                return Err(
                    format!("Andon cannot read a {kind}: cast it to text, or use to_json").into(),
                );
            }
        })
    }

    fn from_sql_null(_: &Type) -> Converted<Self> {
        Ok(Self::Null)
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

/// Its digits are in groups of four. The usual decimal types hold too few of them, or drop the scale.
fn numeric(mut raw: &[u8]) -> Converted<Value> {
    let (_groups, weight, sign, scale) = (
        raw.try_get_u16()?,
        raw.try_get_i16()?,
        raw.try_get_u16()?,
        raw.try_get_u16()?,
    );
    let mut digits = match sign {
        0 => String::new(),
        0x4000 => "-".to_owned(),
        0xD000 => return Ok(Value::Float(f64::INFINITY)),
        0xF000 => return Ok(Value::Float(f64::NEG_INFINITY)),
        _ => return Ok(Value::Float(f64::NAN)),
    };
    let group = |power: i32| {
        let index = usize::try_from(i32::from(weight) - power).ok();
        index
            .and_then(|index| raw.as_chunks().0.get(index))
            .map_or(0, |bytes| u16::from_be_bytes(*bytes))
    };
    write!(digits, "{}", group(weight.max(0).into()))?;
    (0..i32::from(weight))
        .rev()
        .try_for_each(|power| write!(digits, "{:04}", group(power)))?;
    if scale > 0 {
        let end = digits.len() + 1 + usize::from(scale);
        digits.push('.');
        (1..=i32::from(scale.div_ceil(4)))
            .try_for_each(|power| write!(digits, "{:04}", group(-power)))?;
        digits.truncate(end);
    }
    Ok(Value::Decimal(digits))
}

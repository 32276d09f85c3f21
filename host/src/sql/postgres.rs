//! PostgreSQL. Parameters go as text, so that the server reads each as the type that its place calls for.

use std::{error::Error, fmt::Write, pin::pin, sync::Arc, time::Duration};

use anyhow::Context;
use bytes::{Buf, BytesMut};
use foldhash::HashMap;
use futures_util::TryStreamExt;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::task::JoinSet;
use tokio_postgres::{
    Client, Config, NoTls, Statement,
    config::SslMode,
    error::{Severity, SqlState},
    types::{Format, FromSql, IsNull, Kind, ToSql, Type, to_sql_checked},
};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Fault, Rows, Value};
use crate::config::DatabaseUrl;

const MAX_STATEMENTS: usize = 128;

type Converted<T> = Result<T, Box<dyn Error + Sync + Send>>;

/// Dropping the task closes the socket, whatever is running on it.
pub async fn connect(url: &DatabaseUrl, name: &str) -> anyhow::Result<(Client, JoinSet<()>)> {
    let mut config: Config = url.url.as_str().parse()?;
    config.application_name(name).ssl_mode(if url.tls { SslMode::Require } else { SslMode::Disable });
    if !url.tls {
        let (client, socket) = config.connect(NoTls).await?;
        return Ok((client, JoinSet::from_iter([async { _ = socket.await }])));
    }
    let read = |path: &std::path::PathBuf| {
        let certificates = CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        certificates.map_err(|error| anyhow::anyhow!("cannot read sslrootcert, {}: {error}", path.display()))
    };
    let roots = url.ca_file.as_ref().map(read).transpose()?.unwrap_or_default();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Arc::new(rustls_platform_verifier::Verifier::new_with_extra_roots(roots, provider.clone())?);
    let tls = rustls::ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions()?;
    let tls = tls.dangerous().with_custom_certificate_verifier(verifier).with_no_client_auth();
    let (client, socket) = config.connect(MakeRustlsConnect::new(tls)).await?;
    Ok((client, JoinSet::from_iter([async { _ = socket.await }])))
}

pub(super) struct Connection {
    client: Client,
    _socket: JoinSet<()>,
    statements: HashMap<String, Statement>,
    begun: bool,
}

impl Connection {
    pub(super) async fn open(url: &DatabaseUrl, timeout: Duration) -> anyhow::Result<Self> {
        let (client, _socket) = connect(url, "andon").await?;
        let (statement_ms, silence_ms) = (timeout.as_millis(), timeout.as_millis() + 30_000);
        let limits =
            format!("SET statement_timeout = {statement_ms}; SET idle_in_transaction_session_timeout = {silence_ms}");
        client.batch_execute(&limits).await.context("cannot set its timeouts")?;
        Ok(Self { client, _socket, statements: HashMap::default(), begun: false })
    }

    async fn prepared(&mut self, text: &str) -> Result<Statement, Fault> {
        if let Some(statement) = self.statements.get(text) {
            return Ok(statement.clone());
        }
        if self.statements.len() >= MAX_STATEMENTS {
            self.statements.clear();
        }
        let statement = self.client.prepare(text).await?;
        self.statements.insert(text.to_owned(), statement.clone());
        Ok(statement)
    }

    pub(super) async fn query(&mut self, text: &str, params: &[Value], max_rows: usize) -> Result<Rows, Fault> {
        let (statement, begun) = (self.prepared(text).await?, std::mem::replace(&mut self.begun, true));
        let begin = async { if begun { Ok(()) } else { self.client.batch_execute("BEGIN").await } };
        let read = async {
            // Both are sent before either is answered.
            let ((), found) = tokio::try_join!(biased; begin, self.client.query_raw(&statement, params))?;
            let columns = statement.columns().iter().map(|column| column.name().to_owned()).collect();
            let (mut found, mut rows) = (pin!(found), Rows { columns, ..Rows::default() });
            while let Some(row) = found.try_next().await? {
                rows.push((0..row.len()).map(|column| row.try_get(column)).collect::<Result<_, _>>()?, max_rows)?;
            }
            Ok(Rows { affected: found.rows_affected().unwrap_or_default(), ..rows })
        };
        // A prepared statement fails for good once its table has changed.
        read.await.inspect_err(|_| _ = self.statements.remove(text))
    }

    pub(super) async fn end(&mut self, statement: &str) -> Result<(), Fault> {
        self.begun = false;
        Ok(self.client.batch_execute(statement).await?)
    }

    /// In one round trip. If the statement fails, the commit is a rollback.
    pub(super) async fn commit_after(&mut self, text: &str, params: &[Value]) -> Result<(), Fault> {
        let statement = self.prepared(text).await?;
        self.begun = false;
        tokio::try_join!(biased; self.client.execute_raw(&statement, params), self.client.batch_execute("COMMIT"))?;
        Ok(())
    }
}

impl From<tokio_postgres::Error> for Fault {
    fn from(error: tokio_postgres::Error) -> Self {
        let broken = error.is_closed() || error.source().is_some_and(|cause| cause.is::<std::io::Error>());
        match error.as_db_error() {
            Some(server) if server.parsed_severity() != Some(Severity::Error) => {
                Self::Lost(server.message().to_owned())
            }
            Some(server) => {
                Self::from_server(server.code().code(), server.message(), *server.code() == SqlState::UNIQUE_VIOLATION)
            }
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
            Self::Decimal(text) | Self::Text(text) | Self::Json(text) => out.extend_from_slice(text.as_bytes()),
            Self::Bytes(bytes) => out.extend_from_slice(bytes),
        }
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    fn encode_format(&self, kind: &Type) -> Format {
        if *kind == Type::BYTEA { Format::Binary } else { Format::Text }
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
            _ if <&str as FromSql>::accepts(kind) || matches!(kind.kind(), Kind::Enum(_)) => Self::Text(text(raw)?),
            _ => return Err(format!("Andon cannot read a {kind}: cast it to text, or use to_json").into()),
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
    let (_groups, weight, sign, scale) =
        (raw.try_get_u16()?, raw.try_get_i16()?, raw.try_get_u16()?, raw.try_get_u16()?);
    let mut digits = match sign {
        0 => String::new(),
        0x4000 => "-".to_owned(),
        0xD000 => return Ok(Value::Float(f64::INFINITY)),
        0xF000 => return Ok(Value::Float(f64::NEG_INFINITY)),
        _ => return Ok(Value::Float(f64::NAN)),
    };
    let group = |power: i32| {
        let index = usize::try_from(i32::from(weight) - power).ok();
        index.and_then(|index| raw.as_chunks().0.get(index)).map_or(0, |bytes| u16::from_be_bytes(*bytes))
    };
    write!(digits, "{}", group(weight.max(0).into()))?;
    (0..i32::from(weight)).rev().try_for_each(|power| write!(digits, "{:04}", group(power)))?;
    if scale > 0 {
        let end = digits.len() + 1 + usize::from(scale);
        digits.push('.');
        (1..=i32::from(scale.div_ceil(4))).try_for_each(|power| write!(digits, "{:04}", group(-power)))?;
        digits.truncate(end);
    }
    Ok(Value::Decimal(digits))
}

//! MySQL and MariaDB. Autocommit is off, so the first statement begins the transaction.

use std::time::Duration;

use mysql_async::{Column, Conn, Error, Opts, OptsBuilder, SslOpts, consts::ColumnType, prelude::Queryable};

use super::{Fault, Rows, Value};
use crate::config::DatabaseUrl;

const BINARY_CHARSET: u16 = 63;
const DUPLICATE_ENTRY: u16 = 1062;
/// Values that do not fit their column, to which MySQL gives no SQLSTATE of their own.
const BAD_VALUE: [u16; 3] = [1265, 1366, 3819];
/// The server ended the connection.
const KILLED: [u16; 2] = [1927, 4031];

pub(super) struct Connection(Conn);

impl Connection {
    pub(super) async fn open(url: &DatabaseUrl, timeout: Duration) -> anyhow::Result<Self> {
        let roots = url.ca_file.iter().map(|path| path.clone().into()).collect();
        let options = OptsBuilder::from_opts(Opts::from_url(url.url.as_str())?)
            .ssl_opts(url.tls.then(|| SslOpts::default().with_root_certs(roots)))
            .prefer_socket(false)
            .client_found_rows(true)
            .stmt_cache_size(128);
        let mut connection = Conn::new(options).await?;
        let (ms, seconds) = (timeout.as_millis(), timeout.as_secs() + 1);
        let maria =
            connection.query_first::<String, _>("SELECT version()").await?.is_some_and(|name| name.contains("MariaDB"));
        let limit =
            if maria { format!("max_statement_time = {seconds}") } else { format!("max_execution_time = {ms}") };
        let silence = seconds + 2 * super::IDLE_AT_MOST.as_secs();
        let settings =
            format!("autocommit = 0, {limit}, innodb_lock_wait_timeout = {seconds}, wait_timeout = {silence}");
        connection.query_drop(format!("SET {settings}")).await?;
        Ok(Self(connection))
    }

    pub(super) async fn query(&mut self, statement: &str, params: &[Value], max_rows: usize) -> Result<Rows, Fault> {
        let mut found = self.0.exec_iter(statement, params.iter().map(param).collect::<Vec<_>>()).await?;
        let columns = found.columns().unwrap_or_default();
        let names = columns.iter().map(|column| column.name_str().into()).collect();
        let mut rows = Rows { columns: names, affected: found.affected_rows(), ..Rows::default() };
        while let Some(row) = found.next().await? {
            rows.push(
                row.unwrap().into_iter().zip(&*columns).map(|(found, column)| value(found, column)).collect(),
                max_rows,
            )?;
        }
        found.drop_result().await?;
        Ok(rows)
    }

    /// It may be several statements, and stops at the first that fails.
    pub(super) async fn end(&mut self, statements: &str) -> Result<(), Fault> {
        Ok(self.0.query_drop(statements).await?)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            Error::Server(server) if KILLED.contains(&server.code) => Self::Lost(server.message),
            Error::Server(server) if BAD_VALUE.contains(&server.code) => Self::Refused(server.message),
            Error::Server(server) => Self::from_server(&server.state, &server.message, server.code == DUPLICATE_ENTRY),
            other => Self::Lost(other.to_string()),
        }
    }
}

fn param(value: &Value) -> mysql_async::Value {
    match value {
        Value::Null => mysql_async::Value::NULL,
        Value::Boolean(flag) => i64::from(*flag).into(),
        Value::Integer(number) => number.into(),
        Value::Float(number) => number.into(),
        Value::Decimal(text) | Value::Text(text) | Value::Json(text) => text.into(),
        Value::Bytes(bytes) => bytes.into(),
    }
}

fn value(found: mysql_async::Value, column: &Column) -> Value {
    use ColumnType::*;
    use mysql_async::Value as My;
    let clock = |hours: u32, minutes: u8, seconds: u8, micros: u32| {
        let time = format!("{hours:02}:{minutes:02}:{seconds:02}.{micros:06}");
        time.trim_end_matches('0').trim_end_matches('.').to_owned()
    };
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    match (found, column.column_type()) {
        (My::NULL, _) => Value::Null,
        // BOOLEAN is TINYINT(1), and Hibernate makes BIT(1).
        (My::Int(flag @ 0..=1), MYSQL_TYPE_TINY) if column.column_length() == 1 => Value::Boolean(flag == 1),
        (My::Bytes(bits), MYSQL_TYPE_BIT) if column.column_length() == 1 => Value::Boolean(bits == [1]),
        (My::Int(number), _) => Value::Integer(number),
        (My::UInt(number), _) => number.try_into().map_or_else(|_| Value::Decimal(number.to_string()), Value::Integer),
        (My::Float(number), _) => Value::Float(number.to_string().parse().unwrap_or(number.into())),
        (My::Double(number), _) => Value::Float(number),
        (My::Date(year, month, day, ..), MYSQL_TYPE_DATE) => Value::Text(format!("{year:04}-{month:02}-{day:02}")),
        (My::Date(year, month, day, hour, minute, second, micros), _) => {
            Value::Text(format!("{year:04}-{month:02}-{day:02}T{}", clock(hour.into(), minute, second, micros)))
        }
        (My::Time(negative, days, hours, minutes, seconds, micros), _) => {
            let sign = if negative { "-" } else { "" };
            Value::Text(format!("{sign}{}", clock(24 * days + u32::from(hours), minutes, seconds, micros)))
        }
        (My::Bytes(bytes), MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL) => Value::Decimal(text(&bytes)),
        (My::Bytes(bytes), MYSQL_TYPE_JSON) => Value::Json(text(&bytes)),
        (My::Bytes(bytes), _) if column.character_set() == BINARY_CHARSET => Value::Bytes(bytes),
        (My::Bytes(bytes), _) => Value::Text(text(&bytes)),
    }
}

//! MySQL and MariaDB. Autocommit is off, so the first statement begins the transaction.

use std::time::Duration;

use anyhow::Context;
use bytesize::ByteSize;
use mysql_async::{
    Column, Conn, Error, Opts, OptsBuilder, SslOpts, consts::ColumnType, prelude::Queryable,
};

use crate::{
    DatabaseUrl, Fault, Rows, Value, connect_to_writable,
    request::Request,
    timeouts::{CONNECT_WITHIN, IDLE_AT_MOST},
};

const BINARY_CHARSET: u16 = 63;
const DUPLICATE_ENTRY: u16 = 1062;
/// Values that do not fit their column, to which MySQL gives no SQLSTATE of their own.
const BAD_VALUE: [u16; 3] = [1265, 1366, 3819];
/// The server ended the connection.
const KILLED: [u16; 2] = [1927, 4031];
/// The server runs with `read_only`, or its storage engine does.
const READ_ONLY: [u16; 3] = [1290, 1836, 1874];
/// What a packet holds beside its statement and its values: at most this for itself, and for each
/// value.
const PACKET_OVERHEAD_BYTES: usize = 32;

pub(crate) struct Connection {
    conn: Conn,
    is_writable: bool,
    max_packet_bytes: usize,
}

impl Connection {
    pub(crate) async fn open(url: &DatabaseUrl, timeout: Duration) -> anyhow::Result<Self> {
        let open_one = |place: usize| Self::open_one(url, place, timeout);
        Ok(
            connect_to_writable(url, CONNECT_WITHIN, open_one, |connection| {
                connection.is_writable
            })
            .await?,
        )
    }

    async fn open_one(url: &DatabaseUrl, place: usize, timeout: Duration) -> anyhow::Result<Self> {
        let server = &url.servers[place];
        let roots = url.ca_file.iter().map(|path| path.clone().into()).collect();
        let options = OptsBuilder::from_opts(Opts::from_url(&url.options)?)
            .ip_or_hostname(&server.host)
            .tcp_port(server.port)
            .ssl_opts(
                server
                    .tls
                    .then(|| SslOpts::default().with_root_certs(roots)),
            )
            .prefer_socket(false)
            .client_found_rows(true)
            .stmt_cache_size(128);
        let mut conn = Conn::new(options).await?;
        let about = conn
            .query_first(
                "SELECT version(), concat(@@read_only) IN ('0', 'OFF'), @@max_allowed_packet",
            )
            .await?;
        let (version, is_writable, max_packet_bytes): (String, bool, usize) =
            about.context("it gives no version")?;

        let seconds = timeout.as_secs() + 1;
        let limit = if version.contains("MariaDB") {
            format!("max_statement_time = {seconds}")
        } else {
            format!("max_execution_time = {}", timeout.as_millis())
        };
        let silence = seconds + 2 * IDLE_AT_MOST.as_secs();
        let settings = format!(
            "autocommit = 0, {limit}, innodb_lock_wait_timeout = {seconds}, wait_timeout = {silence}"
        );
        conn.query_drop(format!("SET {settings}")).await?;
        Ok(Self {
            conn,
            is_writable,
            max_packet_bytes,
        })
    }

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
                let rows = self.query(statement, &[], max_rows).await?;
                self.batch("COMMIT").await?;
                Ok(rows)
            }
            Request::Execute { statement } => {
                self.batch(&format!("{statement}; COMMIT")).await?;
                Ok(Rows::default())
            }
        }
    }

    /// A server that is sent too large a packet just hangs up, which looks like a failure that may
    /// pass.
    pub(crate) fn check_size(&self, what: &str, bytes: usize) -> Result<(), Fault> {
        if bytes + PACKET_OVERHEAD_BYTES <= self.max_packet_bytes {
            return Ok(());
        }
        let size = ByteSize(bytes as u64);
        let limit = ByteSize(self.max_packet_bytes as u64);
        Err(Fault::TooLarge(format!(
            "{what} take {size}, and the server's max_allowed_packet is {limit}"
        )))
    }

    pub(crate) async fn query(
        &mut self,
        statement: &str,
        params: &[Value],
        max_rows: usize,
    ) -> Result<Rows, Fault> {
        let param_bytes: usize = params
            .iter()
            .map(|value| PACKET_OVERHEAD_BYTES + value.content_bytes())
            .sum();
        self.check_size(
            "the statement and its parameters",
            statement.len() + param_bytes,
        )?;
        let mut found = self
            .conn
            .exec_iter(statement, params.iter().map(param).collect::<Vec<_>>())
            .await?;
        let columns = found.columns().unwrap_or_default();
        let names = columns
            .iter()
            .map(|column| column.name_str().into())
            .collect();
        let mut rows = Rows::with_columns(names);
        rows.affected = found.affected_rows();
        while let Some(row) = found.next().await? {
            let fields = row.unwrap().into_iter().zip(&*columns);
            let values = fields.map(|(field, column)| value(field, column)).collect();
            rows.push(values, max_rows)?;
        }
        found.drop_result().await?;
        Ok(rows)
    }

    /// It may be several statements, and stops at the first that fails.
    pub(crate) async fn batch(&mut self, statements: &str) -> Result<(), Fault> {
        Ok(self.conn.query_drop(statements).await?)
    }
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        match error {
            // The server and the driver each have several errors for it, and the driver's have no
            // code.
            _ if error.to_string().contains("max_allowed_packet") => {
                Self::TooLarge(error.to_string())
            }
            Error::Server(server) if READ_ONLY.contains(&server.code) => {
                Self::ReadOnly(server.message)
            }
            Error::Server(server) if KILLED.contains(&server.code) => Self::Lost(server.message),
            Error::Server(server) if BAD_VALUE.contains(&server.code) => {
                Self::Refused(server.message)
            }
            Error::Server(server) => Self::from_server(
                &server.state,
                &server.message,
                server.code == DUPLICATE_ENTRY,
            ),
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
        (My::Int(flag @ 0..=1), MYSQL_TYPE_TINY) if column.column_length() == 1 => {
            Value::Boolean(flag == 1)
        }
        (My::Bytes(bits), MYSQL_TYPE_BIT) if column.column_length() == 1 => {
            Value::Boolean(bits == [1])
        }
        (My::Int(number), _) => Value::Integer(number),
        (My::UInt(number), _) => number
            .try_into()
            .map_or_else(|_| Value::Decimal(number.to_string()), Value::Integer),
        (My::Float(number), _) => Value::Float(number.to_string().parse().unwrap_or(number.into())),
        (My::Double(number), _) => Value::Float(number),
        (My::Date(year, month, day, ..), MYSQL_TYPE_DATE) => {
            Value::Text(format!("{year:04}-{month:02}-{day:02}"))
        }
        (My::Date(year, month, day, hour, minute, second, micros), _) => Value::Text(format!(
            "{year:04}-{month:02}-{day:02}T{}",
            clock(hour.into(), minute, second, micros)
        )),
        (My::Time(negative, days, hours, minutes, seconds, micros), _) => {
            let sign = if negative { "-" } else { "" };
            Value::Text(format!(
                "{sign}{}",
                clock(24 * days + u32::from(hours), minutes, seconds, micros)
            ))
        }
        (My::Bytes(bytes), MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL) => {
            Value::Decimal(text(&bytes))
        }
        (My::Bytes(bytes), MYSQL_TYPE_JSON) => Value::Json(text(&bytes)),
        (My::Bytes(bytes), _) if column.character_set() == BINARY_CHARSET => Value::Bytes(bytes),
        (My::Bytes(bytes), _) => Value::Text(text(&bytes)),
    }
}

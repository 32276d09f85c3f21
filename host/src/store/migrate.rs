//! Moves a SQLite store into PostgreSQL, in one transaction. The rows keep their bytes and their numbers.

use std::{error::Error, path::Path, pin::pin};

use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use rusqlite::types::Value;
use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use super::{
    Partition, Record, Scheduled,
    postgres::{Address, Connection, claim, uid_hashes},
    sqlite::Export,
};
use crate::{
    config::{Config, DatabaseUrl},
    event::Event,
};

/// Works out the last column of a row in PostgreSQL from the others.
type Derive = fn(&[Column]) -> Result<Column>;

/// Each table, what is read from SQLite, and the columns that it goes into.
const TABLES: [(&str, &str, &str, Option<Derive>); 13] = [
    (
        "counts",
        "0, plugin, name, n",
        "host, plugin, name, n",
        None,
    ),
    (
        "waiting",
        "*",
        "seq, plugin, progress, event, part",
        Some(|row| Ok(part(&row[3].unpack()?))),
    ),
    (
        "dead",
        "*",
        "id, plugin, cause, tenant, key, uid, at_ms, details, payload, part",
        Some(|row| {
            Ok(Column::Integer(
                Partition::within(
                    str::from_utf8(row[3].bytes())?,
                    str::from_utf8(row[4].bytes())?,
                )
                .into(),
            ))
        }),
    ),
    ("cells", "*", "plugin, kind, tenant, key, name, value", None),
    (
        "scheduled",
        "*",
        "id, due_ms, timer, scheduled, part",
        Some(|row| Ok(part(&row[3].unpack::<Scheduled>()?.event))),
    ),
    (
        "outbox",
        "*",
        "id, destination, event, part",
        Some(|row| Ok(part(&row[2].unpack()?))),
    ),
    (
        "alerts",
        "*",
        "id, uid, plugin, tenant, status, updated_ms, rechecking, alert",
        None,
    ),
    ("sends", "*", "id, alert, plugin, timer, result", None),
    ("switches", "*", "switch", None),
    ("audit", "*", "id, uid, deed", None),
    ("plugins", "*", "name, serving, previous, record", None),
    ("versions", "*", "version, wasm", None),
    (
        "history",
        "*",
        "id, at_ms, records, uids",
        Some(|row| {
            Ok(Column::Integers(uid_hashes(
                &row[2].unpack::<Vec<Record>>()?,
            )))
        }),
    ),
];

/// Returns how many rows each table had.
pub async fn migrate(
    from: &Path,
    to: &DatabaseUrl,
    config: &Config,
) -> Result<Vec<(&'static str, u64)>> {
    let export = Export::open(from, config.retention)
        .with_context(|| format!("cannot move the store in {}", from.display()))?;
    let db = Address::new(to, &config.service)
        .begin_setup()
        .await
        .context("cannot open the store in PostgreSQL")?;
    let used = "SELECT EXISTS (TABLE hosts) OR EXISTS (TABLE plugins) OR EXISTS (TABLE counts) OR EXISTS (TABLE audit)";
    ensure!(
        !db.client.query_one(used, &[]).await?.get::<_, bool>(0),
        "PostgreSQL already has a store for the service {}: drop its schema, or name another database",
        config.service
    );

    let mut moved = Vec::new();
    for (table, read, columns, derive) in TABLES {
        let rows = copy(&export, &db, table, read, columns, derive)
            .await
            .with_context(|| format!("cannot move {table}"))?;
        moved.push((table, rows));
    }
    let mut uids = 0;
    let claim_all = async |clock_ms, fingerprints| {
        claim(&db, fingerprints, Some(clock_ms))
            .await
            .map(|new| uids += new.len() as u64)
    };
    export
        .uids(claim_all)
        .await
        .context("cannot move the uids")?;
    moved.push(("uids", uids));

    let (id, clock_ms, last_seq) = export.position();
    db.query(
        "UPDATE service SET store_id = $1, clock_ms = $2",
        &[&id.cast_signed(), &clock_ms],
    )
    .await?;
    db.query(
        "SELECT setval('epochs', $1)",
        &[&(1 + (last_seq >> 32).cast_signed())],
    )
    .await?;
    db.client.batch_execute("COMMIT").await?;
    export
        .mark_moved()
        .context("the store is moved, but its folder cannot be marked so: run no host on it")?;
    Ok(moved)
}

async fn copy(
    export: &Export,
    db: &Connection,
    table: &str,
    read: &str,
    columns: &str,
    derive: Option<Derive>,
) -> Result<u64> {
    let shape = db
        .prepared(&format!("SELECT {columns} FROM {table}"))
        .await?;
    let types: Vec<_> = shape
        .columns()
        .iter()
        .map(|column| column.type_().clone())
        .collect();
    let sink = db
        .client
        .copy_in(&format!(
            "COPY {table} ({columns}) FROM STDIN (FORMAT binary)"
        ))
        .await?;
    let mut writer = pin!(BinaryCopyInWriter::new(sink, &types));
    let write = async |row: Vec<Value>| {
        let mut row = row
            .into_iter()
            .map(Column::try_from)
            .collect::<Result<Vec<_>>>()?;
        row.extend(derive.map(|derive| derive(&row)).transpose()?);
        Ok(writer.as_mut().write_raw(&row).await?)
    };
    let rows = export
        .rows(&format!("SELECT {read} FROM {table}"), write)
        .await?;
    writer.finish().await?;
    if columns.starts_with("id,") {
        db.query(
            &format!(
                "SELECT setval(pg_get_serial_sequence('{table}', 'id'), max(id)) FROM {table}"
            ),
            &[],
        )
        .await?;
    }
    Ok(rows)
}

fn part(event: &Event) -> Column {
    Column::Integer(Partition::of(event).into())
}

/// In PostgreSQL's binary form, text and bytea are the same.
#[derive(Debug)]
enum Column {
    Null,
    Integer(i64),
    Integers(Vec<i64>),
    Bytes(Vec<u8>),
}

impl Column {
    fn bytes(&self) -> &[u8] {
        if let Self::Bytes(bytes) = self {
            bytes
        } else {
            &[]
        }
    }

    fn unpack<T: serde::de::DeserializeOwned>(&self) -> Result<T> {
        Ok(postcard::from_bytes(self.bytes())?)
    }
}

impl TryFrom<Value> for Column {
    type Error = anyhow::Error;

    fn try_from(value: Value) -> Result<Self> {
        Ok(match value {
            Value::Null => Self::Null,
            Value::Integer(number) => Self::Integer(number),
            Value::Text(text) => Self::Bytes(text.into()),
            Value::Blob(bytes) => Self::Bytes(bytes),
            Value::Real(_) => bail!("no column of the store holds a fraction"),
        })
    }
}

impl ToSql for Column {
    fn to_sql(
        &self,
        kind: &Type,
        out: &mut BytesMut,
    ) -> Result<IsNull, Box<dyn Error + Sync + Send>> {
        match self {
            Self::Null => Ok(IsNull::Yes),
            Self::Integer(number) => number.to_sql(kind, out),
            Self::Integers(numbers) => numbers.to_sql(kind, out),
            Self::Bytes(bytes) => bytes.to_sql(kind, out),
        }
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}

//! Moves a SQLite store into PostgreSQL, in one transaction. The rows keep their bytes and their
//! numbers.

use std::{error::Error, path::Path, pin::pin};

use andon_model::{Event, Partition, Record, Retention, Scheduled};
use andon_sql::DatabaseUrl;
use anyhow::{Context, Result, bail, ensure};
use bytes::BytesMut;
use rusqlite::types::Value;
use tokio_postgres::{
    binary_copy::BinaryCopyInWriter,
    types::{IsNull, ToSql, Type, to_sql_checked},
};

use crate::{
    postgres::{Address, Connection, claim, uid_hashes},
    sqlite::Export,
};

/// Works out the last column of a row in PostgreSQL from the others.
type Derive = fn(&[Column]) -> Result<Column>;

struct Table {
    name: &'static str,
    /// What is selected from SQLite.
    select: &'static str,
    /// The columns in PostgreSQL that it goes into.
    columns: &'static str,
    derive: Option<Derive>,
}

impl Table {
    const fn same(name: &'static str, columns: &'static str) -> Self {
        Self {
            name,
            select: "*",
            columns,
            derive: None,
        }
    }

    const fn extended(name: &'static str, columns: &'static str, derive: Derive) -> Self {
        Self {
            name,
            select: "*",
            columns,
            derive: Some(derive),
        }
    }
}

const TABLES: [Table; 13] = [
    Table {
        name: "counts",
        select: "0, plugin, name, n",
        columns: "host, plugin, name, n",
        derive: None,
    },
    Table::extended("waiting", "seq, plugin, progress, event, part", |row| {
        Ok(partition(&row[3].unpack()?))
    }),
    Table::extended(
        "dead",
        "id, plugin, cause, tenant, key, uid, at_ms, details, payload, part",
        |row| {
            let tenant = str::from_utf8(row[3].bytes())?;
            let key = str::from_utf8(row[4].bytes())?;
            Ok(Column::Integer(Partition::within(tenant, key).into()))
        },
    ),
    Table::same("cells", "plugin, kind, tenant, key, name, value"),
    Table::extended("scheduled", "id, due_ms, timer, scheduled, part", |row| {
        Ok(partition(&row[3].unpack::<Scheduled>()?.event))
    }),
    Table::extended("outbox", "id, destination, event, part", |row| {
        Ok(partition(&row[2].unpack()?))
    }),
    Table::same(
        "alerts",
        "id, uid, plugin, tenant, status, updated_ms, rechecking, alert",
    ),
    Table::same("sends", "id, alert, plugin, timer, result"),
    Table::same("switches", "switch"),
    Table::same("audit", "id, uid, deed"),
    Table::same("plugins", "name, serving, previous, record"),
    Table::same("versions", "version, wasm"),
    Table::extended("history", "id, at_ms, records, uids", |row| {
        Ok(Column::Integers(uid_hashes(
            &row[2].unpack::<Vec<Record>>()?,
        )))
    }),
];

/// Returns how many rows each table had.
pub async fn migrate(
    from: &Path,
    to: &DatabaseUrl,
    service: &str,
    retention: Retention,
) -> Result<Vec<(&'static str, u64)>> {
    let export = Export::open(from, retention)
        .with_context(|| format!("cannot move the store in {}", from.display()))?;
    let db = Address::new(to, service)
        .begin_setup()
        .await
        .context("cannot open the store in PostgreSQL")?;
    let used = "SELECT EXISTS (TABLE hosts) OR EXISTS (TABLE plugins) OR EXISTS (TABLE counts)
        OR EXISTS (TABLE audit)";
    ensure!(
        !db.client().query_one(used, &[]).await?.get::<_, bool>(0),
        "PostgreSQL already has a store for the service {service}: drop its schema, or name \
         another database"
    );

    let mut moved = Vec::new();
    for table in &TABLES {
        let rows = copy(&export, &db, table)
            .await
            .with_context(|| format!("cannot move {}", table.name))?;
        moved.push((table.name, rows));
    }
    let mut uids = 0;
    let claim_all = async |clock_ms, fingerprints| {
        let new = claim(&db, fingerprints, Some(clock_ms)).await?;
        uids += new.len() as u64;
        Ok(())
    };
    export
        .uids(claim_all)
        .await
        .context("cannot move the uids")?;
    moved.push(("uids", uids));

    let id = export.store_id().cast_signed();
    db.query(
        "UPDATE service SET store_id = $1, clock_ms = $2",
        &[&id, &export.dedup_clock_ms()],
    )
    .await?;
    // The upper half of a job's number is its epoch, so new jobs are numbered above those moved.
    let epoch = 1 + (export.last_seq() >> 32).cast_signed();
    db.query("SELECT setval('epochs', $1)", &[&epoch]).await?;
    db.client().batch_execute("COMMIT").await?;
    export
        .mark_moved()
        .context("the store is moved, but its folder cannot be marked so: run no host on it")?;
    Ok(moved)
}

async fn copy(export: &Export, db: &Connection, table: &Table) -> Result<u64> {
    let Table {
        name: table,
        select,
        columns,
        derive,
    } = *table;
    let shape = db
        .prepared(&format!("SELECT {columns} FROM {table}"))
        .await?;
    let types: Vec<_> = shape
        .columns()
        .iter()
        .map(|column| column.type_().clone())
        .collect();
    let sink = db
        .client()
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
        .rows(&format!("SELECT {select} FROM {table}"), write)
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

fn partition(event: &Event) -> Column {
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

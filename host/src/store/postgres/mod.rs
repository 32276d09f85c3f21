//! The shared store: a PostgreSQL schema for each service, which any number of hosts use together.
//!
//! Every event is first appended to the inbox, under the dedup constraint. All else about it is written only by the
//! host that holds its partition.

mod changes;
mod connection;
mod dead;
mod inbox;
mod leases;
mod plugins;
mod read;
mod tidy;
mod unfinished;
mod write;

use std::{
    sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::{runtime::Handle, sync::Semaphore};
use tokio_postgres::Row;
use tokio_util::sync::CancellationToken;

pub(super) use self::{
    connection::{Address, Connection},
    write::{claim, uid_hashes},
};
use self::{
    connection::{Line, Params},
    leases::Lease,
};
pub use self::{
    inbox::InboxPage,
    leases::{Heartbeat, Member},
    plugins::ServicePlugin,
};
use super::{Partitions, reads::PAGE_BYTES};
use crate::event::Name;

const READERS: usize = 8;
const ANSWER_WITHIN: Duration = Duration::from_secs(30);

pub struct Postgres {
    pub(super) id: u64,
    /// This run's row in `hosts`, and the name that outlasts it.
    pub host: i64,
    pub name: String,
    /// Cancelled once the other hosts have given this one up. It can never commit again.
    pub fenced: CancellationToken,
    address: Address,
    runtime: Handle,
    readers: Mutex<Vec<Line>>,
    turns: Semaphore,
    held: AtomicU64,
    lease: Lease,
    intake_up: AtomicBool,
}

impl Postgres {
    pub fn held(&self) -> Partitions {
        Partitions(self.held.load(Relaxed))
    }

    /// For statements that choose this host's rows with `$1 >> part & 1 = 1`.
    fn mask(&self) -> i64 {
        self.held().0.cast_signed()
    }

    /// Blocks, on any thread but one of tokio's workers.
    pub fn wait<T>(&self, work: impl Future<Output = T>) -> T {
        let _runtime = self.runtime.enter();
        pollster::block_on(tokio::task::unconstrained(work))
    }

    async fn query(&self, sql: &str, params: Params<'_>) -> Result<Vec<Row>> {
        let _turn = self.turns.acquire().await?;
        let mut line = self.readers.lock().pop().unwrap_or_default();
        let rows = line
            .run(&self.address, ANSWER_WITHIN, async |db| {
                db.query(sql, params).await
            })
            .await;
        self.readers.lock().push(line);
        rows
    }

    async fn read<T, All: FromIterator<T>>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<All> {
        self.query(sql, params).await?.iter().map(read).collect()
    }

    async fn one<T>(
        &self,
        sql: &str,
        params: Params<'_>,
        read: impl Fn(&Row) -> Result<T>,
    ) -> Result<Option<T>> {
        self.query(sql, params).await?.first().map(read).transpose()
    }
}

/// Ends the rows of a query early once those of its column `large` add up to a page.
fn paged(query: &str, large: &str) -> String {
    let before = format!(
        "sum(octet_length({large})) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    );
    format!(
        "SELECT * FROM (SELECT *, {before} AS before FROM ({query}) AS found) AS sized WHERE coalesce(before, 0) < {PAGE_BYTES}"
    )
}

/// Adds a condition on each column that has a value, and the value to `params`.
fn matching<'a>(
    params: &mut Vec<&'a (dyn tokio_postgres::types::ToSql + Sync)>,
    columns: &'a [(&str, Option<&[u8]>)],
) -> String {
    let given = columns.iter().filter(|(_, value)| value.is_some());
    given.fold(String::new(), |sql, (column, value)| {
        params.push(value);
        format!("{sql} AND {column} = ${}", params.len())
    })
}

fn bytes(name: &Option<Name>) -> Option<&[u8]> {
    name.as_ref().map(|name| name.as_bytes())
}

fn unpack<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(postcard::from_bytes(row.try_get(column)?)?)
}

fn name(row: &Row, column: usize) -> Result<Name> {
    Ok(Name::from_utf8(row.try_get::<_, &[u8]>(column)?)?)
}

fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

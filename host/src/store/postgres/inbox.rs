//! What hosts pass to each other: events for a partition's owner, answers for a caller's host, and turns at a rate.

use std::time::Duration;

use anyhow::Result;
use tokio_postgres::Row;

use super::{PAGE_BYTES, Postgres, number, paged, unpack};
use crate::{
    event::now_ms,
    store::{Ask, Inbound},
};

const PAGE_ROWS: usize = 512;
const NOW_US: &str = "(extract(epoch FROM statement_timestamp()) * 1000000)::bigint";

/// Some events of one partition, in order.
pub struct InboxRow {
    pub id: u64,
    pub ask: Option<Ask>,
    pub events: Vec<Inbound>,
}

/// The oldest rows of a host's partitions.
#[derive(Default)]
pub struct InboxPage {
    pub rows: Vec<InboxRow>,
    /// The events that had arrived by this time are in these rows or earlier ones.
    pub complete_through_ms: i64,
}

impl Postgres {
    /// The oldest rows of this host's partitions, but for those in `taken`.
    ///
    /// It is always read from its start, so a row that another host commits late is found like any other.
    pub async fn inbox(&self, taken: &[i64]) -> Result<InboxPage> {
        let began_ms = now_ms();
        let own = "$1::bigint >> part::int & 1 = 1 AND id != ALL ($2)";
        let sql = format!("SELECT id, events FROM inbox WHERE {own} ORDER BY id LIMIT {PAGE_ROWS}");
        let read = |row: &Row| {
            unpack(row, 1).and_then(|(ask, events)| {
                Ok(InboxRow {
                    id: number(row, 0)?,
                    ask,
                    events,
                })
            })
        };
        let found = self
            .query(&paged(&sql, "events"), &[&self.mask(), &taken])
            .await?;
        let bytes: usize = found.iter().map(|row| row.get::<_, &[u8]>(1).len()).sum();
        let rows: Vec<InboxRow> = found.iter().map(read).collect::<Result<_>>()?;
        let last_arrived_ms = rows
            .last()
            .and_then(|row| row.events.last())
            .map(|inbound| inbound.arrived_ms);
        let may_have_more = rows.len() == PAGE_ROWS || bytes >= PAGE_BYTES;
        let complete_through_ms = last_arrived_ms
            .filter(|_| may_have_more)
            .unwrap_or(began_ms);
        Ok(InboxPage {
            rows,
            complete_through_ms,
        })
    }

    /// Each is given once.
    pub async fn take_answers(&self) -> Result<Vec<Vec<u8>>> {
        self.read(
            "DELETE FROM answers WHERE host = $1 RETURNING answer",
            &[&self.host],
            |row| Ok(row.get(0)),
        )
        .await
    }

    /// Books the next free stretch of something that all hosts share, and returns how long it is until that begins.
    /// With `only_now`, it is booked only if it begins at once.
    pub async fn book(&self, name: u64, stretch: Duration, only_now: bool) -> Result<Duration> {
        // No booking by 64 hosts reaches further ahead, so the database's clock must have been set back.
        let is_stale = format!("paces.next_us > {NOW_US} + 65 * $2 + 60000000");
        let sql = format!(
            "WITH booked AS (
                INSERT INTO paces VALUES ($1, {NOW_US} + $2)
                ON CONFLICT (name) DO UPDATE SET
                    next_us = CASE WHEN {is_stale} THEN {NOW_US} ELSE greatest(paces.next_us, {NOW_US}) END + $2
                WHERE NOT $3 OR paces.next_us <= {NOW_US} OR {is_stale}
                RETURNING next_us - $2 - {NOW_US} AS wait_us)
             SELECT coalesce((TABLE booked), greatest((SELECT next_us - {NOW_US} FROM paces WHERE name = $1), 1))"
        );
        let wait_us = self
            .one(
                &sql,
                &[
                    &name.cast_signed(),
                    &(stretch.as_micros() as i64),
                    &only_now,
                ],
                |row| number(row, 0),
            )
            .await?;
        Ok(Duration::from_micros(wait_us.unwrap_or_default()))
    }
}

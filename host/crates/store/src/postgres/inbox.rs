//! What hosts pass to each other: events for a partition's holder, and answers for a caller's host.

use andon_engine::{Inbox, InboxPage, InboxRow, PAGE_BYTES};
use andon_model::clock::now_ms;
use anyhow::Result;
use async_trait::async_trait;
use tokio_postgres::Row;

use super::{
    Postgres,
    query::{OWN, number, paged, unpack},
};

const PAGE_ROWS: usize = 512;

#[async_trait]
impl Inbox for Postgres {
    fn host_id(&self) -> i64 {
        self.host
    }

    /// It is always read from its start, so a row that another host commits late is found like any
    /// other.
    async fn read(&self, taken: &[u64]) -> Result<InboxPage> {
        let began_ms = now_ms();
        let taken: Vec<i64> = taken.iter().map(|id| id.cast_signed()).collect();
        let sql = format!(
            "SELECT id, events FROM inbox WHERE {OWN} AND id != ALL ($2)
             ORDER BY id LIMIT {PAGE_ROWS}"
        );
        let found = self
            .readers
            .query(&paged(&sql, "events"), &[&self.held_mask(), &taken])
            .await?;
        let bytes: usize = found.iter().map(|row| row.get::<_, &[u8]>(1).len()).sum();
        let rows: Vec<InboxRow> = found.iter().map(inbox_row).collect::<Result<_>>()?;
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

    async fn take_answers(&self) -> Result<Vec<Vec<u8>>> {
        self.readers
            .all(
                "DELETE FROM answers WHERE host = $1 RETURNING answer",
                &[&self.host],
                |row| Ok(row.get(0)),
            )
            .await
    }
}

fn inbox_row(row: &Row) -> Result<InboxRow> {
    let (wait, events) = unpack(row, 1)?;
    Ok(InboxRow {
        id: number(row, 0)?,
        wait,
        events,
    })
}

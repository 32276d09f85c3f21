//! Goes through every event that a plugin may yet be called for, whichever host holds its
//! partition.

use andon_model::{Event, Inbound, Payload, Seq, WaitRequest};
use anyhow::Result;
use tokio_postgres::{Row, types::ToSql};

use super::{
    Postgres,
    query::{number, paged, unpack},
};

const PAGE_ROWS: usize = 1000;

impl Postgres {
    /// Visits the inbox, the plugin's waiting jobs and its dead letters, each with its job number
    /// if it has one.
    ///
    /// That is the order in which an event moves through them, so only a replay can make it miss
    /// one.
    pub(super) async fn visit_unfinished_events(
        &self,
        plugin: &str,
        mut visit: impl FnMut(Option<Seq>, &Event),
    ) -> Result<()> {
        let plugin = plugin.as_bytes();
        let inbox = "SELECT id, events AS large FROM inbox WHERE id > $1";
        self.visit_rows(inbox, None, |row| {
            let (_, events): (Option<WaitRequest>, Vec<Inbound>) = unpack(row, 1)?;
            for inbound in &events {
                visit(None, &inbound.event);
            }
            Ok(())
        })
        .await?;

        let waiting = "SELECT seq, event AS large FROM waiting WHERE seq > $1 AND plugin = $2";
        self.visit_rows(waiting, Some(plugin), |row| {
            visit(Some(number(row, 0)?), &unpack(row, 1)?);
            Ok(())
        })
        .await?;

        let dead = "SELECT id, payload AS large FROM dead WHERE id > $1 AND plugin = $2";
        self.visit_rows(dead, Some(plugin), |row| {
            if let Payload::Event(event) = unpack(row, 1)? {
                visit(Some(number(row, 0)?), &event);
            }
            Ok(())
        })
        .await
    }

    /// Pages through a query whose first column is an id above `$1`.
    async fn visit_rows(
        &self,
        query: &str,
        plugin: Option<&[u8]>,
        mut visit: impl FnMut(&Row) -> Result<()>,
    ) -> Result<()> {
        let sql = paged(&format!("{query} ORDER BY 1 LIMIT {PAGE_ROWS}"), "large");
        let mut after = 0_i64;
        loop {
            let mut params: Vec<&(dyn ToSql + Sync)> = vec![&after];
            if let Some(plugin) = &plugin {
                params.push(plugin);
            }
            let rows = self.readers.query(&sql, &params).await?;
            let Some(last) = rows.last() else {
                return Ok(());
            };
            after = last.try_get(0)?;
            rows.iter().try_for_each(&mut visit)?;
        }
    }
}

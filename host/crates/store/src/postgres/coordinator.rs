//! What the engine is told of the service's other hosts.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use andon_engine::{Booking, Coordinator, Inbox, ServicePlugin};
use andon_model::{Name, Partition, PluginRecord, Seq};
use anyhow::Result;
use async_trait::async_trait;
use tokio_postgres::Row;

use super::{
    Postgres,
    connection::Params,
    leases::DEAD_LETTER_LOCK,
    query::{name, number, unpack},
};

const NOW_US: &str = "(extract(epoch FROM statement_timestamp()) * 1000000)::bigint";

#[async_trait]
impl Coordinator for Postgres {
    fn host_name(&self) -> Option<&str> {
        Some(&self.name)
    }

    fn owns(&self, work: &str) -> bool {
        self.held().contains(Partition::named(work))
    }

    fn is_leased(&self) -> bool {
        self.lease.is_valid()
    }

    fn inbox(&self) -> Option<&dyn Inbox> {
        Some(self)
    }

    async fn change_partitions(&self, share: usize) -> Result<Seq> {
        self.hold(share).await
    }

    fn book(&self, booking: Booking) -> Result<Option<Duration>> {
        // No booking by 64 hosts reaches further ahead, so the database's clock must have been set
        // back.
        let is_stale = format!("paces.next_us > {NOW_US} + 65 * $2 + 60000000");
        let sql = format!(
            "WITH booked AS (
                INSERT INTO paces VALUES ($1, {NOW_US} + $2)
                ON CONFLICT (name) DO UPDATE SET
                    next_us = CASE WHEN {is_stale} THEN {NOW_US}
                    ELSE greatest(paces.next_us, {NOW_US}) END + $2
                WHERE NOT $3 OR paces.next_us <= {NOW_US} OR {is_stale}
                RETURNING next_us - $2 - {NOW_US} AS wait_us)
             SELECT coalesce((TABLE booked), greatest((SELECT next_us - {NOW_US} FROM paces
             WHERE name = $1), 1))"
        );
        let length_us = booking.length.as_micros() as i64;
        let params: Params = &[
            &booking.rate.cast_signed(),
            &length_us,
            &booking.only_if_free,
        ];
        let wait_us = self.block_on(self.readers.first(&sql, params, |row| number(row, 0)))?;
        Ok(Some(Duration::from_micros(wait_us.unwrap_or_default())))
    }

    async fn try_lock_dead_letters(&self) -> Result<bool> {
        let sql = "UPDATE leases SET host = $1
            WHERE part = $2 AND (host IS NULL OR host = $1) RETURNING part";
        Ok(!self
            .readers
            .query(sql, &[&self.host, &DEAD_LETTER_LOCK])
            .await?
            .is_empty())
    }

    async fn unlock_dead_letters(&self) -> Result<()> {
        self.readers
            .query(
                "UPDATE leases SET host = NULL WHERE part = $2 AND host = $1",
                &[&self.host, &DEAD_LETTER_LOCK],
            )
            .await
            .map(drop)
    }

    async fn plugins_stamp(&self) -> Result<i64> {
        let sql = "SELECT coalesce(sum(hashtext(saved::text)), 0)::bigint FROM plugins";
        Ok(self
            .readers
            .first(sql, &[], |row| Ok(row.get(0)))
            .await?
            .unwrap_or_default())
    }

    async fn service_plugins(&self) -> Result<BTreeMap<Name, ServicePlugin>> {
        let sql = "SELECT name, record, host = $1, host IN (SELECT name FROM hosts) FROM plugins
            ORDER BY saved DESC";
        let mut plugins = BTreeMap::new();
        for row in self.readers.query(sql, &[&self.name]).await? {
            add_record(&mut plugins, &row)?;
        }
        Ok(plugins)
    }
}

/// Rows must come newest first. That of a host which is gone counts only while it is the newest, as
/// during a restart.
fn add_record(plugins: &mut BTreeMap<Name, ServicePlugin>, row: &Row) -> Result<()> {
    let name = name(row, 0)?;
    let record: PluginRecord = unpack(row, 1)?;
    let is_own: bool = row.get(2);
    let is_running: bool = row.get(3);
    let is_newest = !plugins.contains_key(&name);
    let new = || ServicePlugin {
        newest: record.clone(),
        subscriptions_elsewhere: BTreeSet::new(),
    };
    let plugin = plugins.entry(name).or_insert_with(new);
    if !is_own && (is_running || is_newest) && !plugin.newest.retired {
        plugin.subscriptions_elsewhere.extend(record.subscriptions);
    }
    Ok(())
}

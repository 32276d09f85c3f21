//! What the hosts of a service have saved of their plugins.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use tokio_postgres::Row;

use super::{Postgres, name, unpack};
use crate::{
    event::{Name, Subscription},
    store::PluginRecord,
};

/// One plugin, across the service.
pub struct ServicePlugin {
    /// As any host last saved it.
    pub newest: PluginRecord,
    /// All that the other hosts' versions of it subscribe to.
    pub subscriptions_elsewhere: BTreeSet<Subscription>,
}

impl Postgres {
    /// A number that changes whenever a host saves a plugin. It is cheap enough to ask for with every batch.
    pub async fn plugins_stamp(&self) -> Result<i64> {
        let sql = "SELECT coalesce(sum(hashtext(saved::text)), 0)::bigint FROM plugins";
        Ok(self
            .one(sql, &[], |row| Ok(row.get(0)))
            .await?
            .unwrap_or_default())
    }

    pub async fn service_plugins(&self) -> Result<BTreeMap<Name, ServicePlugin>> {
        let sql = "SELECT name, record, host = $1, host IN (SELECT name FROM hosts) FROM plugins ORDER BY saved DESC";
        let mut plugins = BTreeMap::new();
        for row in self.query(sql, &[&self.name]).await? {
            add(&mut plugins, &row)?;
        }
        Ok(plugins)
    }
}

/// Rows must come newest first. That of a host which is gone counts only while it is the newest, as during a restart.
fn add(plugins: &mut BTreeMap<Name, ServicePlugin>, row: &Row) -> Result<()> {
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

//! What a `Coordinator` and an `Inbox` need of a shared database. Those traits describe the methods.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::atomic::Ordering::Relaxed,
};

use andon_engine::{InboxPage, InboxRow, ServicePlugin};
use andon_model::{Name, Partition, Seq};
use anyhow::{Result, ensure};

use super::{store::MemoryStore, tables::copy_inbound};

impl MemoryStore {
    /// Keeps the lowest partitions that it holds, and takes the lowest that are free.
    pub fn change_partitions(&self, share: usize) -> Result<Seq> {
        let mut data = self.database.lock();
        ensure!(
            data.hosts.contains_key(&self.host_id),
            "the store no longer knows this host"
        );

        let all = (0..Partition::COUNT as u8).map(Partition);
        let own = all
            .clone()
            .filter(|partition| data.leases.get(partition) == Some(&self.host_id));
        let free = all.filter(|partition| !data.leases.contains_key(partition));
        let chosen: Vec<Partition> = own.chain(free).take(share).collect();

        data.leases.retain(|_, holder| *holder != self.host_id);
        let mut held = 0;
        for partition in chosen {
            data.leases.insert(partition, self.host_id);
            held |= 1 << partition.0;
        }
        self.held.store(held, Relaxed);
        Ok(data.new_epoch())
    }

    pub fn try_lock_dead_letters(&self) -> bool {
        let mut data = self.database.lock();
        data.hosts.contains_key(&self.host_id)
            && *data.dead_letter_lock.get_or_insert(self.host_id) == self.host_id
    }

    pub fn unlock_dead_letters(&self) {
        self.database
            .lock()
            .dead_letter_lock
            .take_if(|holder| *holder == self.host_id);
    }

    pub fn plugins_stamp(&self) -> i64 {
        self.database.lock().tables.plugin_saves
    }

    pub fn service_plugins(&self) -> BTreeMap<Name, ServicePlugin> {
        let data = self.database.lock();
        let mut plugins = BTreeMap::new();
        for row in data.tables.plugins.iter().rev() {
            let is_newest = !plugins.contains_key(&row.name);
            let plugin = plugins
                .entry(row.name.clone())
                .or_insert_with(|| ServicePlugin {
                    newest: row.record.clone(),
                    subscriptions_elsewhere: BTreeSet::new(),
                });
            // The record of a host that is gone counts only while it is the newest, as during a
            // restart.
            let is_running = data.hosts.values().any(|host| host.name == row.host_name);
            let is_own = row.host_name == self.host_name;
            if !is_own && (is_running || is_newest) && !plugin.newest.retired {
                plugin
                    .subscriptions_elsewhere
                    .extend(&row.record.subscriptions);
            }
        }
        plugins
    }

    /// `Inbox::read`, for a page of up to `most_rows` that is read at the time `now_ms`.
    pub fn read_inbox(&self, taken: &[u64], most_rows: usize, now_ms: i64) -> InboxPage {
        let data = self.database.lock();
        let rows: Vec<InboxRow> = data
            .tables
            .inbox
            .iter()
            .filter(|(id, batch)| self.held().contains(batch.partition) && !taken.contains(id))
            .take(most_rows)
            .map(|(id, batch)| InboxRow {
                id: *id,
                wait: batch.wait.clone(),
                events: batch.events.iter().map(copy_inbound).collect(),
            })
            .collect();
        let may_have_more = rows.len() == most_rows;
        let complete_through_ms = match rows.last().and_then(|row| row.events.last()) {
            Some(last) if may_have_more => last.arrived_ms,
            _ => now_ms,
        };
        InboxPage {
            rows,
            complete_through_ms,
        }
    }

    pub fn take_answers(&self) -> Vec<Vec<u8>> {
        self.database
            .lock()
            .tables
            .answers
            .remove(&self.host_id)
            .unwrap_or_default()
    }
}

//! The coordinator of a host that shares the memory store with others.
//!
//! Each answer takes a step to arrive, so it may be out of date by then, as one from a server may.

use std::collections::BTreeMap;

use andon_engine::{Coordinator, Inbox, InboxPage, ServicePlugin};
use andon_model::{Name, Seq};
use anyhow::Result;
use async_trait::async_trait;

use crate::faulty_store::{FaultyStore, shorten_page};

const INBOX_PAGE_ROWS: usize = 512;

pub struct SharedCoordinator(pub FaultyStore);

impl SharedCoordinator {
    /// The request has taken effect by now, even if its answer is lost.
    async fn answer<T>(&self, request: &str, answer: T) -> Result<T> {
        tokio::task::yield_now().await;
        self.0.reach(request)?;
        Ok(answer)
    }
}

#[async_trait]
impl Coordinator for SharedCoordinator {
    fn host_name(&self) -> Option<&str> {
        Some(self.0.store.host_name())
    }

    /// A heartbeat may be late, though not so late that the others give this host up.
    fn is_leased(&self) -> bool {
        let world = &self.0.world;
        !world.strikes(world.scenario.faults.failed_read)
    }

    fn inbox(&self) -> Option<&dyn Inbox> {
        Some(self)
    }

    async fn change_partitions(&self, share: usize) -> Result<Seq> {
        let FaultyStore { world, store } = &self.0;
        let epoch = store.change_partitions(share)?;
        world.trace.note(
            "partitions",
            format_args!("{} holds {:016x}", store.host_name(), store.held().0),
        );
        self.answer("change_partitions", epoch).await
    }

    async fn try_lock_dead_letters(&self) -> Result<bool> {
        self.answer(
            "try_lock_dead_letters",
            self.0.store.try_lock_dead_letters(),
        )
        .await
    }

    async fn unlock_dead_letters(&self) -> Result<()> {
        self.0.reach("unlock_dead_letters")?.unlock_dead_letters();
        Ok(())
    }

    async fn plugins_stamp(&self) -> Result<i64> {
        self.answer("plugins_stamp", self.0.store.plugins_stamp())
            .await
    }

    async fn service_plugins(&self) -> Result<BTreeMap<Name, ServicePlugin>> {
        self.answer("service_plugins", self.0.store.service_plugins())
            .await
    }
}

#[async_trait]
impl Inbox for SharedCoordinator {
    fn host_id(&self) -> i64 {
        self.0.store.host_id()
    }

    async fn read(&self, taken: &[u64]) -> Result<InboxPage> {
        let FaultyStore { world, store } = &self.0;
        let page = store.read_inbox(taken, shorten_page(INBOX_PAGE_ROWS), world.clock.wall_ms());
        self.answer("read_inbox", page).await
    }

    async fn take_answers(&self) -> Result<Vec<Vec<u8>>> {
        self.answer("take_answers", self.0.store.take_answers())
            .await
    }
}

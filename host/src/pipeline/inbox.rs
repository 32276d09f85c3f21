//! Brings the events of this host's partitions from a shared store's inbox into the pipeline.
//!
//! A row is deleted in the commit that holds its events' outcomes or waiting rows.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{Batch, Pipeline, Watch};
use crate::store::{Change, InboxPage};

/// How soon what another host has written is seen. This host's own is seen at once.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(20);

impl Pipeline {
    /// The events that had arrived for this host's partitions by this time have their places in the pipeline.
    /// A timer fires only up to here, so that it never overtakes an event that came before it fell due.
    pub fn inbox_read_through_ms(&self) -> i64 {
        self.signals.inbox_read_through_ms.load(Relaxed)
    }

    /// Runs until it is dropped. `update_routes` is awaited between reading events and routing them.
    pub async fn run_inbox(self: &Arc<Self>, update_routes: impl AsyncFn() -> Result<()>) {
        let Some(store) = self.store.shared() else {
            return;
        };
        let mut stall = self.stalls().watch("the inbox");
        let mut page = InboxPage::default();
        loop {
            let taken: Vec<_> = page.rows.iter().map(|row| row.id.cast_signed()).collect();
            let read_next = async {
                let next = store.inbox(&taken).await?;
                if !next.rows.is_empty() {
                    update_routes().await?;
                }
                Ok(next)
            };
            // The next rows are read while these are handled.
            let (committed, next) = tokio::join!(self.take(page), read_next);
            page = stall.check(committed.and(next)).unwrap_or_default();
            if page.rows.is_empty() && taken.is_empty() {
                self.signals
                    .inbox_read_through_ms
                    .store(page.complete_through_ms, Relaxed);
                let _ = tokio::time::timeout(POLL_EVERY, self.signals.inbox.notified()).await;
            }
        }
    }

    async fn take(self: &Arc<Self>, page: InboxPage) -> Result<()> {
        let (mut rows, mut commits) = (page.rows.into_iter().peekable(), Vec::new());
        while let Some(ask) = rows.peek().map(|row| row.ask.clone()) {
            let mut batch = Batch::default();
            while let Some(row) = rows.next_if(|row| row.ask == ask) {
                batch.changes.push(Change::Take { id: row.id });
                batch.inbound.extend(row.events);
            }
            let asked = ask.map(|ask| {
                let (watch, waiter) = Watch::here(ask.plugins.clone());
                batch.watch = Some(watch);
                (
                    ask,
                    waiter,
                    batch
                        .inbound
                        .iter()
                        .map(|inbound| inbound.event.uid.clone())
                        .collect(),
                )
            });
            // In a task of its own, so that the answer is sent even if this is dropped.
            let (receipt, pipeline) = (self.submit(batch), self.clone());
            commits.push(tokio::spawn(async move {
                if let (Ok(receipt), Some((ask, waiter, uids))) = (receipt.await, asked) {
                    tokio::spawn(pipeline.answer(ask, waiter, receipt, uids));
                }
            }));
        }
        self.signals
            .inbox_read_through_ms
            .store(page.complete_through_ms, Relaxed);
        Ok(try_join_all(commits).await.map(drop)?)
    }
}

//! Brings the events of this host's partitions from a shared store's inbox into the pipeline.
//!
//! A row is deleted in the commit that holds its events' outcomes or waiting rows.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use futures_util::future::try_join_all;

use super::{Batch, Pipeline, Watch};
use crate::store::{Change, InboxRow};

/// How soon what another host has written is seen. This host's own is seen at once.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(20);

impl Pipeline {
    /// Runs until it is dropped.
    pub async fn run_inbox(self: &Arc<Self>) {
        let Some(store) = self.store.shared() else { return };
        let mut stall = self.stalls().watch("the inbox");
        let mut rows = Vec::new();
        loop {
            let taken: Vec<_> = rows.iter().map(|row: &InboxRow| row.id.cast_signed()).collect();
            // The next rows are read while these are handled.
            let (committed, next) = tokio::join!(self.take(rows), store.inbox(&taken));
            rows = stall.check(committed.and(next)).unwrap_or_default();
            if rows.is_empty() && taken.is_empty() {
                let _ = tokio::time::timeout(POLL_EVERY, self.signals.inbox.notified()).await;
            }
        }
    }

    async fn take(self: &Arc<Self>, rows: Vec<InboxRow>) -> Result<()> {
        let (mut rows, mut commits) = (rows.into_iter().peekable(), Vec::new());
        while let Some(ask) = rows.peek().map(|row| row.ask.clone()) {
            let mut batch = Batch::default();
            while let Some(row) = rows.next_if(|row| row.ask == ask) {
                batch.changes.push(Change::Take { id: row.id });
                batch.inbound.extend(row.events);
            }
            let asked = ask.map(|ask| {
                let (watch, waiter) = Watch::here(ask.plugins.clone());
                batch.watch = Some(watch);
                (ask, waiter, batch.inbound.iter().map(|inbound| inbound.event.uid.clone()).collect())
            });
            // In a task of its own, so that the answer is sent even if this is dropped.
            let (receipt, pipeline) = (self.submit(batch), self.clone());
            commits.push(tokio::spawn(async move {
                if let (Ok(receipt), Some((ask, waiter, uids))) = (receipt.await, asked) {
                    tokio::spawn(pipeline.answer(ask, waiter, receipt, uids));
                }
            }));
        }
        Ok(try_join_all(commits).await.map(drop)?)
    }
}

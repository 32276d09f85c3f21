//! Brings the events of this host's partitions from a shared store's inbox into the pipeline.
//!
//! A row is deleted in the commit that holds its events' outcomes or waiting rows.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Duration,
};

use andon_model::{Change, Name};
use anyhow::Result;

use super::{batch::Batch, handle::Pipeline, waits::Waiter};
use crate::coordinator::InboxPage;

/// How soon what another host has written is seen. What this host writes is seen at once.
pub(super) const POLL_EVERY: Duration = Duration::from_millis(20);

/// Runs until it is dropped. `update_routes` is awaited between reading events and routing them.
pub(crate) async fn run_inbox(
    pipeline: &Arc<Pipeline>,
    update_routes: impl AsyncFn() -> Result<()>,
) {
    let services = &pipeline.services;
    let Some(inbox) = services.coordinator.inbox() else {
        return;
    };
    let mut stall = services.stalls.watch("the inbox");
    let mut page = InboxPage::default();
    loop {
        let taken: Vec<u64> = page.rows.iter().map(|row| row.id).collect();
        let read_next = async {
            let next = inbox.read(&taken).await?;
            if !next.rows.is_empty() {
                update_routes().await?;
            }
            Ok(next)
        };
        // The next rows are read while these are handled.
        let ((), next) = tokio::join!(biased; submit(pipeline, page), read_next);
        page = stall.check(next).unwrap_or_default();
        if page.rows.is_empty() && taken.is_empty() {
            pipeline
                .signals
                .inbox_read_through_ms
                .store(page.complete_through_ms, Relaxed);
            services
                .runtime
                .timeout(POLL_EVERY, pipeline.signals.inbox_grew.notified())
                .await;
        }
    }
}

/// Returns once the page's rows are committed. The rows that one caller waits on are one batch.
async fn submit(pipeline: &Arc<Pipeline>, page: InboxPage) {
    let has_rows = !page.rows.is_empty();
    let mut rows = page.rows.into_iter().peekable();
    let mut last_commit = None;
    while let Some(wait) = rows.peek().map(|row| row.wait.clone()) {
        let mut batch = Batch::default();
        while let Some(row) = rows.next_if(|row| row.wait == wait) {
            batch.changes.push(Change::TakeFromInbox { id: row.id });
            batch.from_inbox.extend(row.events);
        }
        let Some(request) = wait else {
            last_commit = Some(pipeline.submit(batch));
            continue;
        };
        let (watch, waiter) = Waiter::here(pipeline, request.plugins.clone());
        let uids: Vec<Name> = batch
            .from_inbox
            .iter()
            .map(|inbound| inbound.event.uid.clone())
            .collect();
        batch.watch = Some(watch);
        let receipt = pipeline.submit(batch);
        last_commit = None;
        // In a task of its own, so that the answer is sent even if this future is dropped.
        pipeline.services.runtime.spawn(Box::pin(async move {
            if let Ok(receipt) = receipt.await {
                // It fails only if the host is stopping, and the caller gives up in its own time.
                let _ = waiter.answer(request, receipt, uids).await;
            }
        }));
    }
    pipeline
        .signals
        .inbox_read_through_ms
        .store(page.complete_through_ms, Relaxed);
    if has_rows {
        // Batches are committed in order, so it is enough to wait for the last. An error means
        // that the store is closed.
        let _ = last_commit
            .unwrap_or_else(|| pipeline.submit(Batch::default()))
            .await;
    }
}

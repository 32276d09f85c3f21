//! Brings timers, delayed events and local emits into the pipeline as they fall due.
//!
//! They stay on disk until then, so any number of them costs no memory.

use std::{sync::Arc, time::Duration};

use anyhow::Result;

use super::{Arrival, Batch, Pipeline};
use crate::{
    event::now_ms,
    store::{Change, Source},
};

const PAGE_ROWS: usize = 4096;
/// The wall clock may be set while we sleep.
const LONGEST_NAP_MS: i64 = 1000;

impl Pipeline {
    /// Runs until it is dropped. Start it once every plugin is subscribed.
    pub async fn run_scheduler(self: Arc<Self>) {
        loop {
            if let Err(error) = self.schedule_once().await {
                tracing::error!("{error:#}; timers and delayed events wait");
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn schedule_once(&self) -> Result<()> {
        let (due, next_ms) =
            self.store.blocking(|store| Ok((store.due(now_ms(), PAGE_ROWS)?, store.next_due_ms()?))).await?;
        if due.is_empty() {
            let nap_ms = next_ms.map_or(LONGEST_NAP_MS, |due_ms| (due_ms - now_ms()).clamp(0, LONGEST_NAP_MS));
            let _ =
                tokio::time::timeout(Duration::from_millis(nap_ms.cast_unsigned()), self.signals.scheduled.notified())
                    .await;
            return Ok(());
        }
        let (changes, arrivals) = due
            .into_iter()
            .map(|(id, due)| (Change::Unschedule { id }, Arrival::from_inside(due.event, Source::Schedule, due.target)))
            .unzip();
        self.submit(Batch { arrivals, changes, ..Batch::default() }).await.map(drop)
    }
}

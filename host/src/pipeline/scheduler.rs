//! Brings timers, delayed events, local emits and rechecks into the pipeline as they fall due.
//!
//! They stay on disk until then, so any number of them costs no memory.

use std::{collections::VecDeque, sync::Arc, time::Duration};

use anyhow::Result;

use super::{Arrival, Batch, Pipeline};
use crate::{
    event::{EventId, now_ms},
    store::{AlertFilter, AlertRow, Change, DuePlace, Page, Scheduled, Source, Store, Target},
};

const PAGE_ROWS: usize = 4096;
/// The wall clock may be set while we sleep.
const LONGEST_NAP_MS: i64 = 1000;

type Row = (DuePlace, Scheduled);

impl Pipeline {
    /// Runs until it is dropped. Start it once every plugin is subscribed.
    pub async fn run_scheduler(&self) {
        let mut stall = self.stalls().watch("timers, delayed events and emits");
        loop {
            if stall.check(self.schedule_once().await).is_none() {
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn schedule_once(&self) -> Result<()> {
        // Another host may schedule something for this one's partitions.
        let longest_ms = if self.store.shared().is_some() { LONGEST_NAP_MS / 4 } else { LONGEST_NAP_MS };
        let until_ms = now_ms();
        let read = move |store: &Store| {
            let undelayed = store.due(DuePlace::START, Scheduled::AT_ONCE_MS, PAGE_ROWS)?;
            let timed = store.due(DuePlace::START_OF_TIMED, until_ms, PAGE_ROWS)?;
            let due = merge(undelayed, timed);
            let next_ms = if due.is_empty() { store.next_due_ms(until_ms, until_ms + longest_ms)? } else { None };
            Ok((due, next_ms))
        };
        let (due, next_ms) = self.store.blocking(read).await?;
        if due.is_empty() {
            let nap_ms = next_ms.map_or(longest_ms, |due_ms| (due_ms - now_ms()).clamp(0, longest_ms));
            let _ =
                tokio::time::timeout(Duration::from_millis(nap_ms.cast_unsigned()), self.signals.scheduled.notified())
                    .await;
            return Ok(());
        }
        let (mut batch, mut recheck) = (Batch::default(), None);
        for (DuePlace { id, .. }, Scheduled { event, target }) in due {
            if target == Target::OpenAlerts {
                recheck = Some(id);
            } else {
                batch.changes.push(Change::Unschedule { id });
                batch.arrivals.push(Arrival::from_inside(event, Source::Schedule, target));
            }
        }
        self.submit(batch).await?;
        if let Some(id) = recheck {
            self.recheck_alerts().await?;
            self.submit(vec![Change::Unschedule { id }].into()).await?;
        }
        Ok(())
    }

    /// Sends each open alert to its plugin, if that subscribes and the last recheck is not still waiting.
    async fn recheck_alerts(&self) -> Result<()> {
        let plugins = self.signals.listeners.borrow().recheck.clone();
        for plugin in plugins {
            let mut page = Page { after: 0, rows: PAGE_ROWS };
            loop {
                let filter = AlertFilter { plugin: Some(plugin.clone()), ..AlertFilter::default() };
                let rows = self.store.blocking(move |store| store.alerts(&filter, page)).await?;
                let Some(last) = rows.last() else { break };
                page.after = last.id;
                let changes = rows.into_iter().filter(|row| !row.rechecking).flat_map(|AlertRow { alert, .. }| {
                    let (event, target) = (Arc::new(alert.event(EventId::RECHECK)), Target::Plugin(plugin.clone()));
                    [
                        Change::Rechecking { alert_uid: alert.uid, pending: true },
                        Change::Schedule {
                            due_ms: Scheduled::AT_ONCE_MS,
                            scheduled: Scheduled { event, target },
                            timer: None,
                        },
                    ]
                });
                self.submit(Vec::from_iter(changes).into()).await?;
            }
        }
        Ok(())
    }
}

/// Puts a page of each kind into one line, by the time at which each event was emitted or fell due. So neither kind
/// starves the other, and each keeps its own order whatever those times say.
///
/// The line ends where either page does, since the store may hold more of that kind which would come next.
fn merge(undelayed: Vec<Row>, timed: Vec<Row>) -> Vec<Row> {
    if undelayed.is_empty() {
        return timed;
    }
    if timed.is_empty() {
        return undelayed;
    }
    let mut undelayed = VecDeque::from(undelayed);
    let mut timed = VecDeque::from(timed);
    let mut line = Vec::new();
    while let (Some((_, emit)), Some((place, _))) = (undelayed.front(), timed.front()) {
        let earlier = if emit.event.time_ms < place.due_ms { &mut undelayed } else { &mut timed };
        line.extend(earlier.pop_front());
    }
    line
}

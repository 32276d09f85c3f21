//! Brings timers, delayed events, local emits and rechecks into the pipeline as they fall due.
//!
//! They stay on disk until then, so any number of them costs no memory.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;

use super::{Arrival, Batch, Pipeline, inbox::POLL_EVERY};
use crate::{
    event::{EventId, Name, now_ms},
    store::{AlertFilter, AlertRow, Change, DuePlace, Page, Scheduled, Source, Store, Target},
};

const PAGE_ROWS: usize = 4096;
/// The wall clock may be set while we sleep.
const LONGEST_NAP: Duration = Duration::from_secs(1);
/// Another host may schedule something for this one's partitions, and a hold on timers may end at any moment.
const SHORT_NAP: Duration = Duration::from_millis(250);
/// How often the timers that are held are read again. A slow commit may have put a new row among them.
const PASS_HELD_AGAIN_AFTER: Duration = Duration::from_secs(5);

type Row = (DuePlace, Scheduled);

/// The timers that are due and must not fire yet. They stay in the store, and the scheduler reads on past them.
struct HeldTimers {
    plugins: BTreeSet<Name>,
    /// Every row with a due time up to this place is such a timer.
    passed: DuePlace,
    since: Instant,
}

impl HeldTimers {
    fn of(plugins: BTreeSet<Name>) -> Self {
        Self {
            plugins,
            passed: DuePlace::START_OF_TIMED,
            since: Instant::now(),
        }
    }

    fn holds(&self, Scheduled { event, target }: &Scheduled) -> bool {
        event.id == EventId::TIMER
            && matches!(target, Target::Plugin(plugin) if self.plugins.contains(plugin))
    }
}

impl Pipeline {
    /// Runs until it is dropped. Start it once every plugin is subscribed. `held_plugins` says whose timers must wait,
    /// and `update_routes` is awaited between reading events and routing them.
    pub async fn run_scheduler(
        &self,
        mut held_plugins: impl FnMut() -> BTreeSet<Name>,
        update_routes: impl AsyncFn() -> Result<()>,
    ) {
        let mut stall = self.stalls().watch("timers, delayed events and emits");
        let mut held = HeldTimers::of(BTreeSet::new());
        loop {
            // The time comes first. If the process stands still in between, the answer on the hold is the newer.
            let until_ms = now_ms().min(self.inbox_read_through_ms());
            let plugins = held_plugins();
            if plugins != held.plugins || held.since.elapsed() > PASS_HELD_AGAIN_AFTER {
                held = HeldTimers::of(plugins);
            }
            if stall
                .check(
                    self.schedule_once(until_ms, &mut held, &update_routes)
                        .await,
                )
                .is_none()
            {
                held.passed = DuePlace::START_OF_TIMED;
                tokio::time::sleep(Duration::from_secs(1)).await;
            }
        }
    }

    async fn schedule_once(
        &self,
        until_ms: i64,
        held: &mut HeldTimers,
        update_routes: impl AsyncFn() -> Result<()>,
    ) -> Result<()> {
        let passed = held.passed;
        let read = move |store: &Store| {
            let undelayed = store.due(DuePlace::START, Scheduled::AT_ONCE_MS, PAGE_ROWS)?;
            Ok(merge(undelayed, store.due(passed, until_ms, PAGE_ROWS)?))
        };
        let due = self.store.blocking(read).await?;
        if due.is_empty() {
            let is_watchful = self.store.shared().is_some() || !held.plugins.is_empty();
            return self
                .nap(until_ms, if is_watchful { SHORT_NAP } else { LONGEST_NAP })
                .await;
        }

        let mut batch = Batch::default();
        let mut recheck = None;
        for (place, scheduled) in due {
            if held.holds(&scheduled) {
                held.passed = place;
            } else if scheduled.target == Target::OpenAlerts {
                recheck = Some(place.id);
            } else {
                batch.changes.push(Change::Unschedule { id: place.id });
                batch.arrivals.push(Arrival::from_inside(
                    scheduled.event,
                    Source::Schedule,
                    scheduled.target,
                ));
            }
        }
        if !batch.arrivals.is_empty() {
            update_routes().await?;
            self.submit(batch).await?;
        }
        if let Some(id) = recheck {
            self.recheck_alerts().await?;
            self.submit(vec![Change::Unschedule { id }].into()).await?;
        }
        Ok(())
    }

    /// Sleeps until the first event after `after_ms` is due, or a commit has scheduled something.
    async fn nap(&self, after_ms: i64, longest: Duration) -> Result<()> {
        let before_ms = now_ms() + longest.as_millis() as i64;
        let next_ms = self
            .store
            .blocking(move |store| store.next_due_ms(after_ms, before_ms))
            .await?;
        let nap = match next_ms {
            None => longest,
            // It is due, and waits only for the next reading of the inbox.
            Some(due_ms) if due_ms <= now_ms() && due_ms > self.inbox_read_through_ms() => {
                POLL_EVERY / 2
            }
            Some(due_ms) => {
                Duration::from_millis((due_ms - now_ms()).max(0).cast_unsigned()).min(longest)
            }
        };
        let _ = tokio::time::timeout(nap, self.signals.scheduled.notified()).await;
        Ok(())
    }

    /// Sends each open alert to its plugin, if that subscribes and the last recheck is not still waiting.
    async fn recheck_alerts(&self) -> Result<()> {
        let plugins = self.signals.listeners.borrow().recheck.clone();
        for plugin in plugins {
            let mut page = Page {
                after: 0,
                rows: PAGE_ROWS,
            };
            loop {
                let filter = AlertFilter {
                    plugin: Some(plugin.clone()),
                    ..AlertFilter::default()
                };
                let rows = self
                    .store
                    .blocking(move |store| store.alerts(&filter, page))
                    .await?;
                let Some(last) = rows.last() else { break };
                page.after = last.id;
                let changes = rows.into_iter().filter(|row| !row.rechecking).flat_map(
                    |AlertRow { alert, .. }| {
                        let (event, target) = (
                            Arc::new(alert.event(EventId::RECHECK)),
                            Target::Plugin(plugin.clone()),
                        );
                        [
                            Change::Rechecking {
                                alert_uid: alert.uid,
                                pending: true,
                            },
                            Change::Schedule {
                                due_ms: Scheduled::AT_ONCE_MS,
                                scheduled: Scheduled { event, target },
                                timer: None,
                            },
                        ]
                    },
                );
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
        let earlier = if emit.event.time_ms < place.due_ms {
            &mut undelayed
        } else {
            &mut timed
        };
        line.extend(earlier.pop_front());
    }
    line
}

//! Brings timers, delayed events, local emits and rechecks into the pipeline as they fall due.
//!
//! They stay on disk until then, so any number of them costs no memory.

use std::{
    collections::{BTreeSet, VecDeque},
    time::Duration,
};

use andon_model::{AlertFilter, Change, DuePlace, EventId, Name, Page, Scheduled, Source, Target};
use anyhow::Result;

use super::{
    batch::{Arrival, Batch},
    handle::Pipeline,
    inbox::POLL_EVERY,
};
use crate::{alerts, store::Store};

const PAGE_ROWS: usize = 4096;
/// The wall clock may be set during a sleep.
const LONGEST_SLEEP: Duration = Duration::from_secs(1);
/// Another host may schedule something for this one's partitions, and a hold on timers may end at
/// any moment.
const SHORT_SLEEP: Duration = Duration::from_millis(250);
const RETRY_AFTER: Duration = Duration::from_secs(1);
/// How often the timers that are held are read again. A slow commit may have put a row among them.
const PASS_HELD_AGAIN_AFTER: Duration = Duration::from_secs(5);

type Row = (DuePlace, Scheduled);

/// The timers that are due and must not fire yet. They stay in the store, and the scheduler reads
/// on past them.
struct HeldTimers {
    plugins: BTreeSet<Name>,
    /// Every row that has a due time up to this place is such a timer.
    passed: DuePlace,
    /// On the steady clock.
    since: Duration,
}

impl HeldTimers {
    fn of(plugins: BTreeSet<Name>, now: Duration) -> Self {
        Self {
            plugins,
            passed: DuePlace::START_OF_TIMED,
            since: now,
        }
    }

    fn holds(&self, Scheduled { event, target }: &Scheduled) -> bool {
        event.id == EventId::TIMER
            && matches!(target, Target::Plugin(plugin) if self.plugins.contains(plugin))
    }
}

/// Runs until it is dropped. Start it once every plugin is subscribed. `held_plugins` says whose
/// timers must wait, and `update_routes` is awaited between reading events and routing them.
pub(crate) async fn run_scheduler(
    pipeline: &Pipeline,
    mut held_plugins: impl FnMut() -> BTreeSet<Name>,
    update_routes: impl AsyncFn() -> Result<()>,
) {
    let services = &pipeline.services;
    let mut stall = services.stalls.watch("timers, delayed events and emits");
    let mut held = HeldTimers::of(BTreeSet::new(), services.now().steady);
    loop {
        // The time comes first. If the process stands still in between, the hold is the newer.
        let now = services.now();
        let until_ms = now.wall_ms.min(pipeline.inbox_read_through_ms());
        let plugins = held_plugins();
        if plugins != held.plugins || now.steady - held.since > PASS_HELD_AGAIN_AFTER {
            held = HeldTimers::of(plugins, now.steady);
        }
        let round = submit_due(pipeline, until_ms, &mut held, &update_routes).await;
        if stall.check(round).is_none() {
            held.passed = DuePlace::START_OF_TIMED;
            services.runtime.sleep(RETRY_AFTER).await;
        }
    }
}

/// Submits one page of what is due, or sleeps if there is none.
async fn submit_due(
    pipeline: &Pipeline,
    until_ms: i64,
    held: &mut HeldTimers,
    update_routes: impl AsyncFn() -> Result<()>,
) -> Result<()> {
    let passed = held.passed;
    let read = move |store: &dyn Store| {
        let undelayed = store.due(DuePlace::START, Scheduled::AT_ONCE_MS, PAGE_ROWS)?;
        let timed = store.due(passed, until_ms, PAGE_ROWS)?;
        Ok(merge(undelayed, timed))
    };
    let due = pipeline.services.read(read).await?;
    if due.is_empty() {
        let is_watchful =
            pipeline.services.coordinator.inbox().is_some() || !held.plugins.is_empty();
        let longest = if is_watchful {
            SHORT_SLEEP
        } else {
            LONGEST_SLEEP
        };
        return sleep_until_due(pipeline, until_ms, longest).await;
    }

    let mut batch = Batch::default();
    let mut recheck_request = None;
    for (place, scheduled) in due {
        if held.holds(&scheduled) {
            held.passed = place;
        } else if scheduled.target == Target::OpenAlerts {
            recheck_request = Some(place.id);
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
        pipeline.submit(batch).await?;
    }
    if let Some(id) = recheck_request {
        recheck_open_alerts(pipeline).await?;
        pipeline
            .submit(vec![Change::Unschedule { id }].into())
            .await?;
    }
    Ok(())
}

/// Sleeps until the first event after `after_ms` is due, or a commit has scheduled something.
async fn sleep_until_due(pipeline: &Pipeline, after_ms: i64, longest: Duration) -> Result<()> {
    let services = &pipeline.services;
    let before_ms = services.now().wall_ms + longest.as_millis() as i64;
    let next_ms = services
        .read(move |store| store.next_due_ms(after_ms, before_ms))
        .await?;
    let now_ms = services.now().wall_ms;
    let sleep = match next_ms {
        None => longest,
        // It is due, and waits only for the next reading of the inbox.
        Some(due_ms) if due_ms <= now_ms && due_ms > pipeline.inbox_read_through_ms() => {
            POLL_EVERY / 2
        }
        Some(due_ms) => {
            Duration::from_millis((due_ms - now_ms).max(0).cast_unsigned()).min(longest)
        }
    };
    services
        .runtime
        .timeout(sleep, pipeline.signals.schedule_grew.notified())
        .await;
    Ok(())
}

/// Sends each open alert to its plugin, if that subscribes to rechecks.
async fn recheck_open_alerts(pipeline: &Pipeline) -> Result<()> {
    let services = &pipeline.services;
    let plugins = pipeline.signals.listeners.borrow().recheck.clone();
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
            let rows = services
                .read(move |store| store.alerts(&filter, page))
                .await?;
            let Some(last) = rows.last() else {
                break;
            };
            page.after = last.id;
            pipeline
                .submit(alerts::schedule_rechecks(rows, services.now().wall_ms).into())
                .await?;
        }
    }
    Ok(())
}

/// Puts a page of each kind into one line, by the time at which each event was emitted or fell due.
/// So neither kind starves the other, and each keeps its own order whatever those times say.
///
/// The line ends where either page does, since the store may hold more of that kind which would
/// come next.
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

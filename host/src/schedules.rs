//! Sends each schedule's events: once a tick, and once for all the ticks that were missed.
//!
//! A tick is committed together with its events, so a crash neither repeats nor skips it.

use std::{collections::BTreeMap, time::Duration};

use anyhow::Result;

use crate::{
    config::Schedule,
    event::{Decoded, Event, Name, now_ms, rfc3339},
    host::Host,
    pipeline::{Arrival, Batch, Gate, Route},
    store::{Cell, Change, Source},
};

/// The config may change, and the wall clock may be set, while we sleep.
const LONGEST_NAP_MS: i64 = 500;

/// A last tick that lies further ahead than this was made while the clock was wrong. One that is nearer, as from a
/// host whose clock is slightly fast, is waited out.
const MOST_AHEAD_MS: i64 = 60_000;

/// A schedule's expression and zone, and its last tick under them.
type Mark = (String, i64);

/// Runs until it is dropped.
pub async fn run(host: &Host) {
    let mut marks = BTreeMap::new();
    let mut stalls = BTreeMap::new();
    loop {
        let (config, mut nap_ms) = (host.config(), LONGEST_NAP_MS);
        stalls.retain(|name, _| config.schedules.contains_key(name));
        if *host.pipeline.gate().borrow() == Gate::Open {
            for (name, schedule) in config
                .schedules
                .iter()
                .filter(|(name, _)| host.pipeline.store.holds(name))
            {
                let watch = || host.pipeline.stalls().watch(format!("the schedule {name}"));
                let stall = stalls.entry(name.clone()).or_insert_with(watch);
                if let Some(mark) =
                    stall.check(tick(host, name, schedule, marks.remove(name)).await)
                {
                    nap_ms = nap_ms.min(
                        schedule
                            .next_after(mark.1)
                            .map_or(nap_ms, |next_ms| next_ms - now_ms()),
                    );
                    marks.insert(name.clone(), mark);
                }
            }
        }
        tokio::time::sleep(Duration::from_millis(nap_ms.max(1).cast_unsigned())).await;
    }
}

async fn tick(host: &Host, name: &Name, schedule: &Schedule, known: Option<Mark>) -> Result<Mark> {
    let (cell, now_ms) = (Cell::host("schedule", name), now_ms());
    let mark = match known {
        Some(mark) => Some(mark),
        None => host.pipeline.store.remembered::<Mark>(cell.clone()).await?,
    };
    // A schedule that is new, has new times, or last ticked under a wrong clock has missed nothing. Should it come to
    // a tick that it has sent before, that has the same uid, and is dropped as a duplicate.
    let tick_ms = match mark
        .filter(|(when, last_ms)| *when == schedule.when && *last_ms <= now_ms + MOST_AHEAD_MS)
    {
        None => None,
        Some(mark) => match schedule.latest(mark.1, now_ms) {
            None => return Ok(mark),
            tick_ms => tick_ms,
        },
    };

    let mark = (schedule.when.clone(), tick_ms.unwrap_or(now_ms));
    let mut batch = Batch::from(vec![Change::remember(cell, &mark)?]);
    for (time_ms, tenant) in tick_ms
        .into_iter()
        .flat_map(|tick_ms| schedule.tenants.iter().map(move |tenant| (tick_ms, tenant)))
    {
        let event = Event::new(
            schedule.event,
            tenant.clone(),
            schedule.key.clone(),
            schedule.data.clone(),
        );
        let uid = format!("{name}@{}/{}", rfc3339(time_ms), host.config().service).into();
        let decoded = Decoded {
            event: Event {
                uid,
                time_ms,
                ..event
            },
            deliver_at_ms: None,
            anonymous: false,
        };
        batch.arrivals.push(Arrival::from_outside(
            decoded,
            Source::Host,
            Route::ByModule,
        ));
    }
    host.pipeline.submit(batch).await?;
    Ok(mark)
}

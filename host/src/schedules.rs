//! Sends each schedule's events: once a tick, and once for all the ticks that were missed.
//!
//! A tick is committed together with its events, so a crash neither repeats nor skips it.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use andon_engine::{Intake, Services};
use andon_model::{Change, Decoded, Event, Name, Source, StateKey, clock::now_ms, rfc3339};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::config::{Config, Schedule};

/// The config may change, and the wall clock may be set, during a sleep.
const LONGEST_SLEEP_MS: i64 = 500;

/// A last tick that lies further ahead than this was made while the clock was wrong. One that is
/// nearer, as from a host whose clock is slightly fast, is waited out.
const MOST_AHEAD_MS: i64 = 60_000;

/// What the store remembers of a schedule. The order of the fields is part of the stored form.
#[derive(Serialize, Deserialize)]
struct LastTick {
    /// The expression and the zone that it ticked under.
    when: String,
    at_ms: i64,
}

struct Ticker<'a> {
    services: &'a Services,
    intake: &'a Intake,
    service: Name,
}

/// Runs until it is dropped.
pub async fn run(services: &Services, intake: &Intake, config: &watch::Receiver<Arc<Config>>) {
    let ticker = Ticker {
        services,
        intake,
        service: config.borrow().service.clone(),
    };
    let mut last_ticks = BTreeMap::new();
    let mut stalls = BTreeMap::new();
    loop {
        let config = config.borrow().clone();
        let mut sleep_ms = LONGEST_SLEEP_MS;
        stalls.retain(|name, _| config.schedules.contains_key(name));
        if intake.is_open() {
            for (name, schedule) in config
                .schedules
                .iter()
                .filter(|(name, _)| services.coordinator.owns(name))
            {
                let watch = || services.stalls.watch(format!("the schedule {name}"));
                let stall = stalls.entry(name.clone()).or_insert_with(watch);
                let ticked = ticker
                    .tick_if_due(name, schedule, last_ticks.remove(name))
                    .await;
                let Some(last) = stall.check(ticked) else {
                    continue;
                };
                if let Some(next_ms) = schedule.next_after(last.at_ms) {
                    sleep_ms = sleep_ms.min(next_ms - now_ms());
                }
                last_ticks.insert(name.clone(), last);
            }
        }
        tokio::time::sleep(Duration::from_millis(sleep_ms.max(1).cast_unsigned())).await;
    }
}

impl Ticker<'_> {
    /// `known` saves reading the last tick from the store.
    async fn tick_if_due(
        &self,
        name: &Name,
        schedule: &Schedule,
        known: Option<LastTick>,
    ) -> Result<LastTick> {
        let key = StateKey::host("schedule", name);
        let now_ms = now_ms();
        let last = match known {
            Some(last) => Some(last),
            None => self.services.remembered(key.clone()).await?,
        };
        // A schedule that is new, has new times, or last ticked under a wrong clock has missed
        // nothing. Should it come to a tick that it has sent before, that has the same uid, and is
        // dropped as a duplicate.
        let last =
            last.filter(|last| last.when == schedule.when && last.at_ms <= now_ms + MOST_AHEAD_MS);
        let due_ms = match last {
            None => None,
            Some(last) => match schedule.latest(last.at_ms, now_ms) {
                None => return Ok(last),
                due_ms => due_ms,
            },
        };

        let last = LastTick {
            when: schedule.when.clone(),
            at_ms: due_ms.unwrap_or(now_ms),
        };
        let mut incoming = self.intake.begin(Source::Host);
        incoming.add_change(Change::remember(key, &last)?);
        if let Some(time_ms) = due_ms {
            for tenant in &schedule.tenants {
                let event = Event {
                    uid: format!("{name}@{}/{}", rfc3339(time_ms), self.service).into(),
                    time_ms,
                    ..Event::new(
                        schedule.event,
                        tenant.clone(),
                        schedule.key.clone(),
                        schedule.data.clone(),
                    )
                };
                incoming.add_event(Decoded {
                    event,
                    deliver_at_ms: None,
                    anonymous: false,
                });
            }
        }
        self.intake.submit(incoming).await?;
        Ok(last)
    }
}

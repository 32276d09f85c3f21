//! What is wrong with the service at this moment.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use anyhow::Result;

use crate::{
    broker::{LinkReport, LinkState},
    dispatch::{Histogram, Stats},
    event::{EventId, Name},
    host::Host,
    reload::{Status, View},
    report::HostReport,
    stalls::Stall,
    store::{Count, Counts},
};

/// How long a plugin's calls are averaged over.
const AVERAGE_OVER: Duration = Duration::from_secs(5);

/// A kind of trouble, and the plugin or queue that has it.
pub(super) type Subject = (Name, Name);

pub(super) struct Trouble {
    pub text: String,
    /// It is raised again if this grows.
    pub degree: i64,
    /// It may come of handling a system event, and so must raise none.
    pub echo: bool,
}

#[derive(Default)]
pub(super) struct Finder {
    averages: BTreeMap<Name, Average>,
    found: BTreeMap<Subject, Trouble>,
}

struct Average {
    since: Instant,
    before: Histogram,
    last: Duration,
}

impl Finder {
    pub(super) async fn find(&mut self, host: &Host) -> Result<BTreeMap<Subject, Trouble>> {
        let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
        let (
            HostReport {
                plugins,
                links,
                stalled,
                ..
            },
            limits,
        ) = (host.service_report(), host.config().system.clone());
        self.averages.retain(|name, _| plugins.contains_key(name));
        for (name, (view, stats)) in &plugins {
            self.plugin(host, name, view, stats, &counts);
        }
        let (unclaimed, outbox) = (counts.dead(""), counts.total(Count::Outbox));
        self.past(
            "dead_letters",
            "",
            (unclaimed, limits.dead),
            false,
            "dead letters have reached no plugin",
        );
        self.past(
            "backlog",
            "outbox",
            (outbox, limits.backlog),
            false,
            "events are waiting in the outbox",
        );

        for LinkReport { name, state, .. } in links {
            match state {
                LinkState::Down(why) => self.add(
                    "broker_lost",
                    "broker",
                    false,
                    format!("{name} is out of reach: {why}"),
                ),
                LinkState::Blocked(why) => self.add(
                    "broker_blocked",
                    "broker",
                    false,
                    format!("{name} is blocked: {why}"),
                ),
                _ => {}
            }
        }
        for Stall { what, reason, .. } in stalled {
            self.add(
                "stalled",
                &what,
                false,
                format!("stalled: {what}: {reason}"),
            );
        }
        Ok(std::mem::take(&mut self.found))
    }

    fn plugin(&mut self, host: &Host, name: &Name, view: &View, stats: &Stats, counts: &Counts) {
        let (limits, echo) = (&host.config().system, stats.failed_on_system);
        match &view.error {
            Some(why) if view.rolled_back => {
                self.add("plugin_rolled_back", name, echo, format!("{name}: {why}"))
            }
            Some(why) => self.add(
                "plugin_refused",
                name,
                false,
                format!("{name} is refused: {why}"),
            ),
            None => {}
        }
        if view.status == Status::BreakerOpen {
            self.add(
                "breaker_open",
                name,
                echo,
                format!("{name} keeps failing, so its breaker is open"),
            );
        }
        if view.status == Status::Runaway {
            let text =
                format!("{name} is held, since its delayed emits or timers multiply without end");
            self.add("plugin_runaway", name, false, text);
        }
        let (dead, waiting) = (counts.dead(name), counts.of(name, Count::Waiting));
        self.past(
            "dead_letters",
            name,
            (dead, limits.dead),
            echo,
            &format!("events are dead letters of {name}"),
        );
        self.past(
            "backlog",
            name,
            (waiting, limits.backlog),
            echo,
            &format!("events are waiting for {name}"),
        );

        // A channel waits on other people's servers, and telling of that would keep it at it.
        let average = self.average(name, stats.call_time);
        if !limits.slow.0.is_zero()
            && average > limits.slow.0
            && !view.subscribes_to(EventId::ALERT_CHANGED)
        {
            self.add(
                "plugin_slow",
                name,
                stats.ran_on_system,
                format!("{name} takes {average:.0?} a call"),
            );
        }
    }

    fn average(&mut self, name: &Name, now: Histogram) -> Duration {
        let new = || Average {
            since: Instant::now(),
            before: Histogram::default(),
            last: Duration::ZERO,
        };
        let average = self.averages.entry(name.clone()).or_insert_with(new);
        let spent_us = now.sum_us.saturating_sub(average.before.sum_us);
        if average.since.elapsed() >= AVERAGE_OVER
            && let Some(us) =
                spent_us.checked_div(now.count().saturating_sub(average.before.count()))
        {
            *average = Average {
                since: Instant::now(),
                before: now,
                last: Duration::from_micros(us),
            };
        }
        average.last
    }

    /// Each doubling past the threshold is worse.
    fn past(
        &mut self,
        kind: &str,
        subject: &str,
        (count, threshold): (i64, i64),
        echo: bool,
        what: &str,
    ) {
        if let Some(doublings) = count.checked_div(threshold).and_then(i64::checked_ilog2) {
            let trouble = Trouble {
                text: format!("{count} {what}"),
                degree: doublings.into(),
                echo,
            };
            self.found.insert((kind.into(), subject.into()), trouble);
        }
    }

    fn add(&mut self, kind: &str, subject: &str, echo: bool, text: String) {
        self.found.insert(
            (kind.into(), subject.into()),
            Trouble {
                text,
                degree: 0,
                echo,
            },
        );
    }
}

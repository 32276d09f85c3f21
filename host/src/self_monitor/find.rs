//! What is wrong with the service at this moment.

use std::{
    collections::BTreeMap,
    time::{Duration, Instant},
};

use andon_amqp::{LinkReport, LinkState};
use andon_engine::{Histogram, PluginView, Stats};
use andon_model::{Count, Counts, EventId, Name, PluginStatus, Stall};
use serde::{Deserialize, Serialize};

use crate::{config::System, report::HostReport};

/// How long a plugin's calls are averaged over.
const AVERAGE_OVER: Duration = Duration::from_secs(5);

/// Identifies a trouble. The order of the fields is part of the stored form.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(super) struct Subject {
    pub kind: Name,
    /// The plugin or the queue that has it.
    pub name: Name,
}

impl Subject {
    pub(super) fn new(kind: &str, name: &str) -> Self {
        Self {
            kind: kind.into(),
            name: name.into(),
        }
    }
}

pub(super) struct Trouble {
    pub text: String,
    /// It is raised again if this grows.
    pub degree: i64,
    /// It may come of handling a system event, so raising another could keep it going for ever.
    pub may_be_feedback: bool,
}

#[derive(Default)]
pub(super) struct Finder {
    averages: BTreeMap<Name, Average>,
    found: BTreeMap<Subject, Trouble>,
}

/// A plugin's mean call time, over the last period in which it had calls.
struct Average {
    since: Instant,
    before: Histogram,
    last: Duration,
}

impl Finder {
    pub(super) fn find(
        &mut self,
        report: HostReport,
        counts: &Counts,
        limits: &System,
    ) -> BTreeMap<Subject, Trouble> {
        self.averages
            .retain(|name, _| report.plugins.contains_key(name));
        for (name, (view, stats)) in &report.plugins {
            self.check_status(name, view, stats);
            self.check_counts(name, stats, counts, limits);
            self.check_speed(name, view, stats, limits.slow.0);
        }
        if let Some(trouble) = excess(
            counts.dead(""),
            limits.dead,
            "dead letters have reached no plugin",
        ) {
            self.found.insert(Subject::new("dead_letters", ""), trouble);
        }
        if let Some(trouble) = excess(
            counts.total(Count::Outbox),
            limits.backlog,
            "events are waiting in the outbox",
        ) {
            self.found
                .insert(Subject::new("backlog", "outbox"), trouble);
        }

        for LinkReport { name, state, .. } in report.links {
            match state {
                LinkState::Down(why) => self.add(
                    "broker_lost",
                    "broker",
                    format!("{name} is out of reach: {why}"),
                ),
                LinkState::Blocked(why) => self.add(
                    "broker_blocked",
                    "broker",
                    format!("{name} is blocked: {why}"),
                ),
                _ => continue,
            };
        }
        for Stall { what, reason, .. } in report.stalled {
            self.add("stalled", &what, format!("stalled: {what}: {reason}"));
        }
        std::mem::take(&mut self.found)
    }

    fn check_status(&mut self, name: &Name, view: &PluginView, stats: &Stats) {
        if let Some(why) = &view.error {
            if view.rolled_back {
                let trouble = self.add("plugin_rolled_back", name, format!("{name}: {why}"));
                trouble.may_be_feedback = stats.failed_on_system;
            } else {
                self.add("plugin_refused", name, format!("{name} is refused: {why}"));
            }
        }
        if view.status == PluginStatus::BreakerOpen {
            let trouble = self.add(
                "breaker_open",
                name,
                format!("{name} keeps failing, so its breaker is open"),
            );
            trouble.may_be_feedback = stats.failed_on_system;
        }
        if view.status == PluginStatus::Runaway {
            let text =
                format!("{name} is held, since its delayed emits or timers multiply without end");
            self.add("plugin_runaway", name, text);
        }
    }

    fn check_counts(&mut self, name: &Name, stats: &Stats, counts: &Counts, limits: &System) {
        let dead = excess(
            counts.dead(name),
            limits.dead,
            &format!("events are dead letters of {name}"),
        );
        let waiting = excess(
            counts.of(name, Count::Waiting),
            limits.backlog,
            &format!("events are waiting for {name}"),
        );
        for (kind, trouble) in [("dead_letters", dead), ("backlog", waiting)] {
            if let Some(mut trouble) = trouble {
                trouble.may_be_feedback = stats.failed_on_system;
                self.found.insert(Subject::new(kind, name), trouble);
            }
        }
    }

    fn check_speed(&mut self, name: &Name, view: &PluginView, stats: &Stats, limit: Duration) {
        let average = self.average(name, stats.call_time);
        // Channels are exempt: a slow-plugin alert would be sent through the slow channel, and feed
        // itself.
        let is_channel = view.subscribes_to(EventId::ALERT_CHANGED);
        if !limit.is_zero() && average > limit && !is_channel {
            let trouble = self.add(
                "plugin_slow",
                name,
                format!("{name} takes {average:.0?} a call"),
            );
            trouble.may_be_feedback = stats.ran_on_system;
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
        let calls = now.count().saturating_sub(average.before.count());
        if average.since.elapsed() >= AVERAGE_OVER
            && let Some(mean_us) = spent_us.checked_div(calls)
        {
            *average = Average {
                since: Instant::now(),
                before: now,
                last: Duration::from_micros(mean_us),
            };
        }
        average.last
    }

    fn add(&mut self, kind: &str, name: &str, text: String) -> &mut Trouble {
        let trouble = Trouble {
            text,
            degree: 0,
            may_be_feedback: false,
        };
        self.found
            .entry(Subject::new(kind, name))
            .insert_entry(trouble)
            .into_mut()
    }
}

/// `None` below the threshold, or if that is 0. Each doubling past it is one degree worse.
fn excess(count: i64, threshold: i64, what: &str) -> Option<Trouble> {
    let doublings = count.checked_div(threshold)?.checked_ilog2()?;
    Some(Trouble {
        text: format!("{count} {what}"),
        degree: doublings.into(),
        may_be_feedback: false,
    })
}

//! What a runner tells the pipeline and its keeper after each round.

use std::{sync::atomic::Ordering::Relaxed, time::Duration};

use super::Run;
use crate::{
    dispatch::{Health, Report},
    store::Seq,
};

/// A caller is told that its event has to wait if the rate would hold it up for longer than this.
const RATE_PATIENCE: Duration = Duration::from_secs(1);

impl Run {
    pub(super) fn report(&mut self, idle: bool) {
        self.stats.lock().running = self.running.len();
        let obstacle = self.obstacle().or(self
            .judge
            .breaker
            .is_open()
            .then_some("the plugin's breaker is open"));
        let stalled = obstacle.is_some() || !self.running.is_empty() || self.backlog.is_behind();
        let settled = if idle {
            self.last_arrived
        } else {
            self.last_started.max(self.reported.0)
        };
        let mut waits = self.held_up(obstacle, idle);
        waits.append(&mut self.waits);
        if !self.outcomes.is_empty() || !waits.is_empty() || self.reported != (settled, stalled) {
            self.committed
                .all_plugins_owe
                .fetch_add(self.mark - self.reported_mark, Relaxed);
            (self.reported, self.reported_mark) = ((settled, stalled), self.mark);
            (self.wiring.report)(Report {
                outcomes: std::mem::take(&mut self.outcomes),
                waits,
                settled,
                stalled,
            });
        }

        let version = self
            .duty
            .plugin
            .as_ref()
            .map(|plugin| plugin.grants.code.version);
        let health = if self.runaway.has_tripped() {
            Health::Runaway
        } else {
            self.judge.health()
        };
        let health = version.map(|version| (version, health));
        if let Some(health) = health.filter(|_| health != self.reported_health) {
            self.reported_health = Some(health);
            let _ = self.wiring.health.send(health);
        }
    }

    /// Takes out the watched jobs that have to wait.
    fn held_up(&mut self, obstacle: Option<&'static str>, idle: bool) -> Vec<(Seq, &'static str)> {
        if self.watched.is_empty() {
            return Vec::new();
        }
        let rate = self.policy().and_then(|policy| policy.rate);
        let queued = rate.map(|rate| {
            rate.interval.saturating_mul(self.watched.len() as u32 - 1)
                + self.pacer.wait(Some(rate))
        });
        let all = obstacle
            .or(self
                .backlog
                .is_behind()
                .then_some("the plugin has a backlog"))
            .or(queued
                .filter(|wait| *wait > RATE_PATIENCE)
                .map(|_| "the plugin is at its rate"));
        if let Some(reason) = all {
            return self.watched.drain().map(|(seq, _)| (seq, reason)).collect();
        }
        if !idle || !std::mem::take(&mut self.recheck_watched) {
            return Vec::new();
        }
        let held = self
            .watched
            .extract_if(|_, lane| lane.is_some_and(|lane| self.lanes.is_held(lane)));
        held.map(|(seq, _)| (seq, "an earlier event holds its key"))
            .collect()
    }
}

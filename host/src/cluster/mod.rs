//! One host among the several that share a store: its heartbeat, its share of the partitions, and
//! what it learns of the others.

mod commands;

use std::{
    collections::BTreeSet,
    sync::Arc,
    time::{Duration, Instant},
};

use andon_amqp::Broker;
use andon_engine::Engine;
use andon_model::{Name, Partition, Retention};
use andon_store::{Heartbeat, Member, Postgres};
use anyhow::Result;
use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep};
use tokio_util::sync::CancellationToken;

use self::commands::Announcement;
use crate::report::{HostItem, HostReport};

const BEAT_EVERY: Duration = Duration::from_millis(250);
const PRUNE_EVERY: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// Half of the job numbers that an epoch has.
const NEW_EPOCH_AFTER_JOBS: u64 = 1 << 31;

pub struct Cluster {
    store: Arc<Postgres>,
    engine: Engine,
    broker: Option<Arc<Broker>>,
    /// How many partitions this host should come to, if it should and can change what it holds.
    due_share: watch::Sender<Option<usize>>,
    /// The other hosts that serve, as of the last heartbeat.
    others: watch::Sender<Vec<Arc<Other>>>,
    announcements: Mutex<Vec<Announcement>>,
}

/// Another host of the service.
pub struct Other {
    pub name: String,
    pub partitions: usize,
    pub report: HostReport,
    /// When its report was last seen to change.
    pub heard: Instant,
}

impl Cluster {
    pub fn new(store: Arc<Postgres>, engine: Engine, broker: Option<Arc<Broker>>) -> Self {
        Self {
            store,
            engine,
            broker,
            due_share: watch::Sender::new(None),
            others: watch::Sender::default(),
            announcements: Mutex::default(),
        }
    }

    /// Cancelled once the other hosts have given this one up. It can then never commit again.
    pub fn fenced(&self) -> &CancellationToken {
        &self.store.fenced
    }

    pub fn others(&self) -> Vec<Arc<Other>> {
        self.others.borrow().clone()
    }

    /// As of a heartbeat that has not begun yet.
    async fn others_afresh(&self) -> Result<Vec<Arc<Other>>> {
        let mut beats = self.others.subscribe();
        for _ in 0..2 {
            beats.changed().await?;
        }
        Ok(self.others())
    }

    fn own_report(&self) -> HostReport {
        HostReport::of_this_host(&self.engine, self.broker.as_deref())
    }

    fn held(&self) -> usize {
        self.store.held().count()
    }

    /// Every host, this one included, in order of name.
    pub fn hosts(&self) -> Vec<HostItem> {
        let own = Arc::new(Other {
            name: self.store.name.clone(),
            partitions: self.held(),
            report: self.own_report(),
            heard: Instant::now(),
        });
        let mut hosts = self.others();
        hosts.push(own.clone());
        hosts.sort_by(|a, b| a.name.cmp(&b.name));

        let mut differing: BTreeSet<&Name> = hosts
            .iter()
            .flat_map(|host| host.report.plugins.keys())
            .collect();
        differing.retain(|plugin| {
            hosts
                .iter()
                .any(|host| host.report.serving(plugin) != own.report.serving(plugin))
        });
        let item = |host: &Arc<Other>| {
            let version_of = |plugin: &Name| {
                host.report
                    .serving(plugin)
                    .map(|version| version.to_string())
            };
            HostItem {
                name: host.name.clone(),
                partitions: host.partitions,
                intake_stopped: host.report.intake_stopped.clone(),
                differs: differing
                    .iter()
                    .map(|&plugin| (plugin.clone(), version_of(plugin)))
                    .collect(),
            }
        };
        hosts.iter().map(item).collect()
    }

    /// Runs until it is dropped. The host offers to hold partitions from when `loaded` is cancelled
    /// until `stopping` is.
    pub async fn run(self: Arc<Self>, loaded: CancellationToken, stopping: CancellationToken) {
        let follow = async {
            loaded.cancelled().await;
            tokio::join!(self.engine.follow_other_hosts(), self.follow_commands());
        };
        tokio::join!(self.send_heartbeats(&loaded, &stopping), follow);
    }

    async fn send_heartbeats(&self, loaded: &CancellationToken, stopping: &CancellationToken) {
        let mut heartbeat = Heartbeat::new(self.store.clone());
        let mut was_willing = false;
        loop {
            let is_willing = loaded.is_cancelled() && !stopping.is_cancelled();
            let report = HostReport {
                commands: self.commands_to_announce(),
                ..self.own_report()
            };
            let report = serde_json::to_vec(&report).unwrap_or_default();
            // A failure shuts the gate, which reports it.
            if let Ok(members) = heartbeat.beat(is_willing, &report).await {
                let is_joining = is_willing && !was_willing;
                was_willing |= is_willing;
                self.note_members(members, is_joining);
            }
            if loaded.is_cancelled() {
                sleep(BEAT_EVERY).await;
            } else {
                // The next beat comes as soon as the plugins have loaded, for a quick start.
                loaded.run_until_cancelled(sleep(BEAT_EVERY)).await;
            }
        }
    }

    fn note_members(&self, members: Vec<Member>, is_joining: bool) {
        // Every change of partitions begins an epoch, even if the share stays the same.
        let needs_epoch = is_joining || self.engine.pipeline.jobs_in_epoch() > NEW_EPOCH_AFTER_JOBS;
        let share = self.fair_share(&members);
        self.due_share
            .send_replace(share.filter(|&share| needs_epoch || self.can_approach(share, &members)));

        let others = members
            .into_iter()
            .filter(|member| member.willing && member.id != self.store.host);
        let others = others.map(|member| self.other(member)).collect();
        self.others.send_replace(others);
    }

    fn other(&self, member: Member) -> Arc<Other> {
        let Member {
            name,
            partitions,
            report,
            ..
        } = member;
        let report: HostReport = serde_json::from_slice(&report).unwrap_or_default();
        let known = self.others.borrow();
        let unchanged = known
            .iter()
            .find(|other| other.name == name && other.report.steady_ms == report.steady_ms);
        let heard = unchanged.map_or_else(Instant::now, |other| other.heard);
        Arc::new(Other {
            name,
            partitions,
            report,
            heard,
        })
    }

    /// Every host works the shares out alike: as even as can be, with the older hosts taking what
    /// is left over. `None` if this host is not among the willing.
    fn fair_share(&self, members: &[Member]) -> Option<usize> {
        let willing: BTreeSet<_> = members
            .iter()
            .filter(|member| member.willing)
            .map(|member| member.id)
            .collect();
        let place = willing.iter().position(|id| *id == self.store.host)?;
        let left_over = Partition::COUNT % willing.len();
        Some(Partition::COUNT / willing.len() + usize::from(place < left_over))
    }

    /// Whether this host holds too many partitions, or too few while some are free.
    fn can_approach(&self, share: usize, members: &[Member]) -> bool {
        let held = self.held();
        let taken: usize = members.iter().map(|member| member.partitions).sum();
        held > share || (held < share && taken < Partition::COUNT)
    }

    /// Returns how many partitions this host should come to, once that calls for a change.
    pub async fn until_due(&self) -> usize {
        let mut due_share = self.due_share.subscribe();
        due_share
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|share| *share)
            .unwrap_or_default()
    }

    /// Changes what this host holds. The work on its partitions must have been dropped, and
    /// `wind_down` must end the broker's links.
    pub async fn rebalance(&self, share: usize, wind_down: impl Future<Output = ()>) -> Result<()> {
        let before = self.held();
        self.engine.change_partitions(share, wind_down).await?;
        self.due_share.send_replace(None);
        if self.held() != before {
            tracing::info!("holding {} of {} partitions", self.held(), Partition::COUNT);
        }
        Ok(())
    }

    /// For a host that is stopping, once its plugins have halted and their work is committed.
    pub async fn release_partitions(&self) -> Result<()> {
        self.engine
            .services
            .coordinator
            .change_partitions(0)
            .await
            .map(drop)
    }

    /// Call it after the last commit.
    pub async fn leave(&self) -> Result<()> {
        self.store.leave().await
    }

    /// Prunes the store, if it falls to this host to do that for all. Runs until it is dropped.
    pub async fn maintain_store(&self, retention: Retention) {
        let services = &self.engine.services;
        let mut next_sweep = Instant::now();
        let mut prune_stall = services.stalls.watch("pruning the store");
        let mut sweep_stall = services
            .stalls
            .watch("sweeping up after hosts that have gone");
        while services.coordinator.owns("tidy") {
            let has_more = prune_stall.check(self.store.prune(retention).await);
            if has_more != Some(true) {
                sleep(PRUNE_EVERY).await;
            }
            if next_sweep <= Instant::now() {
                next_sweep = Instant::now() + SWEEP_EVERY;
                sweep_stall.check(self.store.sweep().await);
            }
        }
    }
}

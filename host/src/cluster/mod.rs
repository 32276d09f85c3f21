//! One host among the several that share a store: its heartbeat, its share of the partitions, and what it learns of
//! the others.

mod follow;

use std::{
    collections::BTreeSet,
    mem::ManuallyDrop,
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::watch;

pub use self::follow::Decree;
use crate::{
    host::Host,
    pipeline::Batch,
    report::HostReport,
    store::{Heartbeat, Member, Partition, Postgres},
};

const BEAT_EVERY: Duration = Duration::from_millis(250);
const PRUNE_EVERY: Duration = Duration::from_millis(250);
const SWEEP_EVERY: Duration = Duration::from_secs(60);
/// Half of the job numbers that an epoch has.
const RENUMBER_AFTER: u64 = 1 << 31;

pub struct Cluster {
    store: Arc<Postgres>,
    /// How many partitions this host should come to, if it should and can change what it holds.
    due: watch::Sender<Option<usize>>,
    /// The others that serve, as of the last heartbeat.
    others: watch::Sender<Vec<Arc<Other>>>,
    decrees: Mutex<Vec<(Instant, Decree)>>,
}

pub struct Other {
    pub name: String,
    pub partitions: usize,
    pub report: HostReport,
    /// When its report was last seen to change.
    pub heard: Instant,
}

impl Cluster {
    pub fn new(store: Arc<Postgres>) -> Self {
        Self {
            store,
            due: watch::Sender::new(None),
            others: watch::Sender::default(),
            decrees: Mutex::default(),
        }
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

    /// Runs until it is dropped.
    pub async fn run(&self, host: &Host) {
        tokio::join!(
            self.beat(host),
            self.follow(host),
            host.pipeline.run_answers()
        );
    }

    async fn beat(&self, host: &Host) {
        let (mut heartbeat, mut was_willing) = (Heartbeat::new(self.store.clone()), false);
        loop {
            let willing = host.loaded.is_cancelled() && !host.stopping.is_cancelled();
            // A failure shuts the gate, which reports it.
            if let Ok(members) = heartbeat
                .beat(
                    willing,
                    &serde_json::to_vec(&host.report()).unwrap_or_default(),
                )
                .await
            {
                let worn = host.pipeline.jobs_numbered() > RENUMBER_AFTER;
                let first = willing && !std::mem::replace(&mut was_willing, true);
                self.due.send_replace(self.share(&members, worn || first));
                let others = members
                    .into_iter()
                    .filter(|member| member.willing && member.id != self.store.host);
                let others = others.map(|member| self.other(member)).collect();
                self.others.send_replace(others);
            }
            let _ = tokio::time::timeout(BEAT_EVERY, async {
                if willing || host.loaded.is_cancelled() {
                    std::future::pending().await
                } else {
                    host.loaded.cancelled().await
                }
            })
            .await;
        }
    }

    fn other(
        &self,
        Member {
            name,
            partitions,
            report,
            ..
        }: Member,
    ) -> Arc<Other> {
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

    /// Every host works the shares out alike: as even as can be, with the older hosts taking what is left over.
    fn share(&self, members: &[Member], in_any_case: bool) -> Option<usize> {
        let willing: BTreeSet<_> = members
            .iter()
            .filter(|member| member.willing)
            .map(|member| member.id)
            .collect();
        let place = willing.iter().position(|id| *id == self.store.host)?;
        let share = Partition::COUNT / willing.len()
            + usize::from(place < Partition::COUNT % willing.len());
        let (held, taken) = (
            self.store.held().count(),
            members
                .iter()
                .map(|member| member.partitions)
                .sum::<usize>(),
        );
        (in_any_case || held > share || (held < share && taken < Partition::COUNT)).then_some(share)
    }

    /// Returns how many partitions this host should come to, once that calls for a change.
    pub async fn until_due(&self) -> usize {
        let mut due = self.due.subscribe();
        due.wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|share| *share)
            .unwrap_or_default()
    }

    /// Changes what this host holds. Its duties must have been dropped, and `relays` must end the broker's.
    ///
    /// All that it has begun is committed first, so the next holder goes on from exactly there.
    pub async fn rebalance(
        &self,
        host: &Host,
        share: usize,
        relays: impl Future<Output = ()>,
    ) -> Result<()> {
        let before = self.store.held().count();
        host.pipeline.submit(Batch::default()).await?;
        let ((halted, _no_new_plugins), ()) = tokio::join!(host.plugins.halt_all(), relays);
        host.pipeline.submit(Batch::default()).await?;

        // If this is dropped from here on, it is not known what the host holds, and the runners must stay halted.
        let halted = ManuallyDrop::new(halted);
        let mut stall = host.pipeline.stalls().watch("sharing out the partitions");
        let seq = loop {
            match stall.check(self.store.hold(share).await) {
                Some(seq) => break seq,
                None => tokio::time::sleep(BEAT_EVERY).await,
            }
        };
        host.pipeline.renumber(seq).await?;
        host.pipeline.read_switches().await.unwrap_or_default();
        ManuallyDrop::into_inner(halted)
            .iter()
            .for_each(|halted| halted.start_over(seq));
        self.due.send_replace(None);
        if self.store.held().count() != before {
            tracing::info!(
                "holding {} of {} partitions",
                self.store.held().count(),
                Partition::COUNT
            );
        }
        Ok(())
    }

    /// A duty, of one host for all. Runs until it is dropped.
    pub async fn tidy(&self, host: &Host) {
        let mut next_sweep = Instant::now();
        let mut prune_stall = host.pipeline.stalls().watch("pruning the store");
        let mut sweep_stall = host
            .pipeline
            .stalls()
            .watch("sweeping up after hosts that have gone");
        while host.pipeline.store.holds("tidy") {
            let has_more = prune_stall.check(self.store.prune(host.config().retention).await);
            if has_more != Some(true) {
                tokio::time::sleep(PRUNE_EVERY).await;
            }
            if next_sweep <= Instant::now() {
                next_sweep = Instant::now() + SWEEP_EVERY;
                sweep_stall.check(self.store.sweep().await);
            }
        }
    }
}

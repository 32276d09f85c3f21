//! The promises about what the store holds once all has ended.

use std::collections::BTreeMap;

use andon_engine::Store;
use andon_model::{AlertFilter, Count, Page, StateFilter, StateKey, StateKind};
use anyhow::Result;

use super::{
    Lane, Ledger,
    commits::PluginLane,
    delivery::{End, Stage},
};

/// The state to which each call appends its number, as eight bytes. Calls with no key may overlap,
/// so each of their events has a journal of its own, whose name begins with this.
pub const JOURNAL: &str = "journal";

const ALL_ROWS: usize = 1 << 20;

impl Ledger {
    /// The deliveries that have not ended, in words.
    pub fn unfinished(&self) -> Vec<String> {
        let unfinished = self
            .deliveries
            .iter()
            .filter(|delivery| !matches!(delivery.stage, Stage::Ended(_)));
        unfinished.map(ToString::to_string).collect()
    }

    /// Call it once the store has no work left.
    pub fn check_end_state(&self, store: &dyn Store) -> Result<()> {
        let unfinished = self.unfinished();
        assert!(unfinished.is_empty(), "these are lost: {unfinished:?}");
        self.check_journals(store)?;
        self.check_alerts(store)?;

        let done = self
            .deliveries
            .iter()
            .filter(|delivery| delivery.stage == Stage::Ended(End::Done));
        assert_eq!(
            store.counts()?.total(Count::Done),
            done.count() as i64,
            "the count of what is done"
        );
        Ok(())
    }

    /// A call that read stale state, or whose write was lost or leaked, leaves a journal that differs.
    fn check_journals(&self, store: &dyn Store) -> Result<()> {
        let mut stored: BTreeMap<PluginLane, Vec<u64>> = BTreeMap::new();
        for plugin in &self.scenario.plugins {
            let filter = StateFilter {
                plugin: plugin.name.clone(),
                tenant: None,
                key: None,
            };
            for (key, journal) in store.state(&filter, None, ALL_ROWS)? {
                if key.kind == StateKind::State {
                    let calls = journal
                        .as_chunks()
                        .0
                        .iter()
                        .copied()
                        .map(u64::from_le_bytes);
                    stored
                        .entry(PluginLane {
                            plugin: plugin.name.clone(),
                            lane: lane_of(key),
                        })
                        .or_default()
                        .extend(calls);
                }
            }
        }
        let mut committed = self.committed.calls.clone();
        for (source, calls) in stored.iter_mut().chain(&mut committed) {
            if source.lane.key.is_none() {
                calls.sort_unstable();
            }
        }
        assert_eq!(
            stored, committed,
            "the calls that the state shows, and those that were committed"
        );
        Ok(())
    }

    fn check_alerts(&self, store: &dyn Store) -> Result<()> {
        let rows = store.alerts(
            &AlertFilter::default(),
            Page {
                after: 0,
                rows: ALL_ROWS,
            },
        )?;
        let mut stored: Vec<_> = (rows.into_iter().map(|row| row.alert))
            .map(|alert| {
                (
                    PluginLane {
                        plugin: alert.plugin,
                        lane: lane_of(alert.key),
                    },
                    alert.level,
                )
            })
            .collect();
        stored.sort();
        let open: Vec<_> = self
            .committed
            .open_alerts
            .iter()
            .map(|(source, alert)| (source.clone(), alert.level))
            .collect();
        assert_eq!(
            stored, open,
            "the alerts that are open, and those that should be"
        );
        Ok(())
    }
}

fn lane_of(StateKey { tenant, key, .. }: StateKey) -> Lane {
    Lane {
        tenant,
        key: (!key.is_empty()).then_some(key),
    }
}

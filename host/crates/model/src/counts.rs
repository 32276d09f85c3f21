//! The totals that every commit keeps up to date, so that no report has to count rows.

use std::collections::BTreeMap;

use crate::Cause;
use crate::event::Name;

const DEAD_PREFIX: &str = "dead:";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Count {
    Done,
    Waiting,
    Dead(Cause),
    Scheduled,
    Outbox,
    Duplicates,
    /// Events that came without a uid.
    Anonymous,
    /// Changes that an operator has made to the keys that a plugin's dead letters hold.
    Edits,
    /// Removals of a plugin's keyed dead letters by a host on which they hold no key. On a host
    /// that serves the plugin under strict order, they do.
    Removals,
}

impl Count {
    /// The name under which the count is stored.
    pub fn name(self) -> Name {
        match self {
            Self::Done => "done".into(),
            Self::Waiting => "waiting".into(),
            Self::Dead(cause) => compact_str::format_compact!("{DEAD_PREFIX}{cause}"),
            Self::Scheduled => "scheduled".into(),
            Self::Outbox => "outbox".into(),
            Self::Duplicates => "duplicates".into(),
            Self::Anonymous => "anonymous".into(),
            Self::Edits => "edits".into(),
            Self::Removals => "removals".into(),
        }
    }
}

/// All totals as of one commit, by plugin and name. An empty plugin stands for the whole service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Counts(pub BTreeMap<(Name, Name), i64>);

impl Counts {
    pub fn of(&self, plugin: &str, count: Count) -> i64 {
        self.0
            .get(&(plugin.into(), count.name()))
            .copied()
            .unwrap_or_default()
    }

    pub fn total(&self, count: Count) -> i64 {
        let wanted = count.name();
        self.0
            .iter()
            .filter(|((_, name), _)| *name == wanted)
            .map(|(_, total)| total)
            .sum()
    }

    /// The plugins for which this count is above zero.
    pub fn plugins_with(&self, count: Count) -> impl Iterator<Item = &Name> {
        let wanted = count.name();
        self.0
            .iter()
            .filter(move |((_, name), total)| *name == wanted && **total > 0)
            .map(|((plugin, _), _)| plugin)
    }

    /// The number of a plugin's dead letters, of all causes.
    pub fn dead(&self, plugin: &str) -> i64 {
        let own = self.0.range((plugin.into(), DEAD_PREFIX.into())..);
        own.take_while(|((owner, name), _)| owner == plugin && name.starts_with(DEAD_PREFIX))
            .map(|(_, total)| total)
            .sum()
    }

    /// Each plugin and cause that has dead letters, and how many.
    pub fn dead_groups(&self) -> impl Iterator<Item = (&Name, &str, i64)> {
        let groups = self.0.iter().filter(|(_, total)| **total > 0);
        groups.filter_map(|((plugin, name), total)| {
            Some((plugin, name.strip_prefix(DEAD_PREFIX)?, *total))
        })
    }
}

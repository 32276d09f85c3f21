//! How the hosts of a service share its work. Which partition a name falls into is part of the
//! store's format.

use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::event::Event;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Partition(pub u8);

impl Partition {
    pub const COUNT: usize = 64;

    /// A tenant's events that have no key stay together, since they share timers and alerts.
    pub fn of(event: &Event) -> Self {
        Self::within(&event.tenant, event.key.as_deref().unwrap_or_default())
    }

    pub fn within(tenant: &str, key: &str) -> Self {
        let hash = xxh3_64_with_seed(key.as_bytes(), xxh3_64_with_seed(tenant.as_bytes(), 0));
        Self((hash % Self::COUNT as u64) as u8)
    }

    pub fn named(name: &str) -> Self {
        Self::within("", name)
    }
}

impl From<Partition> for i64 {
    fn from(partition: Partition) -> Self {
        partition.0.into()
    }
}

/// A set of partitions, as a bit mask.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Partitions(pub u64);

impl Partitions {
    pub fn count(self) -> usize {
        self.0.count_ones() as usize
    }

    pub fn contains(self, partition: Partition) -> bool {
        (self.0 >> partition.0) & 1 == 1
    }
}

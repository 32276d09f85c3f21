//! What the engine needs to know of the other hosts of its service, if there are any.

use std::{
    collections::{BTreeMap, BTreeSet},
    time::Duration,
};

use andon_model::{Inbound, Name, PluginRecord, Seq, Subscription, WaitRequest};
use anyhow::{Result, bail};
use async_trait::async_trait;

/// The defaults are those of a host that is alone.
#[async_trait]
pub trait Coordinator: Send + Sync {
    /// This host's name among the others. `None` if there can be no others.
    fn host_name(&self) -> Option<&str> {
        None
    }

    /// Whether the work that goes by this name, such as a queue or a schedule, is this host's.
    fn owns(&self, _work: &str) -> bool {
        true
    }

    /// Whether it is certain that no other host has been given this one's partitions.
    fn is_leased(&self) -> bool {
        true
    }

    /// Where events wait for the host that holds their partition. `None` if that is always this
    /// one.
    fn inbox(&self) -> Option<&dyn Inbox> {
        None
    }

    /// Gives up partitions, or takes free ones, to come to `share` of them. Returns a job number
    /// above all that their earlier holders have used. After an error, call it again.
    async fn change_partitions(&self, _share: usize) -> Result<Seq> {
        bail!("a host that is alone holds every partition")
    }

    /// Books time on a rate that all hosts share, and returns how long it is until that time
    /// begins. `None` if no other host shares it. It may block.
    fn book(&self, _booking: Booking) -> Result<Option<Duration>> {
        Ok(None)
    }

    /// Returns whether this host now has the right to change dead letters.
    async fn try_lock_dead_letters(&self) -> Result<bool> {
        Ok(true)
    }

    async fn unlock_dead_letters(&self) -> Result<()> {
        Ok(())
    }

    /// A number that changes whenever a host saves a plugin's record. It is cheap enough to ask
    /// for with every batch.
    async fn plugins_stamp(&self) -> Result<i64> {
        Ok(0)
    }

    async fn service_plugins(&self) -> Result<BTreeMap<Name, ServicePlugin>> {
        Ok(BTreeMap::new())
    }
}

/// The coordinator of a host that has its store to itself.
pub struct SingleHost;

impl Coordinator for SingleHost {}

/// A stretch of time on a shared rate.
#[derive(Clone, Copy)]
pub struct Booking {
    /// Stands for the rate. It is a hash, since a rate may be named after a secret URL.
    pub rate: u64,
    pub length: Duration,
    /// Whether it is booked only if it can begin at once.
    pub only_if_free: bool,
}

/// One plugin, across the service.
pub struct ServicePlugin {
    /// As any host last saved it.
    pub newest: PluginRecord,
    /// All that the other hosts' versions of it subscribe to.
    pub subscriptions_elsewhere: BTreeSet<Subscription>,
}

/// What hosts pass to each other: events for a partition's holder, and answers for a caller's host.
#[async_trait]
pub trait Inbox: Send + Sync {
    /// Names this run of the host, as the address for answers.
    fn host_id(&self) -> i64;

    /// The oldest rows of this host's partitions, apart from those in `taken`.
    async fn read(&self, taken: &[u64]) -> Result<InboxPage>;

    /// The answers that other hosts have left for this one. Each is given once.
    async fn take_answers(&self) -> Result<Vec<Vec<u8>>>;
}

#[derive(Default)]
pub struct InboxPage {
    pub rows: Vec<InboxRow>,
    /// The events that had arrived by this time are in these rows or in earlier ones.
    pub complete_through_ms: i64,
}

/// Some events of one partition, in order.
pub struct InboxRow {
    pub id: u64,
    pub wait: Option<WaitRequest>,
    pub events: Vec<Inbound>,
}

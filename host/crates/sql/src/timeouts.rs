//! How long a connection to someone else's database may take to open, and may be kept.

use std::time::Duration;

pub(crate) const CONNECT_WITHIN: Duration = Duration::from_secs(3);
/// Firewalls forget a connection that has long been quiet.
pub(crate) const IDLE_AT_MOST: Duration = Duration::from_secs(60);
/// A connection that only reads would never notice that a failover has left it on the old server.
pub(crate) const REUSE_AT_MOST: Duration = Duration::from_secs(300);

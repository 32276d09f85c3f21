//! Renews this host's lease, and gives up the hosts that no longer renew theirs.

use std::{
    sync::{Arc, atomic::Ordering::Relaxed},
    time::Instant,
};

use anyhow::{Result, bail};
use foldhash::HashMap;

use super::{
    Connection, Postgres,
    lazy_connection::LazyConnection,
    leases::{DEAD_LETTER_LOCK, LEASE, label},
    query::number,
};

/// A host of the service, as of a heartbeat.
pub struct Member {
    pub id: i64,
    pub name: String,
    /// Whether it takes partitions: its plugins are loaded, and it is not stopping.
    pub willing: bool,
    pub partitions: usize,
    pub report: Vec<u8>,
}

/// Has a connection of its own, so that it waits behind nothing.
pub struct Heartbeat {
    store: Arc<Postgres>,
    connection: LazyConnection,
    /// Since when no beat has failed.
    steady_since: Option<Instant>,
    /// Each host's last renewal.
    renewals: HashMap<i64, Renewal>,
}

/// A lease is timed on this host's steady clock, since the database's can be set. `expires` only
/// has to change with each renewal.
struct Renewal {
    expires: String,
    first_seen: Instant,
}

impl Heartbeat {
    pub fn new(store: Arc<Postgres>) -> Self {
        Self {
            store,
            connection: LazyConnection::default(),
            steady_since: None,
            renewals: HashMap::default(),
        }
    }

    /// Renews the lease, gives up the hosts whose own has run out, and returns all that are left,
    /// oldest first.
    pub async fn beat(&mut self, willing: bool, report: &[u8]) -> Result<Vec<Member>> {
        let store = &*self.store;
        let began = Instant::now();
        // After an outage every lease has run out, and the others get the time to renew theirs.
        if !store.lease.is_valid() {
            self.steady_since = None;
        }
        let may_evict = self
            .steady_since
            .is_some_and(|since| since.elapsed() >= LEASE);
        let beat = self.connection.run(&store.address, LEASE, async |db| {
            renew(db, store, willing, report).await?;
            store.lease.renewed_at(began);
            list_members(db, store.id, &mut self.renewals, may_evict).await
        });
        let members = beat.await;
        self.steady_since = members.is_ok().then(|| self.steady_since.unwrap_or(began));
        *store.lease.heartbeat_error.lock() =
            members.as_ref().err().map(|error| format!("{error:#}"));
        members
    }
}

async fn renew(db: &Connection, store: &Postgres, willing: bool, report: &[u8]) -> Result<()> {
    let sql = "UPDATE hosts SET expires = now() + make_interval(secs => $2),
                   willing = $3, intake_up = $4, report = $5
               WHERE id = $1 RETURNING id";
    let intake_up = store.intake_up.load(Relaxed);
    let renewed = db
        .query(
            sql,
            &[
                &store.host,
                &LEASE.as_secs_f64(),
                &willing,
                &intake_up,
                &report,
            ],
        )
        .await?;
    if renewed.is_empty() {
        store.fenced.cancel();
        bail!("the other hosts have given this one up");
    }
    Ok(())
}

/// Brings `renewals` up to date. With `may_evict`, a host that has not renewed for a whole lease is
/// given up.
async fn list_members(
    db: &Connection,
    store_id: u64,
    renewals: &mut HashMap<i64, Renewal>,
    may_evict: bool,
) -> Result<Vec<Member>> {
    let all = "SELECT id, name, willing,
        (SELECT count(*) FROM leases WHERE host = id AND part < $1), report, expires::text
                       FROM hosts ORDER BY id";
    let mut members = Vec::new();
    let mut known = std::mem::take(renewals);
    for row in db.query(all, &[&DEAD_LETTER_LOCK]).await? {
        let member = Member {
            id: row.get(0),
            name: row.get(1),
            willing: row.get(2),
            partitions: number(&row, 3)? as usize,
            report: row.get(4),
        };
        let expires: String = row.get(5);
        let unchanged = known
            .remove(&member.id)
            .filter(|last| last.expires == expires);
        let first_seen = unchanged.map_or_else(Instant::now, |last| last.first_seen);
        renewals.insert(
            member.id,
            Renewal {
                expires: expires.clone(),
                first_seen,
            },
        );

        let is_silent = first_seen.elapsed() >= LEASE;
        if may_evict && is_silent && evict(db, store_id, member.id, &expires).await? {
            tracing::warn!(
                "host {} has gone silent, and its partitions are free",
                member.name
            );
        } else {
            members.push(member);
        }
    }
    Ok(members)
}

/// Returns false if the host has renewed its lease after all.
async fn evict(db: &Connection, store_id: u64, host: i64, last_renewal: &str) -> Result<bool> {
    // A host that froze within a commit holds locks, until its connections are ended.
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity
        WHERE application_name = $1 AND usename = current_user";
    db.query(end, &[&label(store_id, host)]).await?;
    let delete = "DELETE FROM hosts WHERE id = $1 AND expires::text = $2 RETURNING id";
    Ok(!db.query(delete, &[&host, &last_renewal]).await?.is_empty())
}

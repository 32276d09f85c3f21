//! Which hosts there are, and what each holds. Heartbeats and row locks decide, and no wall clock does.
//!
//! A commit locks its host's row of `progress`, and giving a host up deletes that row. So by the time that another
//! host can take a partition, all that the last holder will ever commit is committed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, bail};
use foldhash::HashMap;
use parking_lot::Mutex;
use tokio::{runtime::Handle, sync::Semaphore};

use super::{
    Address, Connection, Line, Postgres, READERS, connection::may_pass, number,
    write::PostgresWriter,
};
use crate::{
    config::DatabaseUrl,
    store::{Partition, Partitions, Seq},
};

const LEASE: Duration = Duration::from_secs(4);
/// The row of `leases` after the partitions'.
const EDITS: i64 = Partition::COUNT as i64;

/// A host's own idea of its lease, which ends no later than the database's.
pub(super) struct Lease {
    origin: Instant,
    until_ms: AtomicU64,
    /// Why the last heartbeat failed.
    pub trouble: Mutex<Option<String>>,
}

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
    line: Line,
    /// Since when no beat has failed.
    steady_since: Option<Instant>,
    /// Each host's last renewal, and when this host first saw it.
    renewals: HashMap<i64, (String, Instant)>,
}

/// Tells one host's connections from all others on the server.
fn label(store_id: u64, host: impl std::fmt::Display) -> String {
    format!("andon {store_id:016x} {host}")
}

impl Postgres {
    pub(in crate::store) async fn join(
        url: &DatabaseUrl,
        service: &str,
        name: &str,
    ) -> Result<(Arc<Self>, PostgresWriter)> {
        loop {
            match Self::try_join(Address::new(url, service), name).await {
                Err(error) if may_pass(&error) => {
                    tracing::error!("cannot reach the store: {error:#}; trying again")
                }
                done => return done,
            }
            tokio::time::sleep(Duration::from_secs(1)).await;
        }
    }

    async fn try_join(mut address: Address, name: &str) -> Result<(Arc<Self>, PostgresWriter)> {
        let db = address.begin_setup().await?;
        let id = number(
            &db.client
                .query_one("SELECT store_id FROM service", &[])
                .await?,
            0,
        )?;
        // This host's last run need not be waited for, if none of its connections is left.
        let gone = "DELETE FROM hosts WHERE name = $1 AND $2 || id NOT IN (SELECT application_name FROM pg_stat_activity)";
        db.query(gone, &[&name, &label(id, "")]).await?;
        let sql = "WITH new AS (INSERT INTO hosts (name, expires) VALUES ($1, clock_timestamp() + make_interval(secs => $2)) RETURNING id)
                   INSERT INTO progress SELECT id FROM new RETURNING host";
        let host = db
            .client
            .query_one(sql, &[&name, &LEASE.as_secs_f64()])
            .await?
            .get(0);
        let first_seq = new_epoch(&db).await?;
        db.client.batch_execute("COMMIT").await?;

        address.label = label(id, host);
        let store = Arc::new(Self {
            id,
            host,
            name: name.to_owned(),
            fenced: Default::default(),
            address,
            runtime: Handle::current(),
            readers: Mutex::default(),
            turns: Semaphore::new(READERS),
            held: AtomicU64::new(0),
            lease: Lease {
                origin: Instant::now(),
                until_ms: AtomicU64::new(0),
                trouble: Mutex::default(),
            },
            intake_up: false.into(),
        });
        Ok((store.clone(), PostgresWriter::new(store, first_seq)))
    }

    pub fn is_leased(&self) -> bool {
        (self.lease.origin.elapsed().as_millis() as u64) < self.lease.until_ms.load(Relaxed)
    }

    /// Gives up partitions, or takes free ones, to come to `share`. No work may be under way on any.
    /// Returns a job number above all that their earlier holders have used. After an error, call it again.
    pub async fn hold(&self, share: usize) -> Result<Seq> {
        let change = async |db: &Connection| {
            let own = "SELECT part FROM leases WHERE host = $1 AND part < $3";
            let release = format!(
                "UPDATE leases SET host = NULL WHERE part IN ({own} ORDER BY part OFFSET $2)"
            );
            let take = format!(
                "UPDATE leases SET host = $1 WHERE part = ANY (ARRAY(
                    SELECT part FROM leases WHERE host IS NULL AND part < $3 ORDER BY part
                    LIMIT greatest($2 - (SELECT count(*) FROM ({own}) AS own), 0) FOR UPDATE SKIP LOCKED))"
            );
            for sql in [release, take] {
                db.query(&sql, &[&self.host, &(share as i64), &EDITS])
                    .await?;
            }
            let held = db
                .query(
                    "SELECT part FROM leases WHERE host = $1 AND part < $2",
                    &[&self.host, &EDITS],
                )
                .await?;
            Ok((
                Partitions(held.iter().map(|row| 1 << row.get::<_, i64>(0)).sum()),
                new_epoch(db).await?,
            ))
        };
        let (held, first_seq) = Line::default()
            .run(&self.address, 2 * LEASE, change)
            .await?;
        self.held.store(held.0, Relaxed);
        Ok(first_seq)
    }

    /// Returns whether this host now has the right to edit dead letters.
    pub async fn try_lock_edits(&self) -> Result<bool> {
        let sql = "UPDATE leases SET host = $1 WHERE part = $2 AND (host IS NULL OR host = $1) RETURNING part";
        Ok(!self.query(sql, &[&self.host, &EDITS]).await?.is_empty())
    }

    pub async fn unlock_edits(&self) -> Result<()> {
        self.query(
            "UPDATE leases SET host = NULL WHERE part = $2 AND host = $1",
            &[&self.host, &EDITS],
        )
        .await
        .map(drop)
    }

    /// After the last commit.
    pub async fn leave(&self) -> Result<()> {
        self.query("DELETE FROM hosts WHERE id = $1", &[&self.host])
            .await
            .map(drop)
    }
}

async fn new_epoch(db: &Connection) -> Result<Seq> {
    Ok(number(
        &db.client.query_one("SELECT nextval('epochs')", &[]).await?,
        0,
    )? << 32)
}

impl Heartbeat {
    pub fn new(store: Arc<Postgres>) -> Self {
        Self {
            store,
            line: Line::default(),
            steady_since: None,
            renewals: HashMap::default(),
        }
    }

    /// Renews the lease, gives up the hosts whose own has run out, and returns all that are left, oldest first.
    pub async fn beat(&mut self, willing: bool, report: &[u8]) -> Result<Vec<Member>> {
        let (store, began) = (&*self.store, Instant::now());
        // After an outage every lease has run out, and the others get the time to renew theirs.
        self.steady_since.take_if(|_| !store.is_leased());
        let may_evict = self
            .steady_since
            .is_some_and(|since| since.elapsed() >= LEASE);
        let beat = self.line.run(&store.address, LEASE, async |db| {
            let renew = "UPDATE hosts SET expires = now() + make_interval(secs => $2), willing = $3, intake_up = $4, report = $5
                         WHERE id = $1 RETURNING id";
            let intake_up = store.intake_up.load(Relaxed);
            if db.query(renew, &[&store.host, &LEASE.as_secs_f64(), &willing, &intake_up, &report]).await?.is_empty() {
                store.fenced.cancel();
                bail!("the other hosts have given this one up");
            }
            store.lease.until_ms.store((began - store.lease.origin + LEASE).as_millis() as u64, Relaxed);

            let all = "SELECT id, name, willing, (SELECT count(*) FROM leases WHERE host = id AND part < $1), report, expires::text
                       FROM hosts ORDER BY id";
            let mut members = Vec::new();
            let mut known = std::mem::take(&mut self.renewals);
            for row in db.query(all, &[&EDITS]).await? {
                let (id, name, partitions) = (row.get(0), row.get(1), number(&row, 3)? as usize);
                // A lease is timed on this host's steady clock, since the database's can be set. `expires` only has
                // to change with each renewal.
                let renewal: String = row.get(5);
                let unchanged = known.remove(&id).filter(|(last, _)| *last == renewal);
                let seen = unchanged.map_or_else(Instant::now, |(_, seen)| seen);
                self.renewals.insert(id, (renewal.clone(), seen));
                if may_evict && seen.elapsed() >= LEASE && evict(db, store.id, id, &renewal).await? {
                    tracing::warn!("host {name} has gone silent, and its partitions are free");
                } else {
                    members.push(Member { id, name, willing: row.get(2), partitions, report: row.get(4) });
                }
            }
            Ok(members)
        });
        let members = beat.await;
        self.steady_since = members.is_ok().then(|| self.steady_since.unwrap_or(began));
        *store.lease.trouble.lock() = members.as_ref().err().map(|error| format!("{error:#}"));
        members
    }
}

async fn evict(db: &Connection, store_id: u64, host: i64, last_renewal: &str) -> Result<bool> {
    // A host that froze within a commit holds locks, until its connections are ended.
    let end = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = $1 AND usename = current_user";
    db.query(end, &[&label(store_id, host)]).await?;
    let delete = "DELETE FROM hosts WHERE id = $1 AND expires::text = $2 RETURNING id";
    Ok(!db.query(delete, &[&host, &last_renewal]).await?.is_empty())
}

//! Which hosts there are, and what each holds. Heartbeats and row locks decide, and no wall clock
//! does.
//!
//! A commit locks its host's row of `progress`, and giving a host up deletes that row. So by the
//! time that another host can take a partition, all that the last holder will ever commit is
//! committed.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use andon_model::{Partition, Partitions, Seq};
use andon_sql::{DatabaseUrl, postgres::is_transient};
use anyhow::Result;
use parking_lot::Mutex;
use tokio::runtime::Handle;

use super::{
    Address, Connection, Postgres, lazy_connection::LazyConnection, query::number,
    readers::Readers, write::PostgresWriter,
};

pub(super) const LEASE: Duration = Duration::from_secs(4);
/// The row of `leases` after the partitions'. Its holder may change dead letters.
pub(super) const DEAD_LETTER_LOCK: i64 = Partition::COUNT as i64;

/// A host's own idea of its lease, which ends no later than the database's.
pub(super) struct Lease {
    origin: Instant,
    until_ms: AtomicU64,
    /// Why the last heartbeat failed.
    pub(super) heartbeat_error: Mutex<Option<String>>,
}

impl Lease {
    fn expired() -> Self {
        Self {
            origin: Instant::now(),
            until_ms: AtomicU64::new(0),
            heartbeat_error: Mutex::default(),
        }
    }

    pub(super) fn is_valid(&self) -> bool {
        (self.origin.elapsed().as_millis() as u64) < self.until_ms.load(Relaxed)
    }

    /// `asked` is a time before the renewal was sent.
    pub(super) fn renewed_at(&self, asked: Instant) {
        let until = asked - self.origin + LEASE;
        self.until_ms.store(until.as_millis() as u64, Relaxed);
    }
}

/// Tells one host's connections from all others on the server.
pub(super) fn label(store_id: u64, host: impl std::fmt::Display) -> String {
    format!("andon {store_id:016x} {host}")
}

impl Postgres {
    /// Adds this host to the service under `name`. It waits for a server that cannot be reached.
    pub(crate) async fn join(
        url: &DatabaseUrl,
        service: &str,
        name: &str,
    ) -> Result<(Arc<Self>, PostgresWriter)> {
        loop {
            match Self::try_join(Address::new(url, service), name).await {
                Err(error) if is_transient(&error) => {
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
            &db.client()
                .query_one("SELECT store_id FROM service", &[])
                .await?,
            0,
        )?;
        // This host's last run need not be waited for, if none of its connections is left.
        let gone = "DELETE FROM hosts WHERE name = $1 AND $2 || id NOT IN
            (SELECT application_name FROM pg_stat_activity)";
        db.query(gone, &[&name, &label(id, "")]).await?;
        let sql = "WITH new AS (INSERT INTO hosts (name, expires)
            VALUES ($1, clock_timestamp() + make_interval(secs => $2)) RETURNING id)
                   INSERT INTO progress SELECT id FROM new RETURNING host";
        let host = db
            .client()
            .query_one(sql, &[&name, &LEASE.as_secs_f64()])
            .await?
            .get(0);
        let first_seq = new_epoch(&db).await?;
        db.client().batch_execute("COMMIT").await?;

        address.label = label(id, host);
        let store = Arc::new(Self {
            id,
            host,
            name: name.to_owned(),
            fenced: Default::default(),
            readers: Readers::new(address.clone()),
            address,
            runtime: Handle::current(),
            held: AtomicU64::new(0),
            lease: Lease::expired(),
            intake_up: false.into(),
        });
        Ok((store.clone(), PostgresWriter::new(store, first_seq)))
    }

    /// Gives up partitions, or takes free ones, to come to `share`. No work may be under way on
    /// any. Returns a job number above all that their earlier holders have used. After an error,
    /// call it again.
    pub async fn hold(&self, share: usize) -> Result<Seq> {
        let change = async |db: &Connection| {
            let own = "SELECT part FROM leases WHERE host = $1 AND part < $3";
            let release = format!(
                "UPDATE leases SET host = NULL WHERE part IN ({own} ORDER BY part OFFSET $2)"
            );
            let take = format!(
                "UPDATE leases SET host = $1 WHERE part = ANY (ARRAY(
                    SELECT part FROM leases WHERE host IS NULL AND part < $3 ORDER BY part
                    LIMIT greatest($2 - (SELECT count(*) FROM ({own}) AS own), 0)
                    FOR UPDATE SKIP LOCKED))"
            );
            for sql in [release, take] {
                db.query(&sql, &[&self.host, &(share as i64), &DEAD_LETTER_LOCK])
                    .await?;
            }
            let held = db
                .query(
                    "SELECT part FROM leases WHERE host = $1 AND part < $2",
                    &[&self.host, &DEAD_LETTER_LOCK],
                )
                .await?;
            let mask = held.iter().map(|row| 1 << row.get::<_, i64>(0)).sum();
            Ok((Partitions(mask), new_epoch(db).await?))
        };
        let (held, first_seq) = LazyConnection::default()
            .run(&self.address, 2 * LEASE, change)
            .await?;
        self.held.store(held.0, Relaxed);
        Ok(first_seq)
    }

    /// Leaves the service, which frees all that this host holds. Call it after the last commit.
    pub async fn leave(&self) -> Result<()> {
        self.readers
            .query("DELETE FROM hosts WHERE id = $1", &[&self.host])
            .await
            .map(drop)
    }
}

/// Starts a range of job numbers above all earlier ones. The epoch is the high half of each.
async fn new_epoch(db: &Connection) -> Result<Seq> {
    Ok(number(
        &db.client()
            .query_one("SELECT nextval('epochs')", &[])
            .await?,
        0,
    )? << 32)
}

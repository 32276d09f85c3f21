//! Claims uids. A unique index decides which host's event is the first with its fingerprint.

use andon_model::{Fingerprint, Record};
use anyhow::Result;
use foldhash::HashSet;
use uuid::Uuid;

use super::connection::Connection;

pub(super) const CLAIM: &str = "
    WITH new AS (INSERT INTO uids
    SELECT unnest($1::uuid[]) ON CONFLICT DO NOTHING RETURNING fingerprint)
    INSERT INTO uid_log (clock_ms, fingerprints)
    SELECT coalesce($2, (SELECT clock_ms FROM service)), array_agg(fingerprint)
    FROM new HAVING count(*) > 0
    RETURNING fingerprints";

/// A fingerprint as it is stored.
pub(super) fn uuid(fingerprint: Fingerprint) -> Uuid {
    Uuid::from_u64_pair(fingerprint.uid, fingerprint.rest)
}

/// Returns those that had not been claimed. With no `clock_ms`, they are claimed as of now.
pub async fn claim(
    db: &Connection,
    fingerprints: Vec<Fingerprint>,
    clock_ms: Option<i64>,
) -> Result<HashSet<Uuid>> {
    let mut uids: Vec<_> = fingerprints.into_iter().map(uuid).collect();
    if uids.is_empty() {
        return Ok(HashSet::default());
    }
    // In one order on every host, so that no two wait for each other.
    uids.sort_unstable();
    let new = db
        .client()
        .query_opt(&db.prepared(CLAIM).await?, &[&uids, &clock_ms])
        .await?;
    Ok(new
        .into_iter()
        .flat_map(|row| row.get::<_, Vec<Uuid>>(0))
        .collect())
}

/// What a row of the history is found by.
pub fn uid_hashes<'a>(records: impl IntoIterator<Item = &'a Record>) -> Vec<i64> {
    let hashes: HashSet<_> = records
        .into_iter()
        .map(|record| record.fingerprint.uid.cast_signed())
        .collect();
    hashes.into_iter().collect()
}

//! Finds out what a plugin's databases have recorded of a job's earlier calls.
//!
//! Each of a call's transactions records that the call was made, and the last also records what the
//! call did inside Andon. If the job runs again, as after a crash before Andon's own commit, those
//! effects are taken in place of a call.
//!
//! The records before the last are partial, and empty. They outlast a dead letter, and a replay
//! looks for them under the letter's id, so that it does not change those databases again.

use andon_model::{Effects, Name, Seq};
use andon_sql::CallId;
use anyhow::{Context, Result, bail};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::grants::Grants;

/// The first byte of a record that holds effects.
const FORMAT: u8 = 1;

/// Keeps one plugin's records apart from those of other plugins and other stores.
pub fn ledger_scope(store_id: u64, plugin: &str) -> u64 {
    xxh3_64_with_seed(plugin.as_bytes(), store_id)
}

/// What the databases hold of a job's earlier calls.
#[derive(Default)]
pub(crate) struct Recorded {
    /// The effects of a call whose SQL has all been committed.
    pub effects: Option<Effects>,
    /// The databases in which a call committed, before it failed to in another.
    pub partly_in: Vec<Name>,
}

/// The record for the last of a call's transactions.
pub(crate) fn encode(effects: &Effects) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(effects, vec![FORMAT])?)
}

/// Looks in every database for the call's event under each of these job numbers.
pub(crate) async fn look_up(grants: &Grants, call: CallId, seqs: &[Seq]) -> Result<Recorded> {
    let mut recorded = Recorded::default();
    for (name, pool) in grants.databases.iter().filter(|(_, pool)| pool.records()) {
        for &seq in seqs {
            let found = pool.recorded(CallId { seq, ..call }).await;
            let found =
                found.with_context(|| format!("cannot tell whether {name} has had a call"))?;
            match found.as_deref() {
                None => {}
                Some([]) => recorded.partly_in.push(name.clone()),
                Some([FORMAT, effects @ ..]) => {
                    recorded.effects = Some(postcard::from_bytes(effects)?);
                    return Ok(recorded);
                }
                Some(_) => bail!("a call in {name} was recorded by a newer Andon"),
            }
        }
    }
    Ok(recorded)
}

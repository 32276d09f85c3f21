//! How values become columns. Both stores use the same bytes, so a migration copies rows as they
//! are. Values are written by position, with postcard, and `golden.rs` pins the result.

use andon_model::{DeadLetter, Destination, Event, OutboxRow, Seq, TimerName, Version};
use anyhow::Result;
use serde::Serialize;

pub fn pack(value: &impl Serialize) -> Result<Vec<u8>> {
    Ok(postcard::to_extend(value, Vec::with_capacity(512))?)
}

pub fn pack_timer(timer: &TimerName) -> Result<Vec<u8>> {
    pack(&(&timer.plugin, &timer.key))
}

pub fn version_column(version: Version) -> i64 {
    version.0.cast_signed()
}

/// All of a dead letter that has no column of its own.
pub fn pack_details(letter: &DeadLetter) -> Result<Vec<u8>> {
    pack(&(letter.version, &letter.attempts_ms, &letter.failure))
}

pub fn unpack_dead_letter(
    id: Seq,
    plugin: &str,
    at_ms: i64,
    details: &[u8],
    payload: &[u8],
) -> Result<DeadLetter> {
    let (version, attempts_ms, failure) = postcard::from_bytes(details)?;
    Ok(DeadLetter {
        id,
        plugin: (!plugin.is_empty()).then(|| plugin.into()),
        version,
        at_ms,
        attempts_ms,
        failure,
        payload: postcard::from_bytes(payload)?,
    })
}

/// The event, followed by its publication if it has one.
pub fn pack_outbox_row(event: &Event, destination: &Destination) -> Result<Vec<u8>> {
    match destination {
        Destination::Published(publication) => pack(&(event, publication)),
        _ => pack(event),
    }
}

pub fn unpack_outbox_row(id: u64, bytes: &[u8]) -> Result<OutboxRow> {
    let (event, rest) = postcard::take_from_bytes(bytes)?;
    let publication = if rest.is_empty() {
        None
    } else {
        Some(postcard::from_bytes(rest)?)
    };
    Ok(OutboxRow {
        id,
        event,
        publication,
    })
}

//! Writes an audit row for each change to a profile. The key is the user.

use andon_sdk::prelude::*;

fn on_evicted(profile: Value, cx: &mut Context) -> Result {
    let insert = "INSERT INTO profile_audit (user_id, at_ms, profile) VALUES (?, ?, ?)";
    cx.sql("office").execute(insert, (cx.key(), cx.time_ms(), profile)).map(drop)
}

handlers! { EventId::new(6, 2) => on_evicted }

//! Writes an audit row for each change to a profile. The key is the user.

use andon_sdk::prelude::*;

const EVICTED: EventId = EventId::new(6, 2);

fn on_evicted(profile: Value, cx: &mut Context) -> Result {
    let insert = "INSERT INTO profile_audit (user_id, at_ms, profile) VALUES (?, ?, ?)";
    let office = cx.sql("office");
    office.execute(insert, (cx.key(), cx.time_ms(), profile))?;
    Ok(())
}

handlers! { EVICTED => on_evicted }

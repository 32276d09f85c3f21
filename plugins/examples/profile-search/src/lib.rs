//! Puts a changed profile into the search index. The key is the user.

use andon_sdk::prelude::*;

const EVICTED: EventId = EventId::new(6, 2);

fn on_evicted(profile: Value, cx: &mut Context) -> Result {
    let index: String = cx.setting("index")?.ok_or("the setting index is missing")?;
    let key = cx.key().unwrap_or_default();
    let user: u64 = key.parse().or_reject("the key is not a user's number")?;
    let request = http::Request::new("PUT", format!("{index}/{user}")).json(&profile)?;
    cx.http(request)?.success()?;
    Ok(())
}

handlers! { EVICTED => on_evicted }

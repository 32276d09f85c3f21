//! Puts a changed profile into the search index. The key is the user.

use andon_sdk::prelude::*;

fn on_evicted(profile: Value, cx: &mut Context) -> Result {
    let index: String = cx.setting("index")?.ok_or("the setting index is missing")?;
    let user: u64 = cx.key().unwrap_or_default().parse().or_reject("the key is not a user's number")?;
    cx.http(http::Request::new("PUT", format!("{index}/{user}")).json(&profile)?)?.success().map(drop)
}

handlers! { EventId::new(6, 2) => on_evicted }

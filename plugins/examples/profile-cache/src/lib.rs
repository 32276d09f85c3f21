//! Evicts a changed profile from the cache. The key is the user.
//!
//! It then emits `EVICTED`. A plugin that must run after the eviction subscribes to that event.

use andon_sdk::prelude::*;

const CHANGED: EventId = EventId::new(6, 1);
const EVICTED: EventId = EventId::new(6, 2);

fn on_changed(profile: Value, cx: &mut Context) -> Result {
    let user = cx.key().or_reject("the event names no user")?;
    let entry = format!("profile:{user}");
    cx.redis("cache", ["DEL", &entry])?;
    cx.emit(EVICTED, &profile)
}

handlers! { CHANGED => on_changed }

#[test]
fn the_users_own_entry_is_evicted() {
    let cache = |words: &[String]| {
        assert_eq!(words, ["DEL", "profile:7"]);
        redis::Reply::Integer(1)
    };
    let mut host = test::Host::new(plugin()).redis(cache);
    let run = host.send(CHANGED, "7", json!({}));
    assert_eq!(run.emits()[0].id, EVICTED);
}

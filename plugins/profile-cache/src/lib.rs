//! Evicts a changed profile from the cache. Whatever must come after that subscribes to what it emits. The key is the user.

use andon_sdk::prelude::*;

const CHANGED: EventId = EventId::new(6, 1);
const EVICTED: EventId = EventId::new(6, 2);

fn on_changed(profile: Value, cx: &mut Context) -> Result {
    let entry = format!("profile:{}", cx.key().or_reject("the event names no user")?);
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
    assert_eq!(test::Host::new(plugin()).redis(cache).send(CHANGED, "7", json!({})).emits()[0].id, EVICTED);
}

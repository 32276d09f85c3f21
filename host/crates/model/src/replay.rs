//! What a replayed event carries of the dead letters that it has been.

use crate::{Event, Seq};

/// In a replayed event's meta, the id of the dead letter that it was.
pub const REPLAY_IN_META: &str = "replay";
/// From an event's second replay on, its meta has the id of its first dead letter under this name.
pub const FIRST_REPLAY_IN_META: &str = "first_replay";

/// The ids of the first and the last dead letter that an event has been, if it is a replay. They
/// may be the same.
pub fn replayed_from(event: &Event) -> impl Iterator<Item = Seq> {
    [FIRST_REPLAY_IN_META, REPLAY_IN_META]
        .into_iter()
        .filter_map(|name| event.meta(name)?.parse().ok())
}

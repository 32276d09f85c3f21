//! Random values. They come from small sets, so that commits and reads keep meeting the same rows.

use std::sync::Arc;

use andon_model::{
    AlertStatus, Cascade, Cause, Destination, Event, EventId, Name, Publication, StateKey,
    StateKind, TimerName, Version,
};
use fastrand::Rng;

pub const PLUGINS: [&str; 2] = ["billing", "mail"];
/// Names may be empty or hold any character, and must sort by their bytes.
pub const TENANTS: [&str; 3] = ["", "acme", "Über\0"];
pub const KEYS: [&str; 3] = ["", "k", "K'2"];
pub const NAMES: [&str; 3] = ["", "a", "é"];
pub const CAUSES: [Cause; 3] = [Cause::Retry, Cause::Trap, Cause::Unroutable];
pub const ALERT_STATUSES: [AlertStatus; 3] =
    [AlertStatus::Open, AlertStatus::Cleared, AlertStatus::Notice];
/// The highest is negative in a signed column.
pub const VERSIONS: [Version; 4] = [Version(1), Version(2), Version(3), Version(u64::MAX)];
const LAST_TIME_MS: i64 = 12;
const UIDS: u32 = 10;

pub fn pick<T: Clone>(rng: &mut Rng, values: &[T]) -> T {
    values[rng.usize(..values.len())].clone()
}

/// Gives a value one time in `odds`.
pub fn maybe<T>(rng: &mut Rng, odds: u32, make: impl FnOnce(&mut Rng) -> T) -> Option<T> {
    (rng.u32(..odds) == 0).then(|| make(rng))
}

pub fn any_time_ms(rng: &mut Rng) -> i64 {
    rng.i64(0..=LAST_TIME_MS)
}

pub fn any_uid(rng: &mut Rng) -> Name {
    rng.u32(..UIDS).to_string().into()
}

pub fn any_plugin(rng: &mut Rng) -> Name {
    pick(rng, &PLUGINS).into()
}

/// Its data tells it from others with the same fingerprint.
pub fn any_event(rng: &mut Rng) -> Arc<Event> {
    let key = pick(rng, &KEYS);
    Arc::new(Event {
        id: EventId::new(1, rng.u16(..2)),
        uid: any_uid(rng),
        tenant: pick(rng, &TENANTS).into(),
        key: (!key.is_empty()).then(|| key.into()),
        time_ms: any_time_ms(rng),
        meta: Vec::new(),
        data: rng.u32(..).to_string(),
        cascade: Cascade::default(),
    })
}

pub fn any_key_of_kind(rng: &mut Rng, kind: StateKind) -> StateKey {
    StateKey {
        kind,
        tenant: pick(rng, &TENANTS).into(),
        key: pick(rng, &KEYS).into(),
        name: pick(rng, &NAMES).into(),
    }
}

pub fn any_state_key(rng: &mut Rng) -> StateKey {
    let other = maybe(rng, 4, |rng| {
        pick(rng, &[StateKind::Timer, StateKind::Alert, StateKind::Host])
    });
    any_key_of_kind(rng, other.unwrap_or(StateKind::State))
}

pub fn any_timer(rng: &mut Rng) -> Box<TimerName> {
    let key = StateKey {
        kind: StateKind::Timer,
        tenant: "acme".into(),
        key: "k".into(),
        name: pick(rng, &NAMES).into(),
    };
    Box::new(TimerName {
        plugin: any_plugin(rng),
        key,
    })
}

/// The line in the outbox of each destination that [`any_destination`] gives.
pub fn lines() -> [Destination; 3] {
    [
        Destination::Queue("orders".into()),
        Destination::Broadcast,
        Destination::Exchange("orders".into()),
    ]
}

pub fn any_destination(rng: &mut Rng) -> Destination {
    if rng.u8(..4) > 0 {
        return pick(rng, &lines());
    }
    let publication = Publication {
        exchange: "orders".into(),
        routing_key: pick(rng, &NAMES).into(),
        bare: None,
    };
    Destination::Published(Arc::new(publication))
}

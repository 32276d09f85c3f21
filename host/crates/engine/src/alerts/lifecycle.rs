//! What raising and clearing do to the alert that is open, and when people are told.
//!
//! This is decided when a call ends, and not while it runs. So calls that overlap, as those for
//! events with no key do, still open one alert and tell of it once.

use std::{collections::BTreeMap, sync::Arc};

use andon_model::{Act, Alert, AlertStatus, Effects, Emit, Event, EventId, StateKey};
use anyhow::Result;

use crate::state_cache::StateCache;

const BY_IN_META: &str = "by";

/// An alert as it is after one raise or clear.
struct Transition {
    alert: Alert,
    tells_people: bool,
}

fn open_alert(state: &StateCache, key: &StateKey) -> Result<Option<Alert>> {
    let bytes = state.get(key)?;
    Ok(bytes
        .map(|bytes| postcard::from_bytes(&bytes))
        .transpose()?)
}

/// The alert that a recheck or a request to clear is about, if it is still open.
pub(super) fn alert_named_by(state: &StateCache, event: &Event) -> Result<Option<Alert>> {
    let Some((key, uid)) = Alert::key_named_by(event) else {
        return Ok(None);
    };
    Ok(open_alert(state, &key)?.filter(|alert| alert.uid == uid))
}

/// The event by which an operator clears an alert. It goes to the alert's plugin, whose runner
/// carries it out, so that it cannot race with that plugin's calls.
pub fn request_to_clear(alert: &Alert, by: &str, now_ms: i64) -> Event {
    let mut event = alert.event(EventId::CLEAR, now_ms);
    event.set_meta(BY_IN_META, by.to_owned());
    event
}

/// Carries out an event from [`request_to_clear`]. `None` if the alert is no longer open.
pub(crate) fn clear_on_request(
    state: &StateCache,
    request: &Event,
    now_ms: i64,
) -> Result<Option<Effects>> {
    let Some(alert) = alert_named_by(state, request)? else {
        return Ok(None);
    };
    let by = request.meta(BY_IN_META).unwrap_or_default().to_owned();
    let mut effects = Effects::default();
    effects.acts.push(Act::Clear { key: alert.key, by });
    settle(state, request, &mut effects, now_ms)?;
    Ok(Some(effects))
}

/// Turns a call's raises and clears into the alerts to save, and the events that tell of them.
pub fn settle(state: &StateCache, cause: &Event, effects: &mut Effects, now_ms: i64) -> Result<()> {
    if effects.acts.is_empty() {
        return Ok(());
    }
    // The alerts that this call has changed so far. `None` for one that it has cleared.
    let mut changed: BTreeMap<StateKey, Option<Alert>> = BTreeMap::new();
    for act in std::mem::take(&mut effects.acts) {
        let open = |key: &StateKey| match changed.get(key) {
            Some(alert) => Ok(alert.clone()),
            None => open_alert(state, key),
        };
        let Transition {
            alert,
            tells_people,
        } = match act {
            Act::Raise(notice) if notice.status == AlertStatus::Notice => raise(*notice, None),
            Act::Raise(new) => {
                let before = open(&new.key)?;
                raise(*new, before)
            }
            Act::Clear { key, by } => match open(&key)? {
                Some(before) => clear(before, by, now_ms),
                None => continue,
            },
            other => {
                effects.acts.push(other);
                continue;
            }
        };

        if tells_people {
            let event = change_event(&alert, cause, now_ms);
            effects.bytes += event.weight_bytes();
            effects.emits.push(Emit {
                event: Arc::new(event),
                due_ms: None,
            });
        }
        if alert.status != AlertStatus::Notice {
            let still_open = (alert.status == AlertStatus::Open).then(|| alert.clone());
            changed.insert(alert.key.clone(), still_open);
        }
        effects.acts.push(Act::SaveAlert(Box::new(alert)));
    }

    for (key, alert) in changed {
        let value = alert.as_ref().map(postcard::to_stdvec).transpose()?;
        effects.state.push((key, value.map(Into::into)));
    }
    Ok(())
}

/// People are told when an alert opens, and when its level rises.
fn raise(new: Alert, before: Option<Alert>) -> Transition {
    let Some(before) = before else {
        return Transition {
            alert: new,
            tells_people: true,
        };
    };
    Transition {
        tells_people: new.level > before.level,
        alert: Alert {
            uid: before.uid,
            raised_ms: before.raised_ms,
            peak: before.peak.max(new.level),
            ..new
        },
    }
}

/// It is cleared at the highest level that it has had, so that all who heard of it hear again.
fn clear(before: Alert, by: String, now_ms: i64) -> Transition {
    let alert = Alert {
        status: AlertStatus::Cleared,
        level: before.peak,
        cleared_by: Some(by),
        updated_ms: now_ms,
        ..before
    };
    Transition {
        alert,
        tells_people: true,
    }
}

/// Its key is the alert's level, so that a channel has one lane and one digest for each level.
fn change_event(alert: &Alert, cause: &Event, now_ms: i64) -> Event {
    Event {
        key: Some(alert.level.to_string().into()),
        cascade: cause.next_in_cascade(),
        ..alert.event(EventId::ALERT_CHANGED, now_ms)
    }
}

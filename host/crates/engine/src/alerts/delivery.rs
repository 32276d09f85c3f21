//! Whether people are told of an alert, and how each message about it has fared.
//!
//! A channel sends its messages from timers, and says which alerts each timer carries. So the
//! outcome of such a timer's call is the outcome of the message.

use std::collections::BTreeSet;

use andon_model::{
    Alert, Change, Disposition, Event, Name, SendOutcome, SendResult, StateKey, Switch, TimerName,
};

/// Whether an event that tells of a change to an alert is to be dropped.
pub(crate) fn is_muted(switches: &BTreeSet<Switch>, change: &Event) -> bool {
    let Some(name) = Alert::name_named_by(change) else {
        return false;
    };
    let is_off = |tenant| {
        switches.contains(&Switch::Alert {
            tenant,
            name: name.into(),
        })
    };
    is_off(None) || is_off(Some(change.tenant.clone()))
}

/// What a channel's call says about the alerts that its event carries, if that is a timer.
pub(crate) fn send_result(
    channel: &Name,
    event: &Event,
    disposition: &Disposition,
    attempt: u32,
    at_ms: i64,
) -> Option<Change> {
    let key = StateKey::of_timer(event)?;
    let outcome = match disposition {
        Disposition::Cancelled => return None,
        Disposition::Done(_) => SendOutcome::Sent,
        Disposition::Waiting(_) => SendOutcome::Waiting,
        Disposition::Dead(_) => SendOutcome::Dead,
    };
    let result = SendResult {
        outcome,
        attempt,
        reason: disposition.failure().map(|failure| failure.reason.clone()),
        at_ms,
        uid: Some(event.uid.clone()),
    };
    let timer = TimerName {
        plugin: channel.clone(),
        key,
    };
    Some(Change::Sent {
        timer: Box::new(timer),
        result: Box::new(result),
    })
}

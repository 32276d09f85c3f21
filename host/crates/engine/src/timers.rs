//! Decides whether a timer that has fallen due may still run.
//!
//! A timer's entry in the plugin's state holds the uid of the one event that may run under that
//! name. So cancelling or replacing a timer also stops an event that is already waiting in its
//! lane.

use andon_model::{Effects, Event, StateKey};
use anyhow::Result;

use crate::state_cache::StateCache;

/// Whether the event is a timer that has since been cancelled or replaced.
pub(crate) fn is_stale_timer(state: &StateCache, event: &Event) -> Result<bool> {
    let Some(key) = StateKey::of_timer(event) else {
        return Ok(false);
    };
    Ok(state
        .get(&key)?
        .is_none_or(|uid| uid != event.uid.as_bytes()))
}

/// Adds to the effects of a timer's call that the timer is spent, unless it has been set anew.
pub fn spend_timer(state: &StateCache, event: &Event, effects: &mut Effects) -> Result<()> {
    if let Some(key) = StateKey::of_timer(event)
        && !is_stale_timer(state, event)?
        && effects.state.iter().all(|(written, _)| *written != key)
    {
        effects.state.push((key, None));
    }
    Ok(())
}

//! Rechecks: on a configured event, each open alert is sent back to the plugin that opened it, so
//! that the plugin can clear it or raise it again.

use std::sync::Arc;

use andon_model::{
    Alert, AlertRow, Change, Event, EventId, Name, Scheduled, StateKey, Target, TimerName,
};
use anyhow::Result;

use super::lifecycle::alert_named_by;
use crate::state_cache::StateCache;

/// Asks the scheduler for a round of rechecks. The request is named as a timer is, so that it
/// replaces one which has not had its turn yet.
pub(crate) fn recheck_request(cause: Arc<Event>) -> Change {
    Change::Schedule {
        due_ms: Scheduled::AT_ONCE_MS,
        scheduled: Scheduled {
            event: cause,
            target: Target::OpenAlerts,
        },
        timer: Some(Box::new(TimerName {
            plugin: Name::default(),
            key: StateKey::host("recheck", ""),
        })),
    }
}

/// Schedules a recheck of each of these alerts, unless its last one is still waiting.
pub(crate) fn schedule_rechecks(rows: Vec<AlertRow>, now_ms: i64) -> Vec<Change> {
    let mut changes = Vec::new();
    for AlertRow { alert, .. } in rows.into_iter().filter(|row| !row.rechecking) {
        let scheduled = Scheduled {
            event: Arc::new(alert.event(EventId::RECHECK, now_ms)),
            target: Target::Plugin(alert.plugin),
        };
        changes.push(Change::Rechecking {
            alert_uid: alert.uid,
            pending: true,
        });
        changes.push(Change::Schedule {
            due_ms: Scheduled::AT_ONCE_MS,
            scheduled,
            timer: None,
        });
    }
    changes
}

/// A recheck is called with its alert as that is now. `None` if it is no longer open.
pub(crate) fn recheck_data(state: &StateCache, recheck: &Event) -> Result<Option<String>> {
    Ok(alert_named_by(state, recheck)?.map(|alert| alert.to_json()))
}

/// For a job that has ended. If it was a recheck, its alert may be rechecked again.
pub(crate) fn recheck_ended(event: &Event) -> Option<Change> {
    if event.id != EventId::RECHECK {
        return None;
    }
    let alert_uid = Alert::uid_named_by(event)?.into();
    Some(Change::Rechecking {
        alert_uid,
        pending: false,
    })
}

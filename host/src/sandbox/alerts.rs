//! An alert's life: what raising and clearing do to the one that is open, and when people are told.
//!
//! It is decided when a call ends, and not while it runs. So calls that overlap, as those with no key
//! do, still open one alert and tell of it once.

use std::sync::Arc;

use anyhow::Result;
use foldhash::HashMap;

use super::{Act, Cells, Effects, Emit};
use crate::{
    event::{Event, EventId, now_ms},
    store::{Alert, AlertStatus, Cell},
};

const BY_IN_META: &str = "by";

impl Cells {
    fn open_alert(&self, cell: &Cell) -> Result<Option<Alert>> {
        Ok(self
            .get(cell)?
            .map(|bytes| postcard::from_bytes(&bytes))
            .transpose()?)
    }

    /// The alert that a recheck or a clear is about, if it is still open.
    pub(super) fn alert_named_by(&self, event: &Event) -> Result<Option<Alert>> {
        let Some((cell, uid)) = Alert::cell_named_by(event) else {
            return Ok(None);
        };
        Ok(self.open_alert(&cell)?.filter(|alert| alert.uid == uid))
    }

    /// Carries out an event from [`request_to_clear`]. `None` if the alert is no longer open.
    pub fn clear_alert(&self, request: &Event) -> Result<Option<Effects>> {
        let by = request.meta(BY_IN_META).unwrap_or_default().to_owned();
        let clear = |alert: Alert| Effects {
            acts: vec![Act::Clear {
                cell: alert.cell,
                by,
            }],
            ..Effects::default()
        };
        self.alert_named_by(request)?
            .map(|alert| self.settle_alerts(request, clear(alert)))
            .transpose()
    }

    /// Turns what a call asked for into the alerts to save, and the events that tell of them.
    pub fn settle_alerts(&self, cause: &Event, mut effects: Effects) -> Result<Effects> {
        if effects.acts.is_empty() {
            return Ok(effects);
        }
        let mut changed: HashMap<Cell, Option<Alert>> = HashMap::default();
        for act in std::mem::take(&mut effects.acts) {
            let open = |cell: &Cell| {
                changed
                    .get(cell)
                    .cloned()
                    .map_or_else(|| self.open_alert(cell), Ok)
            };
            let (alert, tell) = match act {
                Act::Raise(notice) if notice.status == AlertStatus::Notice => (*notice, true),
                Act::Raise(new) => match open(&new.cell)? {
                    Some(Alert {
                        uid,
                        raised_ms,
                        level,
                        peak,
                        ..
                    }) => {
                        let rose = new.level > level;
                        (
                            Alert {
                                uid,
                                raised_ms,
                                peak: peak.max(new.level),
                                ..*new
                            },
                            rose,
                        )
                    }
                    None => (*new, true),
                },
                Act::Clear { cell, by } => {
                    let Some(open) = open(&cell)? else { continue };
                    let (status, level) = (AlertStatus::Cleared, open.peak);
                    (
                        Alert {
                            status,
                            level,
                            cleared_by: Some(by),
                            updated_ms: now_ms(),
                            ..open
                        },
                        true,
                    )
                }
                other => {
                    effects.acts.push(other);
                    continue;
                }
            };
            if tell {
                let mut event = Event {
                    key: Some(alert.level.to_string().into()),
                    ..alert.event(EventId::ALERT_CHANGED)
                };
                event.cascade = cause.next_in_cascade();
                effects.bytes += event.weight_bytes();
                effects.emits.push(Emit {
                    event: Arc::new(event),
                    due_ms: None,
                });
            }
            if alert.status != AlertStatus::Notice {
                changed.insert(
                    alert.cell.clone(),
                    (alert.status == AlertStatus::Open).then(|| alert.clone()),
                );
            }
            effects.acts.push(Act::SaveAlert(Box::new(alert)));
        }
        for (cell, alert) in changed {
            effects.cells.push((
                cell,
                alert
                    .as_ref()
                    .map(postcard::to_stdvec)
                    .transpose()?
                    .map(Into::into),
            ));
        }
        Ok(effects)
    }
}

/// The event by which an operator clears an alert.
pub fn request_to_clear(alert: &Alert, by: &str) -> Event {
    let mut event = alert.event(EventId::CLEAR);
    event.set_meta(BY_IN_META, by.to_owned());
    event
}

//! Alerts, the events that carry them, and what became of telling people.

use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::event::{Event, EventId, Name, rfc3339};
use crate::{StateKey, StateKind};

const NAME_IN_META: &str = "alert";
const UID_IN_META: &str = "alert_uid";

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertLevel {
    Notice,
    Warning,
    Alarm,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum AlertStatus {
    #[default]
    Open,
    Cleared,
    Notice,
}

/// Stored by position: a changed field needs a migration.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Alert {
    /// The same from its opening to its clearing.
    pub uid: Name,
    pub plugin: Name,
    pub key: StateKey,
    pub status: AlertStatus,
    pub level: AlertLevel,
    /// The highest level that it has had. It is cleared at that level, so that all who heard of it
    /// hear again.
    pub peak: AlertLevel,
    pub text: String,
    pub to: Vec<String>,
    pub data: String,
    pub raised_ms: i64,
    pub updated_ms: i64,
    pub cleared_by: Option<String>,
}

/// An alert as plugins and the API see it.
#[derive(Serialize)]
pub struct AlertReport {
    pub uid: Name,
    pub plugin: Name,
    pub tenant: Name,
    pub key: Option<Name>,
    pub name: Name,
    pub level: AlertLevel,
    pub text: String,
    pub to: Vec<String>,
    pub data: Box<RawValue>,
    pub status: AlertStatus,
    pub raised_at: String,
    pub updated_at: String,
    pub cleared_at: Option<String>,
    pub cleared_by: Option<String>,
}

impl From<Alert> for AlertReport {
    fn from(alert: Alert) -> Self {
        let is_cleared = alert.status == AlertStatus::Cleared;
        Self {
            uid: alert.uid,
            plugin: alert.plugin,
            tenant: alert.key.tenant,
            key: Some(alert.key.key).filter(|key| !key.is_empty()),
            name: alert.key.name,
            level: alert.level,
            text: alert.text,
            to: alert.to,
            data: RawValue::from_string(alert.data).unwrap_or_default(),
            status: alert.status,
            raised_at: rfc3339(alert.raised_ms),
            updated_at: rfc3339(alert.updated_ms),
            cleared_at: is_cleared.then(|| rfc3339(alert.updated_ms)),
            cleared_by: alert.cleared_by,
        }
    }
}

impl Alert {
    /// The alert as plugins see it.
    pub fn to_json(&self) -> String {
        serde_json::to_string(&AlertReport::from(self.clone())).unwrap_or_default()
    }

    /// One of the host's events, in this alert's tenant and key, with the alert as its data.
    pub fn event(&self, id: EventId, time_ms: i64) -> Event {
        let StateKey {
            tenant, key, name, ..
        } = self.key.clone();
        let key = Some(key).filter(|key| !key.is_empty());
        let mut event = Event::at(time_ms, id, tenant, key, self.to_json());
        event.meta = vec![
            (NAME_IN_META.to_owned(), name.into()),
            (UID_IN_META.to_owned(), self.uid.to_string()),
        ];
        event
    }

    /// The name and the uid of the alert that such an event is about.
    pub fn named_by(event: &Event) -> Option<(&str, &str)> {
        event.meta(NAME_IN_META).zip(event.meta(UID_IN_META))
    }

    pub fn name_named_by(event: &Event) -> Option<&str> {
        Self::named_by(event).map(|(name, _)| name)
    }

    pub fn uid_named_by(event: &Event) -> Option<&str> {
        Self::named_by(event).map(|(_, uid)| uid)
    }

    /// Where that alert is kept while it is open, and its uid.
    pub fn key_named_by(event: &Event) -> Option<(StateKey, &str)> {
        let (name, uid) = Self::named_by(event)?;
        Some((StateKey::of(event, StateKind::Alert, name.into()), uid))
    }
}

/// Chooses alerts of one status.
#[derive(Clone, Debug, Default)]
pub struct AlertFilter {
    pub status: AlertStatus,
    pub plugin: Option<Name>,
    pub tenant: Option<Name>,
}

#[derive(Clone, Debug)]
pub struct AlertRow {
    pub id: u64,
    /// Whether a recheck of it is still waiting.
    pub rechecking: bool,
    pub alert: Alert,
}

/// How a channel's message stands, after its latest attempt.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct SendResult {
    pub outcome: SendOutcome,
    pub attempt: u32,
    pub reason: Option<String>,
    pub at_ms: i64,
    /// The event whose trace has every attempt.
    pub uid: Option<Name>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum SendOutcome {
    /// In a digest that is not due yet.
    #[default]
    Queued,
    Waiting,
    Sent,
    Dead,
}

/// Says that a channel's timer tells people of an alert.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Carried {
    pub alert_uid: Name,
    pub timer: StateKey,
}

//! Alerts: as a handler raises them, and as the host reports them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wit::andon::plugin::alerts;

/// How urgent an alert is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    /// Reported once. It is never open, so it needs no clearing.
    Notice,
    /// Stays open until it is cleared.
    Warning,
    /// Stays open until it is cleared, and is more urgent than a warning.
    Alarm,
}

/// A message for people, to pass to [`Context::raise`](crate::Context::raise).
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    /// Identifies the alert within its plugin, tenant and key.
    pub name: String,
    pub level: Level,
    pub text: String,
    /// The people or groups to tell. If it is empty, each channel tells its default recipients.
    pub to: Vec<String>,
    /// Details for a channel's template, and for the alert's recheck.
    pub data: Value,
}

impl Alert {
    /// Creates an alert with no data, for the default recipients.
    pub fn new(level: Level, name: &str, text: impl Display) -> Self {
        Self {
            name: name.to_owned(),
            level,
            text: text.to_string(),
            to: Vec::new(),
            data: Value::Null,
        }
    }

    /// Adds a person or a group to the recipients.
    pub fn to(mut self, recipient: impl Into<String>) -> Self {
        self.to.push(recipient.into());
        self
    }

    /// Attaches details to the alert.
    pub fn data(self, data: Value) -> Self {
        Self { data, ..self }
    }
}

impl From<Alert> for alerts::Alert {
    fn from(
        Alert {
            name,
            level,
            text,
            to,
            data,
        }: Alert,
    ) -> Self {
        let level = match level {
            Level::Notice => alerts::Level::Notice,
            Level::Warning => alerts::Level::Warning,
            Level::Alarm => alerts::Level::Alarm,
        };
        Self {
            name,
            level,
            text,
            to,
            data: data.to_string().into(),
        }
    }
}

/// An alert as the host has recorded it.
///
/// This is the data of a [`Recheck`](crate::Recheck), and of
/// [`EventId::ALERT_CHANGED`](crate::EventId::ALERT_CHANGED).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlertReport {
    /// Stays the same from when the alert opens until it is cleared.
    pub uid: String,
    /// The plugin that raised the alert.
    pub plugin: String,
    pub tenant: String,
    pub key: Option<String>,
    pub name: String,
    /// The current level or, once the alert is cleared, the highest level that it reached.
    pub level: Level,
    pub text: String,
    pub to: Vec<String>,
    pub data: Value,
    /// When the alert was raised, in RFC 3339 format.
    pub raised_at: String,
    /// The person or the plugin that cleared the alert. `None` until it is cleared.
    pub cleared_by: Option<String>,
}

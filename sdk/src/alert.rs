//! Alerts: as a handler raises them, and as the host reports them.

use std::fmt::Display;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::wit::andon::plugin::alerts;

/// A notice is said once. A warning or an alarm stays open until it is cleared.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Level {
    Notice,
    Warning,
    Alarm,
}

/// A message for people.
#[derive(Clone, Debug, PartialEq)]
pub struct Alert {
    pub name: String,
    pub level: Level,
    pub text: String,
    /// People or groups. Empty means whoever is told by default.
    pub to: Vec<String>,
    pub data: Value,
}

impl Alert {
    pub fn new(level: Level, name: &str, text: impl Display) -> Self {
        Self { name: name.to_owned(), level, text: text.to_string(), to: Vec::new(), data: Value::Null }
    }

    pub fn to(mut self, who: impl Into<String>) -> Self {
        self.to.push(who.into());
        self
    }

    pub fn data(self, data: Value) -> Self {
        Self { data, ..self }
    }
}

impl From<Alert> for alerts::Alert {
    fn from(Alert { name, level, text, to, data }: Alert) -> Self {
        let level = match level {
            Level::Notice => alerts::Level::Notice,
            Level::Warning => alerts::Level::Warning,
            Level::Alarm => alerts::Level::Alarm,
        };
        Self { name, level, text, to, data: data.to_string().into() }
    }
}

/// The data of a [`Recheck`](crate::Recheck), and of [`EventId::ALERT_CHANGED`](crate::EventId::ALERT_CHANGED).
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AlertReport {
    /// The same from its opening to its clearing.
    pub uid: String,
    /// The one that raised it.
    pub plugin: String,
    pub tenant: String,
    pub key: Option<String>,
    pub name: String,
    /// Once it is cleared, the highest that it had.
    pub level: Level,
    pub text: String,
    pub to: Vec<String>,
    pub data: Value,
    /// RFC 3339.
    pub raised_at: String,
    /// The person or the plugin, once it is cleared.
    pub cleared_by: Option<String>,
}

//! A message about one alert or a digest of many, and its wording.

use std::collections::{BTreeMap, BTreeSet};

use andon_sdk::prelude::*;

use crate::text::{Escapes, sanitize};

// These limits bound the size of a message, however many alerts it counts.
const MAX_LINES: usize = 20;
const MAX_NAMES: usize = 10;
const MAX_RECIPIENTS: usize = 100;
/// The first alert may turn out to be the only one, so more of its text and data is kept.
const MAX_FIRST_ALERT_BYTES: usize = 8000;
/// The limit for each line of a digest.
const MAX_LINE_BYTES: usize = 300;

/// One or more alerts of one tenant and level, to be sent together.
///
/// It is stored in state and in timers, so a new version must still read its fields by their names.
#[derive(Serialize, Deserialize)]
pub struct Message {
    /// The same on every attempt, so it can serve as an idempotency key.
    pub id: String,
    prefix: String,
    pub tenant: String,
    pub level: Level,
    /// The recipients, as the settings give their addresses.
    pub to: BTreeSet<String>,
    /// How many alerts the message reports.
    pub count: usize,
    /// How many of those were cleared.
    cleared: usize,
    /// How many alerts there are of each name, for the first few names.
    names: BTreeMap<String, usize>,
    /// The first few alerts.
    pub lines: Vec<Line>,
    /// The first alert's data, or null if that is too large.
    pub data: Value,
}

/// One alert within a message.
#[derive(Serialize, Deserialize)]
pub struct Line {
    pub plugin: String,
    pub key: String,
    pub name: String,
    text: String,
    cleared_by: Option<String>,
}

impl Message {
    /// Creates a message with the tenant, level and data of `first`, which is still to be added.
    pub(crate) fn new(id: &str, prefix: String, first: &AlertReport) -> Self {
        let data_fits = first.data.to_string().len() <= MAX_FIRST_ALERT_BYTES;
        let data = if data_fits {
            first.data.clone()
        } else {
            Value::Null
        };
        Self {
            id: id.to_owned(),
            prefix,
            tenant: first.tenant.clone(),
            level: first.level,
            to: BTreeSet::new(),
            count: 0,
            cleared: 0,
            names: BTreeMap::new(),
            lines: Vec::new(),
            data,
        }
    }

    /// Counts an alert, and keeps as much of it as the limits allow.
    pub(crate) fn add(&mut self, alert: AlertReport, recipients: BTreeSet<String>) {
        self.count += 1;
        if alert.cleared_by.is_some() {
            self.cleared += 1;
        }
        if self.to.len() < MAX_RECIPIENTS {
            self.to.extend(recipients);
        }
        if self.names.len() < MAX_NAMES || self.names.contains_key(&alert.name) {
            *self.names.entry(alert.name.clone()).or_default() += 1;
        }
        if self.lines.len() < MAX_LINES {
            let max_bytes = if self.lines.is_empty() {
                MAX_FIRST_ALERT_BYTES
            } else {
                MAX_LINE_BYTES
            };
            self.lines.push(Line {
                plugin: alert.plugin,
                key: alert.key.unwrap_or_default(),
                name: alert.name,
                text: sanitize(&alert.text, max_bytes, &[]),
                cleared_by: alert.cleared_by,
            });
        }
    }

    /// Returns `CLEARED` if all of the alerts are, and otherwise `NOTICE`, `WARNING` or `ALARM`.
    pub fn status(&self) -> String {
        if self.cleared == self.count {
            "CLEARED".to_owned()
        } else {
            format!("{:?}", self.level).to_uppercase()
        }
    }

    /// Returns the first line: the whole alert if there is only one, and otherwise a summary.
    pub fn title(&self, max_bytes: usize, escapes: &Escapes) -> String {
        let status = format!("[{}]", self.status());
        let subject = match self.lines.as_slice() {
            [only] => only.describe(),
            _ => self.summary(),
        };
        let title = join_non_empty(&[&self.prefix, &status, &self.tenant, &subject]);
        sanitize(&title, max_bytes, escapes)
    }

    /// Returns the title and, for a digest, a line for each of as many alerts as fit.
    pub fn text(&self, max_bytes: usize, escapes: &Escapes) -> String {
        /// The room to leave for the last line, "… and N more".
        const FOOTER_BYTES: usize = 32;

        if self.count == 1 {
            return self.title(max_bytes, escapes);
        }
        let mut text = self.title(max_bytes / 2, escapes);
        let mut omitted = self.count;
        for line in &self.lines {
            let line = sanitize(&line.describe(), MAX_LINE_BYTES, escapes);
            if text.len() + line.len() + FOOTER_BYTES > max_bytes {
                break;
            }
            text.push('\n');
            text.push_str(&line);
            omitted -= 1;
        }
        if omitted > 0 && text.len() + FOOTER_BYTES <= max_bytes {
            format!("{text}\n… and {omitted} more")
        } else {
            text
        }
    }

    /// For example, `3 alerts: late ×1, overheat ×2, 1 of them cleared`.
    fn summary(&self) -> String {
        let mut parts = Vec::new();
        for (name, count) in &self.names {
            parts.push(format!("{name} ×{count}"));
        }
        if self.cleared > 0 {
            parts.push(format!("{} of them cleared", self.cleared));
        }
        format!("{} alerts: {}", self.count, parts.join(", "))
    }
}

impl Line {
    /// For example, `press-17 overheat: running at 212.5 °C`.
    fn describe(&self) -> String {
        let label = match &self.cleared_by {
            Some(clearer) => format!("{}, cleared by {clearer}:", self.name),
            None => format!("{}:", self.name),
        };
        join_non_empty(&[&self.key, &label, &self.text])
    }
}

/// Joins the parts that are not empty, with spaces.
fn join_non_empty(parts: &[&str]) -> String {
    let mut parts = parts.to_vec();
    parts.retain(|part| !part.is_empty());
    parts.join(" ")
}

//! The JSON that both the API and the CLI read or write.

use std::fmt;

use andon_model::Printable;
use base64::prelude::*;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json, value::RawValue};

/// Who asks and why, for the audit list.
#[derive(Default, clap::Args, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Note {
    /// Who asks, for the record
    #[arg(long, global = true, env = "USER")]
    pub by: Option<String>,
    /// Why, for the record
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    pub why: String,
}

/// The answer to a request that is refused, or that fails.
#[derive(Debug, Serialize, Deserialize)]
pub struct ErrorBody {
    pub error: String,
    /// Set if one event is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub event: Option<EventError>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct EventError {
    pub error: String,
    /// The event's place in the request, from 0.
    pub index: usize,
}

impl fmt::Display for ErrorBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.error).fmt(f)
    }
}

impl std::error::Error for ErrorBody {}

/// One page of a list.
#[derive(Serialize, Deserialize)]
pub struct List<T> {
    pub items: Vec<T>,
    /// The `after` that gets the next page, if there is one.
    pub next: Option<String>,
}

impl<T> List<T> {
    /// A list that has only this page.
    pub fn whole(items: Vec<T>) -> Self {
        Self { items, next: None }
    }
}

/// Shows stored bytes as they are if they are JSON, as a string if they are other text, and
/// otherwise as `{"base64": …}`.
pub fn bytes_as_json(bytes: &[u8]) -> Box<RawValue> {
    if let Ok(json) = serde_json::from_slice(bytes) {
        return json;
    }
    let value = match str::from_utf8(bytes) {
        Ok(text) => Value::from(text),
        Err(_) => json!({ "base64": BASE64_STANDARD.encode(bytes) }),
    };
    serde_json::value::to_raw_value(&value).unwrap_or_default()
}

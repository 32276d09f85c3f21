//! Kinds of field that several requests and answers have.

use base64::prelude::*;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::{Value, json, value::RawValue};

/// A field that some answers leave out, and that others have even when it is null.
#[derive(Default, Serialize)]
#[serde(untagged)]
pub enum Nullable<T> {
    #[default]
    Absent,
    Null,
    Value(T),
}

impl<T> Nullable<T> {
    pub fn is_absent(&self) -> bool {
        matches!(self, Self::Absent)
    }
}

impl<T> From<Option<T>> for Nullable<T> {
    fn from(value: Option<T>) -> Self {
        value.map_or(Self::Null, Self::Value)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Nullable<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Option::deserialize(deserializer).map(Self::from)
    }
}

/// A request's field that only the host parses. The CLI sends it as the user typed it, so that a
/// mistake gets the same message from the CLI as from the API.
#[derive(Serialize)]
#[serde(untagged)]
pub enum HostParsed<T> {
    /// What the CLI sends.
    Text(String),
    /// What the host reads.
    #[serde(skip_serializing)]
    Parsed(T),
}

impl<T: Copy> HostParsed<T> {
    /// Always `Some` in a request that was deserialized.
    pub fn parsed(&self) -> Option<T> {
        match self {
            Self::Text(_) => None,
            Self::Parsed(value) => Some(*value),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for HostParsed<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        T::deserialize(deserializer).map(Self::Parsed)
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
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

//! How durations, sizes, rates, lists and event IDs are spelled. No error quotes the value.

use std::{str::FromStr, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use bytesize::ByteSize;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use crate::event::{Catalogue, EventId};

/// A duration such as `"200ms"`, `"5s"`, `"1h 30m"` or `"7d"`.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Span(pub Duration);

impl Span {
    pub const DAY: Self = Self::from_ms(24 * 60 * 60 * 1000);

    pub const fn from_ms(ms: u64) -> Self {
        Self(Duration::from_millis(ms))
    }

    pub const fn ms(self) -> i64 {
        self.0.as_millis() as i64
    }
}

/// `None` for a negative duration too.
fn parse_duration(text: &str) -> Option<Duration> {
    let span: jiff::Span = text.trim().parse().ok()?;
    let signed = span
        .to_duration(jiff::SpanRelativeTo::days_are_24_hours())
        .ok()?;
    signed.try_into().ok()
}

impl FromStr for Span {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        parse_duration(text).map(Self).context(
            "expected a duration with a unit, such as \"200ms\", \"5s\", \"30m\" or \"7d\"",
        )
    }
}

impl TryFrom<toml::Value> for Span {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        text_of(&value).parse()
    }
}

/// Reads a size such as `"128MiB"`. A bare number could be meant as bytes or as megabytes.
pub fn size<'de, D: Deserializer<'de>>(deserializer: D) -> Result<ByteSize, D::Error> {
    let text = text_of(&toml::Value::deserialize(deserializer)?);
    let size = text
        .parse()
        .ok()
        .filter(|_| text.ends_with(char::is_alphabetic));
    size.ok_or_else(|| serde::de::Error::custom("expected a size with a unit, such as \"128MiB\""))
}

/// Calls per unit of time: `"20/m"`, `"100/10s"`, or a number a second.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Rate {
    pub interval: Duration,
}

/// The time between two calls at a rate. `None` if that is longer than a day.
fn parse_interval(rate: &str) -> Option<Duration> {
    let (count, period) = rate.split_once('/').unwrap_or((rate, "s"));
    let count: f64 = count.trim().parse().ok()?;
    // A unit alone, as in "20/m", stands for one of that unit.
    let period =
        parse_duration(period).or_else(|| parse_duration(&format!("1{}", period.trim())))?;
    let interval = Duration::try_from_secs_f64(period.as_secs_f64() / count).ok()?;
    (interval <= Span::DAY.0).then_some(interval)
}

impl TryFrom<toml::Value> for Rate {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        parse_interval(&text_of(&value))
            .map(|interval| Self { interval })
            .context("expected a rate such as \"100/s\" or \"20/m\", of one a day or more")
    }
}

/// A list of names, of which one alone needs no brackets, and a number no quotes.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct OneOrMany(pub Vec<String>);

impl TryFrom<toml::Value> for OneOrMany {
    type Error = Error;

    fn try_from(value: toml::Value) -> Result<Self> {
        let items = value
            .as_array()
            .map_or(std::slice::from_ref(&value), Vec::as_slice);
        let names = items
            .iter()
            .map(|item| (item.is_str() || item.is_integer()).then(|| text_of(item)));
        names
            .collect::<Option<_>>()
            .map(Self)
            .context("expected a string or a list of strings")
    }
}

pub fn event_id(value: &toml::Value, catalogue: &Catalogue) -> Result<EventId> {
    let text = text_of(value);
    // The catalogue's error is written for a producer, and quotes the first 60 characters of what
    // it was sent.
    let quoting = format!("event_id {:.60} is not", text.trim());
    catalogue
        .resolve(&text)
        .map_err(|error| anyhow!(error.to_string().replace(&quoting, "it is not")))
}

/// A string's contents, a date as written, and anything else as JSON.
pub fn text_of(value: &toml::Value) -> String {
    match json_of(value) {
        Value::String(text) => text,
        other => other.to_string(),
    }
}

pub fn json_of(value: &toml::Value) -> Value {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.iter().map(json_of).collect(),
        toml::Value::Table(table) => table
            .iter()
            .map(|(name, value)| (name, json_of(value)))
            .collect(),
        other => serde_json::json!(other),
    }
}

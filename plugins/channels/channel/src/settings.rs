//! Which alerts a channel sends, and to whom. Each tenant may have its own settings.

use std::collections::{BTreeMap, BTreeSet};

use andon_sdk::prelude::*;

/// Returns whether an alert passes the filters in the settings `level`, `alerts` and `plugins`.
pub(crate) fn accepts(alert: &AlertReport, cx: &Context) -> Result<bool> {
    let min_level = cx.setting("level")?.unwrap_or(Level::Notice);
    if alert.level < min_level {
        return Ok(false);
    }
    Ok(filter_allows("alerts", &alert.name, cx)? && filter_allows("plugins", &alert.plugin, cx)?)
}

/// Returns the addresses to tell of an alert.
///
/// An alert's own recipients may come from event data, so they are never used as addresses. They
/// are looked up in the setting `people`. If the alert names nobody, or somebody who is not listed
/// there, the default addresses in the setting `to` are added.
pub(crate) fn recipients(alert: &AlertReport, cx: &Context) -> Result<BTreeSet<String>> {
    let people: BTreeMap<String, Value> = cx.setting("people")?.unwrap_or_default();
    let mut addresses = BTreeSet::new();
    let mut needs_default = alert.to.is_empty();
    for name in &alert.to {
        match people.get(name) {
            Some(entry) => addresses.extend(to_strings(entry)),
            None => needs_default = true,
        }
    }
    if needs_default {
        addresses.extend(list_setting("to", cx)?.unwrap_or_default());
    }
    Ok(addresses)
}

/// A filter that is not set allows every name.
fn filter_allows(setting: &str, name: &str, cx: &Context) -> Result<bool> {
    let Some(allowed) = list_setting(setting, cx)? else {
        return Ok(true);
    };
    Ok(allowed.iter().any(|entry| entry == name))
}

/// Reads a setting that is either a list or a single item.
fn list_setting(name: &str, cx: &Context) -> Result<Option<Vec<String>>> {
    let Some(text) = cx.setting::<String>(name)? else {
        return Ok(None);
    };
    let value = match serde_json::from_str(&text) {
        Ok(list @ Value::Array(_)) => list,
        _ => Value::String(text),
    };
    Ok(Some(to_strings(&value)))
}

/// Flattens an item or a list of items into strings, and drops the empty ones.
fn to_strings(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(to_strings).collect(),
        Value::String(text) if text.is_empty() => Vec::new(),
        Value::String(text) => vec![text.clone()],
        // An operator may write a phone number without quotes.
        other => vec![other.to_string()],
    }
}

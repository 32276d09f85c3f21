//! Which alerts a channel wants, and whom it tells. Each tenant may have its own settings.

use std::collections::{BTreeMap, BTreeSet};

use andon_sdk::prelude::*;

/// A setting that is a list, or one name alone.
fn list(name: &str, cx: &Context) -> Result<Option<Vec<String>>> {
    let read = |text: String| names(&serde_json::from_str(&text).ok().filter(Value::is_array).unwrap_or(text.into()));
    Ok(cx.setting(name)?.map(read))
}

/// A phone number may come without its quotes.
fn names(value: &Value) -> Vec<String> {
    match value {
        Value::Array(items) => items.iter().flat_map(names).collect(),
        Value::String(name) => Vec::from_iter((!name.is_empty()).then(|| name.clone())),
        other => vec![other.to_string()],
    }
}

pub(crate) fn wants(alert: &AlertReport, cx: &Context) -> Result<bool> {
    let listed = |setting, name| list(setting, cx).map(|names| names.is_none_or(|names| names.contains(name)));
    let least = cx.setting("level")?.unwrap_or(Level::Notice);
    Ok(alert.level >= least && listed("alerts", &alert.name)? && listed("plugins", &alert.plugin)?)
}

/// Only what the operator has listed is ever an address. The default stands in for any other name.
pub(crate) fn recipients(alert: &AlertReport, cx: &Context) -> Result<BTreeSet<String>> {
    let people: BTreeMap<String, Value> = cx.setting("people")?.unwrap_or_default();
    let mut found: BTreeSet<_> = alert.to.iter().filter_map(|name| people.get(name)).flat_map(names).collect();
    if alert.to.is_empty() || alert.to.iter().any(|name| !people.contains_key(name)) {
        found.extend(list("to", cx)?.unwrap_or_default());
    }
    Ok(found)
}

//! Decides what an error may quote. A template may hold an API key, and a gateway's response may
//! repeat it, so only text that looks like a code or a name is shown.

use andon_sdk::prelude::*;

/// Describes a value from a gateway's response. A code such as `45047` or `isv.LIMIT` is quoted,
/// and any other text is not.
pub(crate) fn describe(value: &Value) -> String {
    match value {
        Value::String(text) if !is_code(text) => "a text".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        code => code.to_string(),
    }
}

/// Returns whether text is short and has only letters, `_` and `.`, which a key is unlikely to.
pub(crate) fn is_identifier(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphabetic() || c == '_' || c == '.';
    text.len() <= 40 && text.chars().all(is_allowed)
}

fn is_code(text: &str) -> bool {
    let is_short_number = text.len() <= 7 && text.parse::<i32>().is_ok();
    is_short_number || is_identifier(text)
}

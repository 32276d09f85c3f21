//! Checks on JSON text that leave its bytes alone.

use anyhow::{Result, anyhow, ensure};
use serde::de::IgnoredAny;

/// Under the 128 levels at which common parsers, and so most plugins, give up.
const MAX_NESTING: usize = 100;

/// Accepts an event's data: one JSON value, not too deeply nested.
pub fn check_data(text: &str) -> Result<()> {
    serde_json::from_str::<IgnoredAny>(text)
        .map_err(|error| anyhow!(describe_json_error(&error)))?;
    check_nesting(text)
}

pub fn describe_json_error(error: &serde_json::Error) -> String {
    if error.is_eof() {
        format!(
            "the JSON ends early, at line {} column {}",
            error.line(),
            error.column()
        )
    } else {
        format!("the JSON is not valid: {error}")
    }
}

/// `json` must be valid.
pub(super) fn check_nesting(json: &str) -> Result<()> {
    // Text with this few opening brackets cannot be too deep, which saves the scan below.
    if memchr::memchr2_iter(b'[', b'{', json.as_bytes())
        .nth(MAX_NESTING)
        .is_none()
    {
        return Ok(());
    }
    let mut depth = 0;
    let mut quoted = false;
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match byte {
            b'\\' => drop(bytes.next()),
            b'"' => quoted = !quoted,
            b'[' | b'{' if !quoted => depth += 1,
            b']' | b'}' if !quoted => depth -= 1,
            _ => {}
        }
        ensure!(
            depth <= MAX_NESTING,
            "the data is nested more than {MAX_NESTING} levels deep"
        );
    }
    Ok(())
}

//! Times, as milliseconds since the Unix epoch.

use std::ops::Range;

use jiff::Timestamp;

/// From 1973 to 2286. Outside it, digits such as `20270102` or `20270102030405` are more likely a
/// date.
const EPOCH_SECONDS: Range<f64> = 1e8..1e10;

/// Reads RFC 3339, or epoch seconds or milliseconds.
pub fn parse_time(text: &str) -> Option<i64> {
    match text.trim().parse::<f64>() {
        Ok(seconds) if EPOCH_SECONDS.contains(&seconds) => Some((seconds * 1000.0).round() as i64),
        Ok(ms) => EPOCH_SECONDS.contains(&(ms / 1000.0)).then_some(ms as i64),
        Err(_) => text.trim().parse().ok().map(Timestamp::as_millisecond),
    }
}

pub fn rfc3339(time_ms: i64) -> String {
    format!(
        "{:.3}",
        Timestamp::from_millisecond(time_ms).unwrap_or(Timestamp::MAX)
    )
}

//! Decides from a service's response whether a message was delivered, and if not whether to retry.
//!
//! No error quotes the server's own text, since it may repeat the URL, which holds a secret.

use andon_sdk::prelude::*;

/// An error code that a service documents.
pub struct KnownCode {
    code: i64,
    meaning: &'static str,
    is_permanent: bool,
}

impl KnownCode {
    /// A failure that may pass, so the message is retried.
    pub const fn transient(code: i64, meaning: &'static str) -> Self {
        Self {
            code,
            meaning,
            is_permanent: false,
        }
    }

    /// A failure that will not pass, so the message becomes a dead letter at once.
    pub const fn permanent(code: i64, meaning: &'static str) -> Self {
        Self {
            code,
            meaning,
            is_permanent: true,
        }
    }
}

/// Checks the response of a service that reports its result as a number in the JSON field `field`.
///
/// Code 0 with a 2xx status is success. A code that is not in `known_codes` asks for a retry.
pub fn check_code(response: &http::Response, field: &str, known_codes: &[KnownCode]) -> Result {
    if (300..400).contains(&response.status) {
        return check_status(response, "");
    }
    let Some(code) = read_code(response, field) else {
        return retry(format_args!(
            "the server answered {} with no {field}",
            response.status
        ));
    };
    if code == 0 {
        return check_status(response, "");
    }
    let Some(known) = known_codes.iter().find(|known| known.code == code) else {
        return retry(format_args!("{field} {code}"));
    };
    let reason = format!("{field} {code}: {}", known.meaning);
    if known.is_permanent {
        reject(reason)
    } else {
        retry(reason)
    }
}

/// Reads a code that is written either as a number or as a string.
fn read_code(response: &http::Response, field: &str) -> Option<i64> {
    let body: Value = response.json().ok()?;
    match &body[field] {
        Value::String(digits) => digits.parse().ok(),
        other => other.as_i64(),
    }
}

/// Checks the response of a service that reports its result as the HTTP status. `detail` is added
/// to the error, after the status.
///
/// A 429 with a `Retry-After` in seconds defers the message by that long.
pub fn check_status(response: &http::Response, detail: &str) -> Result {
    let status = response.status;
    if status == 429
        && let Some(delay) = retry_after(response)
    {
        return defer(delay);
    }
    match status {
        200..300 => Ok(()),
        300..400 => reject(format_args!(
            "the server answered {status}, a redirect that would lose the message: check the url"
        )),
        408 | 425 | 429 | 500.. => retry(format_args!("the server answered {status}{detail}")),
        _ => reject(format_args!("the server answered {status}{detail}")),
    }
}

fn retry_after(response: &http::Response) -> Option<Duration> {
    let seconds = response.header("retry-after")?.trim().parse().ok()?;
    Some(Duration::from_secs(seconds))
}

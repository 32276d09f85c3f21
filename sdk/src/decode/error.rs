//! Why some JSON could not be decoded, and how to report that without quoting a secret.

use std::fmt;

/// serde's messages that start like this go on to quote the value, and then say what was expected.
const PREFIXES_WITH_VALUE: [&str; 3] = ["invalid type: ", "invalid value: ", "unknown variant "];
/// serde's messages that start like this give only the names of fields, or a count.
const PREFIXES_WITHOUT_VALUE: [&str; 4] = [
    "missing field ",
    "unknown field ",
    "duplicate field ",
    "invalid length ",
];

#[derive(Debug)]
pub(crate) enum DecodeError {
    /// The text is not JSON. serde_json's message gives a position, and quotes none of the text.
    NotJson(serde_json::Error),
    /// The text is JSON, but does not fit the type.
    WrongShape {
        /// The field at fault, such as `lines[1].count`. Empty for the value as a whole.
        path: String,
        cause: String,
    },
}

impl DecodeError {
    pub(crate) fn wrong_shape(error: &serde_json::Error, path: &str) -> Self {
        // Each nested value is parsed by itself, so serde_json's line and column count from the
        // start of that value. They would mislead, and are removed.
        let position = format!(" at line {} column {}", error.line(), error.column());
        let message = error.to_string();
        Self::WrongShape {
            path: path.strip_prefix('.').unwrap_or(path).to_owned(),
            cause: message
                .strip_suffix(&position)
                .unwrap_or(&message)
                .to_owned(),
        }
    }

    /// Converts the error to a retry whose reason names `subject` and does not quote the value.
    ///
    /// The value may be a secret, and the reason reaches the log, the dead letter, and any producer
    /// that is waiting for the event's outcome.
    pub(crate) fn into_redacted_retry(mut self, subject: impl fmt::Display) -> crate::Error {
        if let Self::WrongShape { cause, .. } = &mut self {
            *cause = redact(cause);
        }
        crate::Error::Retry(format!("{subject} does not fit: {self}"))
    }
}

/// Removes the quoted value from one of serde's messages.
fn redact(cause: &str) -> String {
    if PREFIXES_WITHOUT_VALUE
        .iter()
        .any(|prefix| cause.starts_with(prefix))
    {
        return cause.to_owned();
    }
    // The value may itself contain quotes or ", expected ", so everything between the first quote
    // and the last ", expected " is dropped.
    match cause.rsplit_once(", expected ") {
        Some((found, expected))
            if PREFIXES_WITH_VALUE
                .iter()
                .any(|prefix| found.starts_with(prefix)) =>
        {
            let kind = found
                .split(['"', '`'])
                .next()
                .unwrap_or_default()
                .trim_end();
            format!("{kind}, expected {expected}")
        }
        // A type's custom message can quote the value anywhere, so none of it is kept.
        _ => "its type does not accept the value".to_owned(),
    }
}

impl fmt::Display for DecodeError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson(error) => error.fmt(f),
            Self::WrongShape { path, cause } if path.is_empty() => f.write_str(cause),
            Self::WrongShape { path, cause } => write!(f, "{path}: {cause}"),
        }
    }
}

//! Why some JSON could not be read as a type, with or without the value at fault.

use std::fmt;

/// serde's messages that give the value after this start, and then what was expected.
const QUOTING: [&str; 3] = ["invalid type: ", "invalid value: ", "unknown variant "];
/// serde's messages that give only names of fields, or a count.
const HARMLESS: [&str; 4] = ["missing field ", "unknown field ", "duplicate field ", "invalid length "];

#[derive(Debug)]
pub(crate) enum Misfit {
    /// serde_json's message for this gives a position, and none of the text.
    NotJson(serde_json::Error),
    WrongShape {
        /// Such as `lines[1].count`. Empty for the value as a whole.
        path: String,
        cause: String,
    },
}

impl Misfit {
    pub(crate) fn wrong_shape(error: &serde_json::Error, path: &str) -> Self {
        // serde_json's line and column are those within the last value, and so would mislead.
        let position = format!(" at line {} column {}", error.line(), error.column());
        let message = error.to_string();
        Self::WrongShape {
            path: path.strip_prefix('.').unwrap_or(path).to_owned(),
            cause: message.strip_suffix(&position).unwrap_or(&message).to_owned(),
        }
    }

    /// For values that may be secrets. An error reaches the log, a dead letter, and a producer that waits.
    pub(crate) fn without_value(self) -> Self {
        match self {
            Self::WrongShape { path, cause } => Self::WrongShape { path, cause: remove_value(&cause) },
            not_json => not_json,
        }
    }
}

fn remove_value(cause: &str) -> String {
    if HARMLESS.iter().any(|start| cause.starts_with(start)) {
        return cause.to_owned();
    }
    // The value may itself hold these separators, so the first quote and the last `expected` are the ones to trust.
    match cause.rsplit_once(", expected ") {
        Some((found, expected)) if QUOTING.iter().any(|start| found.starts_with(start)) => {
            let kind = found.split(['"', '`']).next().unwrap_or_default().trim_end();
            format!("{kind}, expected {expected}")
        }
        // A type's own message can quote the value in any way.
        _ => "its type does not accept the value".to_owned(),
    }
}

impl fmt::Display for Misfit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::NotJson(error) => error.fmt(f),
            Self::WrongShape { path, cause } if path.is_empty() => f.write_str(cause),
            Self::WrongShape { path, cause } => write!(f, "{path}: {cause}"),
        }
    }
}

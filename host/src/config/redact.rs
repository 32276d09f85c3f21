//! Keeps the config's values out of its errors, since any value may be a secret that was put in the
//! wrong place.

use anyhow::{Error, anyhow};

/// Removes the value from one of serde's standard messages, such as
/// `invalid type: string "hunter2", expected a table`. Any other message is returned as it is.
pub(super) fn without_value(message: &str) -> String {
    let quotes_value = ["invalid type: ", "invalid value: ", "unknown variant "];
    if !quotes_value.iter().any(|start| message.starts_with(start)) {
        return message.to_owned();
    }
    // The value may itself hold these separators, so the first quote and the last `expected` are
    // the ones to trust.
    let (found, expected) = message
        .rsplit_once(", expected ")
        .unwrap_or((message, "something else"));
    let kind = found
        .split(['"', '`'])
        .next()
        .unwrap_or_default()
        .trim_end();
    format!("{kind}, expected {expected}")
}

/// The strings of a config that came from the environment.
///
/// Some errors have to give a name, such as that of a queue that does not exist. If the name came
/// from a variable, they give `${NAME}` in its place.
#[derive(Default)]
pub(super) struct Substitutions(Vec<Substitution>);

struct Substitution {
    written: String,
    expanded: String,
}

impl Substitutions {
    pub(super) fn record(&mut self, written: &str, expanded: &str) {
        if written == expanded || expanded.is_empty() {
            return;
        }
        // `{:?}` escapes quotes, backslashes and control characters.
        let quoted = format!("{expanded:?}");
        for form in [expanded, &quoted[1..quoted.len() - 1]] {
            self.0.push(Substitution {
                written: written.to_owned(),
                expanded: form.to_owned(),
            });
        }
        // The longest go first, so that a value is not broken up by a shorter one inside it.
        self.0
            .sort_by_key(|substitution| std::cmp::Reverse(substitution.expanded.len()));
    }

    pub(super) fn hide_in(&self, message: &str) -> String {
        self.0
            .iter()
            .fold(message.to_owned(), |message, substitution| {
                substitution.undo(&message)
            })
    }

    pub(super) fn hide_in_error(&self, error: &Error) -> Error {
        anyhow!(self.hide_in(&format!("{error:#}")))
    }
}

impl Substitution {
    /// Replaces the value only where it stands by itself, so that a short one does not garble other
    /// words.
    fn undo(&self, message: &str) -> String {
        let mut result = String::new();
        let mut copied = 0;
        for (start, found) in message.match_indices(&self.expanded) {
            let end = start + found.len();
            let is_inside_word = message[..start].ends_with(char::is_alphanumeric)
                || message[end..].starts_with(char::is_alphanumeric);
            if !is_inside_word {
                result.extend([&message[copied..start], &self.written]);
                copied = end;
            }
        }
        result + &message[copied..]
    }
}

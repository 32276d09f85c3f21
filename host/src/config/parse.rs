//! From a file's bytes to its values, with `${NAME}` read from the environment.
//!
//! An error gives the line, the key and the cause. It never quotes the line or the value, which may
//! hold a secret.

use anyhow::{Context, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

use super::{
    redact::{Substitutions, without_value},
    variables::expand,
};

/// Also returns what came from the environment, for the caller to keep out of its own errors.
pub(super) fn toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<(T, Substitutions)> {
    let (text, charset, malformed) = encoding_rs::UTF_8.decode(bytes);
    let broken = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
    ensure!(
        !malformed,
        "{}: not valid {}; save the file as UTF-8",
        line_at(&text, broken),
        charset.name()
    );

    let located = |error: &toml::de::Error, message: &str| match error.span() {
        Some(span) => anyhow!("{}: {message}", line_at(&text, span.start)),
        None => anyhow!("{message}"),
    };
    let mut table = DeTable::parse(&text).map_err(|error| located(&error, error.message()))?;

    let mut expander = Expander {
        text: &text,
        substitutions: Substitutions::default(),
    };
    for (key, value) in table.get_mut().iter_mut() {
        expander.expand_all(key.get_ref(), value)?;
    }
    let substitutions = expander.substitutions;

    let values = serde_path_to_error::deserialize(Deserializer::from(table)).map_err(|error| {
        let cause = substitutions.hide_in(&without_value(error.inner().message()));
        located(error.inner(), &format!("{}: {cause}", error.path()))
    })?;
    Ok((values, substitutions))
}

fn line_at(text: &str, offset: usize) -> String {
    let line_breaks = text
        .bytes()
        .take(offset)
        .filter(|&byte| byte == b'\n')
        .count();
    format!("line {}", line_breaks + 1)
}

/// Expands variables inside parsed strings, so that whatever a variable holds stays text.
struct Expander<'a> {
    /// The whole file, for line numbers.
    text: &'a str,
    substitutions: Substitutions,
}

impl Expander<'_> {
    fn expand_all(&mut self, path: &str, value: &mut Spanned<DeValue>) -> Result<()> {
        let offset = value.span().start;
        match value.get_mut() {
            DeValue::String(text) => {
                let expanded = expand(text)
                    .with_context(|| format!("{}: {path}", line_at(self.text, offset)))?;
                self.substitutions.record(text, &expanded);
                *text = expanded.into();
            }
            DeValue::Array(items) => {
                for item in items.iter_mut() {
                    self.expand_all(path, item)?;
                }
            }
            DeValue::Table(table) => {
                for (key, value) in table.iter_mut() {
                    self.expand_all(&format!("{path}.{}", key.get_ref()), value)?;
                }
            }
            _ => {}
        }
        Ok(())
    }
}

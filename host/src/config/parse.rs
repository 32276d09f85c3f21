//! From a file's bytes to its values, with `${NAME}` read from the environment.
//!
//! An error gives the line but never quotes it, since a line may hold a secret.

use std::{env, ops::Range};

use anyhow::{Context, Error, Result, anyhow, ensure};
use serde::de::DeserializeOwned;
use toml::{
    Spanned,
    de::{DeTable, DeValue, Deserializer},
};

pub(super) fn toml<T: DeserializeOwned>(bytes: &[u8]) -> Result<T> {
    let (text, charset, malformed) = encoding_rs::UTF_8.decode(bytes);
    let place =
        |span: Range<usize>| format!("line {}", 1 + text.bytes().take(span.start).filter(|&b| b == b'\n').count());
    let located = |error: toml::de::Error| match error.span() {
        Some(span) => anyhow!("{}: {}", place(span), error.message()),
        None => anyhow!("{}", error.message()),
    };
    let broken = text.find(char::REPLACEMENT_CHARACTER).unwrap_or_default();
    ensure!(!malformed, "{}: not valid {}; save the file as UTF-8", place(broken..broken), charset.name());

    let mut table = DeTable::parse(&text).map_err(located)?;
    for (_, value) in table.get_mut().iter_mut() {
        expand_all(value).map_err(|(span, error)| error.context(place(span)))?;
    }
    T::deserialize(Deserializer::from(table)).map_err(located)
}

/// Expands inside parsed strings, so that whatever a variable holds stays text.
fn expand_all(value: &mut Spanned<DeValue>) -> Result<(), (Range<usize>, Error)> {
    let span = value.span();
    match value.get_mut() {
        DeValue::String(text) => *text = expand(text).map_err(|error| (span, error))?.into(),
        DeValue::Array(items) => items.iter_mut().try_for_each(expand_all)?,
        DeValue::Table(table) => table.iter_mut().try_for_each(|(_, value)| expand_all(value))?,
        _ => {}
    }
    Ok(())
}

fn expand(mut text: &str) -> Result<String> {
    let mut expanded = String::new();
    while let Some((before, rest)) = text.split_once("${") {
        if let Some(before) = before.strip_suffix('$') {
            expanded.extend([before, "${"]);
            text = rest;
            continue;
        }
        let (name, after) =
            rest.split_once('}').context("${ has no closing }; write $${ for the characters themselves")?;
        let value = env::var(name).ok().with_context(|| format!("the environment variable {name} is not set"))?;
        expanded.extend([before, &value]);
        text = after;
    }
    Ok(expanded + text)
}

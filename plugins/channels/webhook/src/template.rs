//! Fills in a template's `{{name}}` placeholders. Each value is escaped to suit its position, so
//! that text from an event cannot change the structure of the body.

use andon_sdk::prelude::*;

use crate::redact::is_identifier;

#[derive(Clone, Copy)]
pub(crate) enum Format {
    Json,
    Form,
}

impl Format {
    /// A template that starts with `{` or `[` is JSON, and any other is a form.
    pub(crate) fn of(template: &str) -> Self {
        if template.trim_start().starts_with(['{', '[']) {
            Self::Json
        } else {
            Self::Form
        }
    }

    pub(crate) fn content_type(self) -> &'static str {
        match self {
            Self::Json => "application/json",
            Self::Form => "application/x-www-form-urlencoded",
        }
    }
}

/// Replaces each placeholder with what `lookup` returns for its name. It makes a single pass, so a
/// value that looks like a placeholder is left as it is.
pub(crate) fn render(
    template: &str,
    format: Format,
    lookup: impl Fn(&str) -> Option<String>,
) -> Result<String> {
    let mut body = String::new();
    let mut remaining = template;
    while let Some((literal, placeholder)) = remaining.split_once("{{") {
        let (name, rest) = placeholder
            .split_once("}}")
            .or_reject("the template has a {{ with no }}")?;
        let name = name.trim();
        let Some(value) = lookup(name) else {
            return reject(unknown_field_reason(name));
        };
        body.push_str(literal);
        let escaped = match format {
            Format::Form => form_urlencoded::byte_serialize(value.as_bytes()).collect(),
            Format::Json if ends_inside_string(&body) => json_string_contents(value),
            Format::Json => json_number_or_string(value),
        };
        body.push_str(&escaped);
        remaining = rest;
    }
    body.push_str(remaining);
    Ok(body)
}

fn unknown_field_reason(name: &str) -> String {
    if is_identifier(name) {
        format!("the template has the unknown field {name:?}")
    } else {
        // If a brace is missing, `name` is a stretch of the template, which may hold an API key.
        "the template has a {{ that is not followed by a field's name and }}".to_owned()
    }
}

/// Returns whether the start of a JSON text has opened a string and not yet closed it.
fn ends_inside_string(json: &str) -> bool {
    let without_escapes = json.replace(r"\\", "").replace(r#"\""#, "");
    let quotes = without_escapes.matches('"').count();
    quotes % 2 == 1
}

/// Escapes a value for a placeholder that stands between quotes.
fn json_string_contents(value: String) -> String {
    let quoted = Value::String(value).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

/// Writes a value for a placeholder that stands outside quotes.
fn json_number_or_string(value: String) -> String {
    match value.parse() {
        Ok(Value::Number(number)) => number.to_string(),
        _ => Value::String(value).to_string(),
    }
}

#[test]
fn a_value_stays_one_value_wherever_its_placeholder_stands() {
    const TEXT: &str = r#"\","b":{{count}}&c=1"#;
    let lookup = |name: &str| match name {
        "count" => Some("3".to_owned()),
        _ => Some(TEXT.to_owned()),
    };

    let template = r#"{"a":"<{{text}}>","bare":{{ text }},"n":{{count}}}"#;
    let json = render(template, Format::Json, lookup).unwrap();
    let expected = json!({ "a": format!("<{TEXT}>"), "bare": TEXT, "n": 3 });
    assert_eq!(json.parse::<Value>().unwrap(), expected);

    let form = render("a={{text}}&n={{count}}", Format::Form, lookup).unwrap();
    assert_eq!(form.matches(['&', '=']).count(), 3);
}

//! Replaces `${NAME}` in a string of the config with the environment's value.
//!
//! A variable that stands for the user or the password in a URL is percent-encoded, so that none of
//! its characters can end the password early or change the host.

use std::{
    borrow::Cow,
    env::{self, VarError},
    ops::Range,
};

use anyhow::{Context, Result, bail};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

/// Everything but the characters that RFC 3986 calls unreserved.
const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'.')
    .remove(b'_')
    .remove(b'~');
/// The characters that end the `user:password@host:port` part of a URL.
const AUTHORITY_ENDS: [char; 3] = ['/', '?', '#'];
/// The query parameters in which PostgreSQL and Redis URLs take a login.
const LOGIN_PARAMETERS: [&str; 3] = ["user=", "password=", "pass="];
/// Stands for a variable in a template's outline. It is a letter, so that a variable can be a URL's
/// scheme.
const PLACEHOLDER: char = 'x';

pub(super) fn expand(text: &str) -> Result<String> {
    Ok(Template::parse(text, read_variable)?.fill())
}

fn read_variable(name: &str) -> Result<String> {
    let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    match env::var(name) {
        Ok(value) => Ok(value),
        Err(VarError::NotUnicode(_)) => bail!("the environment variable {name} is not valid UTF-8"),
        Err(VarError::NotPresent) if is_plain => {
            bail!("the environment variable {name} is not set")
        }
        // This may be Spring's `${NAME:default}` or part of a password, so it is not quoted.
        Err(VarError::NotPresent) => {
            bail!(
                "${{…}} takes a variable's name alone, with no default; write $${{ for the characters themselves"
            )
        }
    }
}

/// A string split into what the file says and what the environment says.
#[derive(Default)]
struct Template {
    /// The text with one [`PLACEHOLDER`] for each variable. Only this decides where the parts of a
    /// URL are.
    outline: String,
    variables: Vec<Variable>,
}

struct Variable {
    /// Where its placeholder is in the outline.
    position: usize,
    value: String,
}

impl Template {
    fn parse(mut text: &str, read: impl Fn(&str) -> Result<String>) -> Result<Self> {
        let mut template = Self::default();
        while let Some((before, rest)) = text.split_once("${") {
            if let Some(before) = before.strip_suffix('$') {
                template.outline.extend([before, "${"]);
                text = rest;
                continue;
            }
            let (name, after) = rest
                .split_once('}')
                .context("${ has no closing }; write $${ for the characters themselves")?;
            template.outline.push_str(before);
            template.push_variable(read(name)?);
            text = after;
        }
        template.outline.push_str(text);
        Ok(template)
    }

    fn push_variable(&mut self, value: String) {
        // A variable that begins the URL, such as `amqp://andon`, says where the later ones stand.
        if self.outline.is_empty() && authority_start(&value).is_some() {
            self.outline = value;
            return;
        }
        self.variables.push(Variable {
            position: self.outline.len(),
            value,
        });
        self.outline.push(PLACEHOLDER);
    }

    fn fill(&self) -> String {
        let mut filled = String::new();
        let mut copied = 0;
        for variable in &self.variables {
            filled.push_str(&self.outline[copied..variable.position]);
            filled.push_str(&self.text_for(variable));
            copied = variable.position + PLACEHOLDER.len_utf8();
        }
        filled + &self.outline[copied..]
    }

    fn text_for(&self, Variable { position, value }: &Variable) -> String {
        if let Some(login) = self.login().filter(|login| login.contains(position)) {
            // With no colon in the file, as in `amqp://${LOGIN}@host`, the variable holds both user
            // and password.
            return match value.split_once(':') {
                Some((user, password)) if !self.outline[login].contains(':') => {
                    format!("{}:{}", encode(user), encode(password))
                }
                _ => encode(value),
            };
        }
        if self.is_in_login_parameter(*position) {
            encode(value)
        } else {
            value.clone()
        }
    }

    /// Where `user:password` is in the outline, if it is a URL that has them.
    fn login(&self) -> Option<Range<usize>> {
        let start = authority_start(&self.outline)?;
        let authority = self.outline[start..].split(AUTHORITY_ENDS).next()?;
        Some(start..start + authority.rfind('@')?)
    }

    fn is_in_login_parameter(&self, position: usize) -> bool {
        let before = &self.outline[..position];
        let Some((_, query)) = before.split_once('?') else {
            return false;
        };
        let parameter = query.rsplit('&').next().unwrap_or(query);
        authority_start(before).is_some()
            && LOGIN_PARAMETERS
                .iter()
                .any(|name| parameter.starts_with(name))
    }
}

/// The position after `scheme://`, if `text` begins so.
fn authority_start(text: &str) -> Option<usize> {
    let (scheme, _) = text.split_once("://")?;
    let is_scheme = scheme
        .trim_start()
        .chars()
        .all(|c| c.is_ascii_alphanumeric() || "+-.:".contains(c));
    is_scheme.then_some(scheme.len() + "://".len())
}

/// Percent-encodes a user or a password, unless that has been done already.
fn encode(value: &str) -> String {
    // URL parsers drop these, so a secret that was read from a file may end in a line break.
    let value = value.replace(['\t', '\r', '\n'], "");
    let plain = decode(&value).unwrap_or(Cow::Borrowed(&value));
    utf8_percent_encode(&plain, ESCAPED).to_string()
}

/// `None` if the value cannot be the result of percent-encoding a password, and so each `%` in it
/// is meant as written.
fn decode(value: &str) -> Option<Cow<'_, str>> {
    if value.contains(AUTHORITY_ENDS) {
        return None;
    }
    percent_decode_str(value)
        .decode_utf8()
        .ok()
        .filter(|plain| !plain.contains(char::is_control))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_login_is_encoded() {
        for (text, value, expected) in [
            (
                "amqp://me:${V}@host",
                "1/a#?@: %+温",
                "amqp://me:1%2Fa%23%3F%40%3A%20%25%2B%E6%B8%A9@host",
            ),
            ("amqp://${V}:pw@host", "a:b", "amqp://a%3Ab:pw@host"),
            ("amqp://${V}@host", "me:a:/", "amqp://me:a%3A%2F@host"),
            ("amqp://me:${V}@host", "a%2Fb%25", "amqp://me:a%2Fb%25@host"),
            ("amqp://me:${V}@host", "a%2Fb#", "amqp://me:a%252Fb%23@host"),
            ("amqp://me:${V}@host", "a%b2", "amqp://me:a%25b2@host"),
            ("amqp://me:${V}@host", "pw\n", "amqp://me:pw@host"),
            ("${START}:${V}@host", "a/b", "amqp://me:a%2Fb@host"),
            (
                "postgres://host/db?user=me&password=${V}",
                "a&b",
                "postgres://host/db?user=me&password=a%26b",
            ),
            ("${V}", "amqp://me:a%2Fb@host/v", "amqp://me:a%2Fb@host/v"),
            ("amqp://${V}", "me:pw@host:1/v", "amqp://me:pw@host:1/v"),
            (
                "amqp://me:pw@${V}/v",
                "[::1]:5672",
                "amqp://me:pw@[::1]:5672/v",
            ),
            ("https://${V}/@me", "host:1", "https://host:1/@me"),
            (
                "https://host?${V}&to=a@b",
                "a=1&b=2",
                "https://host?a=1&b=2&to=a@b",
            ),
            (
                "see http://me:${V}@host, $${V}",
                "a/b",
                "see http://me:a/b@host, ${V}",
            ),
        ] {
            let read =
                |name: &str| Ok(if name == "START" { "amqp://me" } else { value }.to_owned());
            assert_eq!(
                Template::parse(text, read).unwrap().fill(),
                expected,
                "{text} with {value}"
            );
        }
    }
}

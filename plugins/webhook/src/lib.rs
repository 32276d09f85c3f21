//! Posts alerts, signed, in a body that the operator lays out: for SMS gateways, mini-programs and the like.

use std::collections::BTreeMap;

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_status, sign};

const JSON: &str = "application/json";
const FORM: &str = "application/x-www-form-urlencoded";
const DEFAULT_TEMPLATE: &str =
    r#"{"id":"{{id}}","status":"{{status}}","tenant":"{{tenant}}","to":"{{to}}","text":"{{text}}"}"#;

struct Webhook;

impl Channel for Webhook {
    const GAP: Duration = Duration::from_millis(200);
    const PRIVATE: bool = true;

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let template = cx.setting("template")?.unwrap_or_else(|| DEFAULT_TEMPLATE.to_owned());
        let is_json = template.trim_start().starts_with(['{', '[']);
        let text = message.text(cx.setting("max_bytes")?.unwrap_or(4000), &[]);
        let body = fill(&template, is_json, |name| field(message, &text, name))?;

        let seconds = (cx.now_ms() / 1000).to_string();
        let mut request = http::Request::post(url).header("content-type", if is_json { JSON } else { FORM });
        request = request.header("x-andon-id", &message.id).header("x-andon-timestamp", &seconds);
        if let Some(secret) = cx.setting::<String>("secret")? {
            let signed = format!("{}.{seconds}.{body}", message.id);
            request = request.header("x-andon-signature", sign(&secret, signed.as_bytes())?);
        }
        let headers =
            cx.setting::<BTreeMap<String, String>>("headers").ok().or_reject("headers must be a table of strings")?;
        request.headers.extend(headers.unwrap_or_default());
        let response = cx.http(http::Request { body: body.into(), ..request })?;

        check_status(&response, "")?;
        let answer: Value = response.json().unwrap_or_default();
        for (pointer, wanted) in cx.setting::<BTreeMap<String, Value>>("success")?.unwrap_or_default() {
            if answer.pointer(&pointer) != Some(&wanted) {
                let found = describe(answer.pointer(&pointer).unwrap_or(&Value::Null));
                return retry(format_args!(
                    "the answer has {found} at {pointer}, which the setting success does not accept"
                ));
            }
        }
        Ok(())
    }
}

/// A gateway's words may repeat the key that it was sent, so only a code such as `45047` or `isv.LIMIT` is shown.
fn describe(found: &Value) -> String {
    match found {
        Value::String(text) if !is_code(text) => "a text".to_owned(),
        Value::Array(_) => "a list".to_owned(),
        Value::Object(_) => "an object".to_owned(),
        code => code.to_string(),
    }
}

fn is_code(text: &str) -> bool {
    let is_short_number = text.len() <= 7 && text.parse::<i32>().is_ok();
    is_short_number || is_word(text)
}

fn is_word(text: &str) -> bool {
    text.len() <= 40 && text.chars().all(|c| c.is_ascii_alphabetic() || c == '_' || c == '.')
}

fn field(message: &Message, text: &str, name: &str) -> Option<String> {
    let first = message.lines.first()?;
    Some(match name {
        "text" => text.to_owned(),
        "id" => message.id.clone(),
        "status" => message.status().to_lowercase(),
        "tenant" => message.tenant.clone(),
        "to" => message.to.iter().cloned().collect::<Vec<_>>().join(","),
        "count" => message.count.to_string(),
        "plugin" => first.plugin.clone(),
        "key" => first.key.clone(),
        "name" => first.name.clone(),
        _ => match name.strip_prefix("data.")?.split('.').fold(&message.data, |value, step| &value[step]) {
            Value::Null => String::new(),
            Value::String(text) => text.clone(),
            other => other.to_string(),
        },
    })
}

/// In one pass, so that a value which looks like a placeholder stays as it is.
fn fill(mut template: &str, is_json: bool, field: impl Fn(&str) -> Option<String>) -> Result<String> {
    let mut body = String::new();
    while let Some((before, rest)) = template.split_once("{{") {
        let (name, after) = rest.split_once("}}").or_reject("the template has a {{ with no }}")?;
        let name = name.trim();
        let value = match field(name) {
            Some(value) => value,
            None if is_word(name) => return reject(format_args!("the template has the unknown field {name:?}")),
            // After a missing brace, this is a stretch of the template, which may hold a key.
            None => return reject("the template has a {{ that is not followed by a field's name and }}"),
        };
        body.push_str(before);
        if !is_json {
            body.extend(form_urlencoded::byte_serialize(value.as_bytes()));
        } else if is_in_string(&body) {
            let quoted = Value::from(value).to_string();
            body.push_str(&quoted[1..quoted.len() - 1]);
        } else {
            body.push_str(&value.parse().ok().filter(Value::is_number).unwrap_or(value.into()).to_string());
        }
        template = after;
    }
    Ok(body + template)
}

/// Whether JSON that begins so has a string open.
fn is_in_string(json: &str) -> bool {
    json.replace(r"\\", "").replace(r#"\""#, "").matches('"').count() % 2 == 1
}

channel!(Webhook);

#[test]
fn a_value_stays_one_value_wherever_its_placeholder_stands() {
    let field = |name: &str| Some(if name == "count" { "3" } else { r#"\","b":{{count}}&c=1"# }.to_owned());
    let json = fill(r#"{"a":"<{{text}}>","bare":{{ text }},"n":{{count}}}"#, true, field).unwrap();
    let text = field("text").unwrap();
    assert_eq!(json.parse::<Value>().unwrap(), json!({ "a": format!("<{text}>"), "bare": text, "n": 3 }));
    assert_eq!(fill("a={{text}}&n={{count}}", false, field).unwrap().matches(['&', '=']).count(), 3);
}

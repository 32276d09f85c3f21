//! Posts alerts to any HTTP endpoint, such as an SMS gateway. The operator's template lays out the
//! body, and the request is signed if there is a secret.

mod redact;
mod template;

use std::collections::BTreeMap;

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_status, sign};

use self::template::Format;

const DEFAULT_MAX_BYTES: usize = 4000;
const DEFAULT_TEMPLATE: &str = concat!(
    r#"{"id":"{{id}}","status":"{{status}}","tenant":"{{tenant}}","#,
    r#""to":"{{to}}","text":"{{text}}"}"#,
);

struct Webhook;

impl Channel for Webhook {
    const GAP: Duration = Duration::from_millis(200);
    const PRIVATE: bool = true;

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let request = build_request(message, url, cx)?;
        let response = cx.http(request)?;
        check_status(&response, "")?;
        check_body(&response, cx)
    }
}

channel!(Webhook);

fn build_request(message: &Message, url: &str, cx: &Context) -> Result<http::Request> {
    let template = cx
        .setting("template")?
        .unwrap_or_else(|| DEFAULT_TEMPLATE.to_owned());
    let format = Format::of(&template);
    let max_bytes = cx.setting("max_bytes")?.unwrap_or(DEFAULT_MAX_BYTES);
    let text = message.text(max_bytes, &[]);
    let body = template::render(&template, format, |name| field_value(message, &text, name))?;

    let timestamp = (cx.now_ms() / 1000).to_string();
    let mut request = http::Request::post(url)
        .header("content-type", format.content_type())
        .header("x-andon-id", &message.id)
        .header("x-andon-timestamp", &timestamp);
    if let Some(secret) = cx.setting::<String>("secret")? {
        let payload = format!("{}.{timestamp}.{body}", message.id);
        request = request.header("x-andon-signature", sign(&secret, payload.as_bytes())?);
    }
    let Ok(headers) = cx.setting::<BTreeMap<String, String>>("headers") else {
        return reject("headers must be a table of strings");
    };
    request.headers.extend(headers.unwrap_or_default());
    request.body = body.into();
    Ok(request)
}

/// Returns the value for a template's `{{name}}`, or `None` if there is no field of that name.
fn field_value(message: &Message, text: &str, name: &str) -> Option<String> {
    let first_alert = message.lines.first()?;
    let value = match name {
        "text" => text.to_owned(),
        "id" => message.id.clone(),
        "status" => message.status().to_lowercase(),
        "tenant" => message.tenant.clone(),
        "to" => message.to.iter().cloned().collect::<Vec<_>>().join(","),
        "count" => message.count.to_string(),
        "plugin" => first_alert.plugin.clone(),
        "key" => first_alert.key.clone(),
        "name" => first_alert.name.clone(),
        _ => data_value(&message.data, name.strip_prefix("data.")?),
    };
    Some(value)
}

/// Returns the text at a path such as `machine.line`, which is empty if the data has nothing there.
fn data_value(data: &Value, path: &str) -> String {
    let mut value = data;
    for field in path.split('.') {
        value = &value[field];
    }
    match value {
        Value::Null => String::new(),
        Value::String(text) => text.clone(),
        other => other.to_string(),
    }
}

/// Checks the response's body against the setting `success`, which maps JSON pointers to the values
/// that must be there. Many gateways answer 200 to everything, and report failure in the body.
fn check_body(response: &http::Response, cx: &Context) -> Result {
    let body: Value = response.json().unwrap_or_default();
    let expectations: BTreeMap<String, Value> = cx.setting("success")?.unwrap_or_default();
    for (pointer, expected) in expectations {
        let actual = body.pointer(&pointer);
        if actual != Some(&expected) {
            let found = redact::describe(actual.unwrap_or(&Value::Null));
            return retry(format_args!(
                "the answer has {found} at {pointer}, which the setting success does not accept"
            ));
        }
    }
    Ok(())
}

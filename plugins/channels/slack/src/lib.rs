//! Pushes alerts to a Slack incoming webhook.

use andon_sdk::prelude::*;
use channel::{Channel, Escapes, Message, channel, check_status};

/// Leaves room for the mentions within the 4,000 characters that Slack advises.
const MAX_BYTES: usize = 3000;
const MAX_MENTIONS: usize = 35;
const ESCAPES: &Escapes = &[('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;")];

struct Slack;

impl Channel for Slack {
    const GAP: Duration = Duration::from_secs(1);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let mut text = message.text(MAX_BYTES, ESCAPES);
        for recipient in message.to.iter().take(MAX_MENTIONS) {
            text.push(' ');
            text.push_str(&mention(recipient));
        }
        let body = json!({
            "text": text,
            "mrkdwn": false,
            "unfurl_links": false,
            "unfurl_media": false,
        });
        let response = cx.http(http::Request::post(url).json(&body)?)?;

        let code = result_code(&response);
        let detail = code.map(|code| format!(" {code}")).unwrap_or_default();
        check_status(&response, &detail)?;
        if code != Some("ok") {
            return retry("the server did not answer ok");
        }
        Ok(())
    }
}

/// Returns Slack's markup for mentioning a recipient. The ID of a user group starts with `S`.
fn mention(recipient: &str) -> String {
    match recipient {
        "all" => "<!channel>".to_owned(),
        group if group.starts_with('S') => format!("<!subteam^{group}>"),
        user => format!("<@{user}>"),
    }
}

/// Returns the body if it is one of Slack's codes, such as `ok` or `channel_is_archived`. Any other
/// body may quote the URL, which is a secret, so it must stay out of errors.
fn result_code(response: &http::Response) -> Option<&str> {
    let body = str::from_utf8(&response.body).ok()?.trim();
    let is_one_word = body
        .bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte == b'_');
    (body.len() < 60 && is_one_word).then_some(body)
}

channel!(Slack);

//! Pushes alerts to a Slack incoming webhook.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_status};

/// With the mentions, under the 4,000 characters that Slack advises.
const MAX_BYTES: usize = 3000;
const MAX_MENTIONS: usize = 35;

struct Slack;

impl Channel for Slack {
    const GAP: Duration = Duration::from_secs(1);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let mut text = message.text(MAX_BYTES, &[('&', "&amp;"), ('<', "&lt;"), ('>', "&gt;")]);
        text.extend(message.to.iter().take(MAX_MENTIONS).map(|who| match who.as_str() {
            "all" => " <!channel>".to_owned(),
            group if group.starts_with('S') => format!(" <!subteam^{group}>"),
            user => format!(" <@{user}>"),
        }));
        let body = json!({ "text": text, "mrkdwn": false, "unfurl_links": false, "unfurl_media": false });
        let response = cx.http(http::Request::post(url).json(&body)?)?;

        // The answer is one word, such as `channel_is_archived`. Anything longer may quote the URL.
        let is_word =
            |word: &&str| word.len() < 60 && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'_');
        let word = str::from_utf8(&response.body).ok().map(str::trim).filter(is_word);
        check_status(&response, &word.map(|word| format!(" {word}")).unwrap_or_default())?;
        if word == Some("ok") { Ok(()) } else { retry("the server did not answer ok") }
    }
}

channel!(Slack);

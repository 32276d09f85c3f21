//! Pushes alerts to a Feishu group bot.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_code, sign};

/// The whole request may have 20 KB, and JSON can double the text.
const MAX_BYTES: usize = 7000;
const MAX_MENTIONS: usize = 50;
const CODES: [(i64, bool, &str); 5] = [
    (11_232, false, "too many messages"),
    (9499, true, "the request is not understood, or is too large"),
    (19_021, true, "the signature is refused: check the secret and the clock"),
    (19_022, true, "this IP address is not on the bot's list"),
    (19_024, true, "the message lacks the bot's keyword: put it in the setting prefix"),
];

struct Feishu;

impl Channel for Feishu {
    const GAP: Duration = Duration::from_millis(600);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        // Text acts on tags such as `<at>`, on `[links](…)` and on `**bold**`, and has no escape.
        let mut text = message.text(MAX_BYTES, &[('<', "＜"), ('(', "（"), (')', "）"), ('*', "＊")]);
        text.extend(message.to.iter().take(MAX_MENTIONS).map(|who| format!(" <at user_id=\"{who}\"></at>")));
        let mut body = json!({ "msg_type": "text", "content": { "text": text } });
        if let Some(secret) = cx.setting::<String>("secret")? {
            let seconds = cx.now_ms() / 1000;
            (body["timestamp"], body["sign"]) = (seconds.to_string().into(), signature(&secret, seconds)?.into());
        }
        check_code(&cx.http(http::Request::post(url).json(&body)?)?, "code", &CODES)
    }
}

fn signature(secret: &str, seconds: i64) -> Result<String> {
    sign(&format!("{seconds}\n{secret}"), b"")
}

channel!(Feishu);

#[test]
fn the_signature_is_keyed_by_the_time_and_the_secret() {
    assert_eq!(signature("SECexample", 1_700_000_000).unwrap(), "giaCP81WKcKmxS0uSLlrqVVwRIDJGES6GpFgEr4g4C4=");
}

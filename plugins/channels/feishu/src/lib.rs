//! Pushes alerts to a Feishu group bot.

use andon_sdk::prelude::*;
use channel::{Channel, Escapes, KnownCode, Message, channel, check_code, sign};

/// Feishu limits the whole request to 20 KB, and escaping for JSON can double the text's size.
const MAX_BYTES: usize = 7000;
const MAX_MENTIONS: usize = 50;
/// Feishu acts on tags such as `<at>`, on `[links](…)` and on `**bold**`, even in plain text. It
/// has no way to escape them, so these characters become their full-width forms.
const ESCAPES: &Escapes = &[('<', "＜"), ('(', "（"), (')', "）"), ('*', "＊")];
const KNOWN_CODES: &[KnownCode] = &[
    KnownCode::transient(11_232, "too many messages"),
    KnownCode::permanent(9499, "the request is not understood, or is too large"),
    KnownCode::permanent(
        19_021,
        "the signature is refused: check the secret and the clock",
    ),
    KnownCode::permanent(19_022, "this IP address is not on the bot's list"),
    KnownCode::permanent(
        19_024,
        "the message lacks the bot's keyword: put it in the setting prefix",
    ),
];

struct Feishu;

impl Channel for Feishu {
    const GAP: Duration = Duration::from_millis(600);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let mut text = message.text(MAX_BYTES, ESCAPES);
        for recipient in message.to.iter().take(MAX_MENTIONS) {
            text.push_str(&format!(" <at user_id=\"{recipient}\"></at>"));
        }
        let mut body = json!({ "msg_type": "text", "content": { "text": text } });
        if let Some(secret) = cx.setting::<String>("secret")? {
            let seconds = cx.now_ms() / 1000;
            body["timestamp"] = seconds.to_string().into();
            body["sign"] = signature(&secret, seconds)?.into();
        }
        let response = cx.http(http::Request::post(url).json(&body)?)?;
        check_code(&response, "code", KNOWN_CODES)
    }
}

/// Feishu uses the time and the secret together as the key, and signs an empty message.
fn signature(secret: &str, seconds: i64) -> Result<String> {
    sign(&format!("{seconds}\n{secret}"), b"")
}

channel!(Feishu);

#[test]
fn the_signature_is_keyed_by_the_time_and_the_secret() {
    assert_eq!(
        signature("SECexample", 1_700_000_000).unwrap(),
        "giaCP81WKcKmxS0uSLlrqVVwRIDJGES6GpFgEr4g4C4="
    );
}

//! Pushes alerts to a WeCom group robot.

use andon_sdk::prelude::*;
use channel::{Channel, Escapes, KnownCode, Message, channel, check_code, is_mobile};

const MAX_BYTES: usize = 2048;
/// WeCom acts on `<@user>` and `<a href>`, even in plain text. It has no way to escape them, so
/// these characters become their full-width forms.
const ESCAPES: &Escapes = &[('<', "＜"), ('@', "＠")];
const KNOWN_CODES: &[KnownCode] = &[
    KnownCode::transient(-1, "WeCom is busy"),
    KnownCode::transient(45_009, "too many messages"),
    KnownCode::permanent(40_058, "the message is too long"),
    KnownCode::permanent(93_000, "there is no such webhook"),
];

struct WeCom;

impl Channel for WeCom {
    const GAP: Duration = Duration::from_secs(3);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let people = message.to.iter().map(|recipient| match recipient.as_str() {
            "all" => "@all",
            person => person,
        });
        let (mobiles, users): (Vec<_>, Vec<_>) = people.partition(|person| is_mobile(person));
        let body = json!({
            "msgtype": "text",
            "text": {
                "content": message.text(MAX_BYTES, ESCAPES),
                "mentioned_list": users,
                "mentioned_mobile_list": mobiles,
            },
        });
        let response = cx.http(http::Request::post(url).json(&body)?)?;
        check_code(&response, "errcode", KNOWN_CODES)
    }
}

channel!(WeCom);

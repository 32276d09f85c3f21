//! Pushes alerts to a DingTalk group robot.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_code, sign};

const MAX_BYTES: usize = 8000;
const MAX_MENTIONS: usize = 50;
const CODES: [(i64, bool, &str); 15] = [
    (-1, false, "DingTalk is busy"),
    (130_101, false, "too many messages"),
    (410_100, false, "too many messages"),
    (
        310_000,
        true,
        "the robot's security settings refuse it: check the secret, the keyword, the IP list and the clock",
    ),
    (40_035, true, "the request is not understood"),
    (43_004, true, "the request is not understood"),
    (400_013, true, "the group is gone"),
    (400_101, true, "there is no such access token"),
    (400_102, true, "the robot is turned off"),
    (400_105, true, "the message type is not supported"),
    (400_106, true, "there is no such robot"),
    (430_101, true, "the content is refused"),
    (430_102, true, "the content is refused"),
    (430_103, true, "the content is refused"),
    (430_104, true, "the content is refused"),
];

struct DingTalk;

impl Channel for DingTalk {
    const GAP: Duration = Duration::from_secs(3);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let url = match cx.setting::<String>("secret")? {
            Some(secret) => signed(url, &secret, cx.now_ms())?,
            None => url.to_owned(),
        };
        let people = message.to.iter().filter(|who| *who != "all").take(MAX_MENTIONS);
        let (mobiles, users): (Vec<_>, Vec<_>) = people.partition(|who| channel::is_mobile(who));
        let body = json!({
            "msgtype": "text",
            "msgUuid": message.id,
            "text": { "content": message.text(MAX_BYTES, &[('@', "＠")]) },
            "at": { "atMobiles": mobiles, "atUserIds": users, "isAtAll": message.to.contains("all") },
        });
        check_code(&cx.http(http::Request::post(url).json(&body)?)?, "errcode", &CODES)
    }
}

fn signed(url: &str, secret: &str, now_ms: i64) -> Result<String> {
    let signature = sign(secret, format!("{now_ms}\n{secret}").as_bytes())?;
    let signature: String = form_urlencoded::byte_serialize(signature.as_bytes()).collect();
    Ok(format!("{url}{}timestamp={now_ms}&sign={signature}", if url.contains('?') { '&' } else { '?' }))
}

channel!(DingTalk);

#[test]
fn the_signature_is_keyed_by_the_secret_and_encoded_once() {
    let url = signed("u?access_token=t", "SECexample", 1_700_000_000_000).unwrap();
    assert_eq!(url, "u?access_token=t&timestamp=1700000000000&sign=uroalHrWHORz59talE1o26b8HuX2kOp8WlAN91F9Pj0%3D");
}

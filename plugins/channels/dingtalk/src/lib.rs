//! Pushes alerts to a DingTalk group robot.

use andon_sdk::prelude::*;
use channel::{Channel, Escapes, KnownCode, Message, channel, check_code, is_mobile, sign};

const MAX_BYTES: usize = 8000;
const MAX_MENTIONS: usize = 50;
/// Text from an event must not mention anyone, so its `@` becomes the full-width form.
const ESCAPES: &Escapes = &[('@', "＠")];
const KNOWN_CODES: &[KnownCode] = &[
    KnownCode::transient(-1, "DingTalk is busy"),
    KnownCode::transient(130_101, "too many messages"),
    KnownCode::transient(410_100, "too many messages"),
    KnownCode::permanent(
        310_000,
        "the robot's security settings refuse it: \
         check the secret, the keyword, the IP list and the clock",
    ),
    KnownCode::permanent(40_035, "the request is not understood"),
    KnownCode::permanent(43_004, "the request is not understood"),
    KnownCode::permanent(400_013, "the group is gone"),
    KnownCode::permanent(400_101, "there is no such access token"),
    KnownCode::permanent(400_102, "the robot is turned off"),
    KnownCode::permanent(400_105, "the message type is not supported"),
    KnownCode::permanent(400_106, "there is no such robot"),
    KnownCode::permanent(430_101, "the content is refused"),
    KnownCode::permanent(430_102, "the content is refused"),
    KnownCode::permanent(430_103, "the content is refused"),
    KnownCode::permanent(430_104, "the content is refused"),
];

struct DingTalk;

impl Channel for DingTalk {
    const GAP: Duration = Duration::from_secs(3);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let url = match cx.setting::<String>("secret")? {
            Some(secret) => signed_url(url, &secret, cx.now_ms())?,
            None => url.to_owned(),
        };
        let people = message
            .to
            .iter()
            .filter(|recipient| *recipient != "all")
            .take(MAX_MENTIONS);
        let (mobiles, users): (Vec<_>, Vec<_>) = people.partition(|person| is_mobile(person));
        let body = json!({
            "msgtype": "text",
            "msgUuid": message.id,
            "text": { "content": message.text(MAX_BYTES, ESCAPES) },
            "at": {
                "atMobiles": mobiles,
                "atUserIds": users,
                "isAtAll": message.to.contains("all"),
            },
        });
        let response = cx.http(http::Request::post(url).json(&body)?)?;
        check_code(&response, "errcode", KNOWN_CODES)
    }
}

/// Adds the timestamp and the signature that a robot with a secret requires.
fn signed_url(url: &str, secret: &str, now_ms: i64) -> Result<String> {
    let signature = sign(secret, format!("{now_ms}\n{secret}").as_bytes())?;
    let encoded: String = form_urlencoded::byte_serialize(signature.as_bytes()).collect();
    let separator = if url.contains('?') { '&' } else { '?' };
    Ok(format!("{url}{separator}timestamp={now_ms}&sign={encoded}"))
}

channel!(DingTalk);

#[test]
fn the_signature_is_keyed_by_the_secret_and_encoded_once() {
    let url = signed_url("u?access_token=t", "SECexample", 1_700_000_000_000).unwrap();
    let signature = "uroalHrWHORz59talE1o26b8HuX2kOp8WlAN91F9Pj0%3D";
    assert_eq!(
        url,
        format!("u?access_token=t&timestamp=1700000000000&sign={signature}")
    );
}

//! Pushes alerts to a WeCom group robot.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_code, is_mobile};

const MAX_BYTES: usize = 2048;
const CODES: [(i64, bool, &str); 4] = [
    (-1, false, "WeCom is busy"),
    (45_009, false, "too many messages"),
    (40_058, true, "the message is too long"),
    (93_000, true, "there is no such webhook"),
];

struct WeCom;

impl Channel for WeCom {
    const GAP: Duration = Duration::from_secs(3);

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let people = message.to.iter().map(|who| if who == "all" { "@all" } else { who });
        let (mobiles, users): (Vec<_>, Vec<_>) = people.partition(|who| is_mobile(who));
        // Even plain text acts on `<@user>` and `<a href>`, and has no escape.
        let content = message.text(MAX_BYTES, &[('<', "＜"), ('@', "＠")]);
        let text = json!({ "content": content, "mentioned_list": users, "mentioned_mobile_list": mobiles });
        let request = http::Request::post(url).json(&json!({ "msgtype": "text", "text": text }))?;
        check_code(&cx.http(request)?, "errcode", &CODES)
    }
}

channel!(WeCom);

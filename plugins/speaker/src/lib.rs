//! Posts alerts to a speech endpoint, to be read out on the shop floor.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel, check_status};

/// Of a digest, only the title is read.
const MAX_BYTES: usize = 300;
/// So many digits are an order's or a machine's number, and not an amount.
const LONG_DIGITS: usize = 5;
/// A speech engine may read SSML, and takes `[…]` for a command.
const SILENT: [(char, &str); 5] = [('<', " "), ('>', " "), ('&', " "), ('[', ""), (']', ",")];

struct Speaker;

impl Channel for Speaker {
    const GAP: Duration = Duration::from_secs(3);
    const PRIVATE: bool = true;

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        let digits: Vec<char> = cx.setting::<String>("digits")?.as_deref().unwrap_or("0123456789").chars().collect();
        let digits = digits.try_into().ok().or_reject("the setting digits must have ten characters, for 0 to 9")?;
        let text = spell(&message.title(MAX_BYTES, &SILENT), digits);
        let body =
            json!({ "id": message.id, "text": text, "status": message.status().to_lowercase(), "to": message.to });
        check_status(&cx.http(http::Request::post(url).json(&body)?)?, "")
    }
}

fn spell(text: &str, digits: [char; 10]) -> String {
    let characters: Vec<char> = text.chars().collect();
    let runs = characters.chunk_by(|one, next| one.is_ascii_digit() == next.is_ascii_digit());
    let spelled = |run: &[char]| match run.iter().map(|digit| digit.to_digit(10)).collect::<Option<Vec<_>>>() {
        Some(number) if number.len() >= LONG_DIGITS => {
            number.iter().map(|digit| digits[*digit as usize].to_string()).collect::<Vec<_>>().join(" ")
        }
        _ => run.iter().collect(),
    };
    runs.map(spelled).collect()
}

channel!(Speaker);

#[test]
fn only_long_numbers_are_spelled() {
    let digits = ['零', '幺', '二', '三', '四', '五', '六', '七', '八', '九'];
    assert_eq!(spell("工单WO-20271 at 212.5 °C, 1030件", digits), "工单WO-二 零 二 七 幺 at 212.5 °C, 1030件");
}

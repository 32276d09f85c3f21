//! Posts alerts to a speech endpoint, to be read out on the shop floor.

use andon_sdk::prelude::*;
use channel::{Channel, Escapes, Message, channel, check_status};

const MAX_BYTES: usize = 300;
/// A number this long is taken for an order's or a machine's number, and not for an amount.
const MIN_DIGITS_TO_SPELL: usize = 5;
/// A speech engine may act on SSML markup, and may take `[…]` for a command.
const ESCAPES: &Escapes = &[('<', " "), ('>', " "), ('&', " "), ('[', ""), (']', ",")];

struct Speaker;

impl Channel for Speaker {
    const GAP: Duration = Duration::from_secs(3);
    const PRIVATE: bool = true;

    fn send(message: &Message, url: &str, cx: &mut Context) -> Result {
        // A whole digest would take too long to read out, so only its title is sent.
        let title = message.title(MAX_BYTES, ESCAPES);
        let text = spell_long_numbers(&title, digit_names(cx)?);
        let body = json!({
            "id": message.id,
            "text": text,
            "status": message.status().to_lowercase(),
            "to": message.to,
        });
        let response = cx.http(http::Request::post(url).json(&body)?)?;
        check_status(&response, "")
    }
}

/// Returns the character to say for each digit from 0 to 9.
fn digit_names(cx: &Context) -> Result<[char; 10]> {
    let setting: Option<String> = cx.setting("digits")?;
    let names: Vec<char> = setting.as_deref().unwrap_or("0123456789").chars().collect();
    names
        .try_into()
        .ok()
        .or_reject("the setting digits must have ten characters, for 0 to 9")
}

/// Puts spaces between the digits of each long number, so that it is read digit by digit.
fn spell_long_numbers(text: &str, digit_names: [char; 10]) -> String {
    let characters: Vec<char> = text.chars().collect();
    let mut output = String::new();
    // Each run is either all digits or has none.
    for run in characters.chunk_by(|a, b| a.is_ascii_digit() == b.is_ascii_digit()) {
        let digits: Vec<u32> = run.iter().filter_map(|c| c.to_digit(10)).collect();
        if digits.len() < MIN_DIGITS_TO_SPELL {
            output.extend(run);
            continue;
        }
        let names: Vec<String> = digits
            .iter()
            .map(|&digit| digit_names[digit as usize].to_string())
            .collect();
        output.push_str(&names.join(" "));
    }
    output
}

channel!(Speaker);

#[test]
fn only_long_numbers_are_spelled() {
    let digits = ['零', '幺', '二', '三', '四', '五', '六', '七', '八', '九'];
    let spoken = spell_long_numbers("工单WO-20271 at 212.5 °C, 1030件", digits);
    assert_eq!(spoken, "工单WO-二 零 二 七 幺 at 212.5 °C, 1030件");
}

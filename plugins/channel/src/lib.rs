//! What the alert channels share. A channel says how to send one [`Message`], and [`channel!`] does the rest.
//!
//! An alert joins a digest. When the digest is due, at once unless there is a storm, it becomes a message
//! with a timer of its own. So each message is retried, and at worst is a dead letter, by itself.
//! All this happens in the lane of the alert's tenant and level, so no level waits for another.

mod digest;
mod message;
mod settings;

use andon_sdk::prelude::*;
use base64::prelude::*;
use hmac::{Hmac, Mac};

pub use self::{
    digest::{on_alert, on_digest_due},
    message::{Line, Message},
};

pub trait Channel {
    /// The least time between two messages to one address that the service allows.
    const GAP: Duration;
    /// Whether a message reaches only its recipients. In a group chat they are only mentioned.
    const PRIVATE: bool = false;

    /// Where this tenant's messages go. An empty address means nowhere.
    fn address(cx: &Context) -> Result<String> {
        cx.setting("url")?.or_reject(format_args!("the setting url is missing for the tenant {:?}", cx.tenant()))
    }

    fn send(message: &Message, address: &str, cx: &mut Context) -> Result;
}

/// Exports a [`Channel`] as a plugin.
#[macro_export]
macro_rules! channel {
    ($channel:ty) => {
        ::andon_sdk::handlers! {
            // Long enough to outlast DingTalk's ten minutes of throttling.
            defaults { retry = ["1s", "10s", "1m", "5m", "10m", "30m", "1h"] }
            ::andon_sdk::EventId::ALERT_CHANGED => $crate::on_alert::<$channel>,
            ::andon_sdk::Timer("digest") => $crate::on_digest_due,
            ::andon_sdk::Timer("send") => $crate::on_send::<$channel>,
        }
    };
}

pub fn on_send<C: Channel>(message: Message, cx: &mut Context) -> Result {
    let address = C::address(cx)?;
    // Alarms have half of what the service allows to themselves, and a twentieth is kept spare.
    let shares = if message.level == Level::Alarm { 2.1 } else { 4.2 };
    cx.pace(&format!("{:?} {address}", message.level), C::GAP.mul_f64(shares))?;
    C::send(&message, &address, cx)
}

/// Whether a recipient is a phone number, with 11 digits as in China or with a country code, and not a user's ID.
pub fn is_mobile(who: &str) -> bool {
    who.starts_with('+') || (who.len() == 11 && who.bytes().all(|byte| byte.is_ascii_digit()))
}

/// HMAC-SHA256, in Base64.
pub fn sign(key: &str, message: &[u8]) -> Result<String> {
    let mac = Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).or_reject("the secret is no key")?;
    Ok(BASE64_STANDARD.encode(mac.chain_update(message).finalize().into_bytes()))
}

/// Reads an answer whose result is a number in its body. 0 is success, if the status is 2xx too.
///
/// `meanings` has the codes that are known, each with whether it is final. A server's own words are
/// left out of the error, since they may quote the URL.
pub fn check_code(response: &http::Response, field: &str, meanings: &[(i64, bool, &str)]) -> Result {
    if (300..400).contains(&response.status) {
        return check_status(response, "");
    }
    let body: Value = response.json().unwrap_or_default();
    let code = body[field].as_i64().or_else(|| body[field].as_str()?.parse().ok());
    match (code, meanings.iter().find(|(known, ..)| Some(*known) == code)) {
        (Some(0), _) => check_status(response, ""),
        (_, Some((code, true, meaning))) => reject(format_args!("{field} {code}: {meaning}")),
        (_, Some((code, false, meaning))) => retry(format_args!("{field} {code}: {meaning}")),
        (Some(code), None) => retry(format_args!("{field} {code}")),
        (None, None) => retry(format_args!("the server answered {} with no {field}", response.status)),
    }
}

/// Reads an answer whose result is its status, and keeps to a `Retry-After` in seconds.
pub fn check_status(response: &http::Response, detail: &str) -> Result {
    let after = response.header("retry-after").and_then(|seconds| seconds.trim().parse().ok());
    match (response.status, after) {
        (200..300, _) => Ok(()),
        (status @ 300..400, _) => {
            reject(format_args!("the server answered {status}, a redirect that would lose the message: check the url"))
        }
        (429, Some(seconds)) => defer(Duration::from_secs(seconds)),
        (status @ (408 | 425 | 429 | 500..), _) => retry(format_args!("the server answered {status}{detail}")),
        (status, _) => reject(format_args!("the server answered {status}{detail}")),
    }
}

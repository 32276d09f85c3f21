//! What the alert channels share. A channel implements [`Channel`], which says how to send one
//! [`Message`], and [`channel!`] makes a plugin of it.
//!
//! An alert reaches people in two steps:
//!
//! 1. [`on_alert`] adds it to a digest. The digest is due at once, unless a message went out
//!    shortly before. Then it waits for the quiet period to end, and collects more alerts.
//! 2. [`on_digest_due`] moves the digest's message to a timer of its own, on which [`on_send`]
//!    sends it. So each message is retried, and at worst becomes a dead letter, by itself.
//!
//! The key of an alert's event is its level. Each tenant and level thus has its own digests and its
//! own lane, and a flood of notices does not hold up an alarm.

mod digest;
mod message;
mod response;
mod settings;
mod text;

use andon_sdk::prelude::*;
use base64::prelude::*;
use hmac::{Hmac, Mac};

pub use self::{
    digest::{on_alert, on_digest_due},
    message::{Line, Message},
    response::{KnownCode, check_code, check_status},
    text::Escapes,
};

/// A service that delivers messages to people, such as a chat robot or a mail server.
pub trait Channel {
    /// The shortest time that the service allows between two messages to one address.
    const GAP: Duration;

    /// Whether a message reaches only its recipients, as mail does. If so, each set of recipients
    /// has its own digest. In a group chat everyone reads it, and recipients are only mentioned.
    const PRIVATE: bool = false;

    /// Returns where this tenant's messages go. If the address is empty, none are sent.
    fn address(cx: &Context) -> Result<String> {
        let url = cx.setting("url")?;
        url.or_reject(format_args!(
            "the setting url is missing for the tenant {:?}",
            cx.tenant()
        ))
    }

    /// Sends one message. If it asks for a retry, it is later called again with the same message.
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

/// Sends a message, or defers it if that would exceed the service's rate limit.
pub fn on_send<C: Channel>(message: Message, cx: &mut Context) -> Result {
    /// Keeps the rate about 5% under the service's limit.
    const SAFETY_MARGIN: f64 = 1.05;

    let address = C::address(cx)?;
    // Each level is paced by itself, so that lesser alerts cannot use up the alarms' allowance.
    let share_of_rate = match message.level {
        Level::Alarm => 0.5,
        Level::Warning | Level::Notice => 0.25,
    };
    let interval = C::GAP.mul_f64(SAFETY_MARGIN / share_of_rate);
    cx.pace(&format!("{:?} {address}", message.level), interval)?;
    C::send(&message, &address, cx)
}

/// Returns whether a recipient is a phone number and not a user's ID. A phone number starts with a
/// country code, or has 11 digits as in China.
pub fn is_mobile(recipient: &str) -> bool {
    let is_all_digits = recipient.bytes().all(|byte| byte.is_ascii_digit());
    recipient.starts_with('+') || (recipient.len() == 11 && is_all_digits)
}

/// Returns the HMAC-SHA256 of `message`, in Base64.
pub fn sign(key: &str, message: &[u8]) -> Result<String> {
    let mut mac =
        Hmac::<sha2::Sha256>::new_from_slice(key.as_bytes()).or_reject("the secret is no key")?;
    mac.update(message);
    Ok(BASE64_STANDARD.encode(mac.finalize().into_bytes()))
}

//! Collects alerts into digests, so that a storm of alerts becomes a few messages.
//!
//! Each message is followed by a quiet period, whose alerts go into the next message. While a storm
//! lasts, the period grows by exponential backoff.

use std::collections::BTreeSet;

use andon_sdk::prelude::*;
use sha2::{Digest as _, Sha256};

use crate::{Channel, Message, settings};

const MIN_QUIET_MS: i64 = 5000;
const MAX_QUIET_MS: i64 = 60_000;
const BACKOFF_FACTOR: i64 = 3;

/// This is stored as state, so a new version must still read these fields by their names.
#[derive(Default, Serialize, Deserialize)]
struct Digest {
    /// The alerts collected so far. While there are any, the digest's timer is set.
    message: Option<Message>,
    /// The length of the latest quiet period.
    quiet_ms: i64,
    /// The end of the latest quiet period.
    quiet_until_ms: i64,
}

/// Adds an alert to its digest, if the channel's settings accept it.
pub fn on_alert<C: Channel>(alert: AlertReport, cx: &mut Context) -> Result {
    if !settings::accepts(&alert, cx)? || C::address(cx)?.is_empty() {
        return Ok(());
    }
    let recipients = settings::recipients(&alert, cx)?;
    let name = digest_name::<C>(&recipients);
    let mut digest: Digest = cx.get(&name)?.unwrap_or_default();
    if digest.message.is_none() {
        // The upper bound keeps a clock that was set back from delaying the message any further.
        let wait_ms = (digest.quiet_until_ms - cx.now_ms()).clamp(0, MAX_QUIET_MS);
        let wait = Duration::from_millis(wait_ms.cast_unsigned());
        cx.set_timer(&name, wait, &name)?;
    }
    let prefix = cx.setting("prefix")?.unwrap_or_else(|| "Andon".to_owned());
    let message = digest
        .message
        .get_or_insert_with(|| Message::new(cx.uid(), prefix, &alert));
    cx.carry(&alert, &send_timer_name(message));
    message.add(alert, recipients);
    cx.set(&name, &digest)
}

/// Queues a digest's message for sending, and starts the next quiet period.
pub fn on_digest_due(name: String, cx: &mut Context) -> Result {
    let digest: Digest = cx.get(&name)?.unwrap_or_default();
    let Some(message) = &digest.message else {
        return Ok(());
    };
    cx.set_timer(&send_timer_name(message), Duration::ZERO, message)?;

    // A storm is over once a further quiet period has gone by with nothing to send.
    let now_ms = cx.now_ms();
    let storm_continues = now_ms < digest.quiet_until_ms + digest.quiet_ms;
    let quiet_ms = if storm_continues {
        MAX_QUIET_MS.min(BACKOFF_FACTOR * digest.quiet_ms)
    } else {
        MIN_QUIET_MS
    };
    let next = Digest {
        message: None,
        quiet_ms,
        quiet_until_ms: now_ms + quiet_ms,
    };
    cx.set(&name, &next)
}

/// Returns the name of a digest's state and of its timer. The recipients are hashed because a name
/// has at most 255 bytes.
fn digest_name<C: Channel>(recipients: &BTreeSet<String>) -> String {
    if C::PRIVATE {
        let hash = Sha256::digest(json!(recipients).to_string());
        format!("digest/{hash:.16x}")
    } else {
        "digest".to_owned()
    }
}

fn send_timer_name(message: &Message) -> String {
    format!("send/{}", message.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Logs the second, the level and the size of each message in place of sending it.
    struct Logged;

    impl Channel for Logged {
        const GAP: Duration = Duration::from_secs(3);

        fn send(message: &Message, _: &str, cx: &mut Context) -> Result {
            let second = cx.now_ms() / 1000;
            let line = format!("{second} {:?} {}", message.level, message.count);
            cx.log(LogLevel::Info, line);
            Ok(())
        }
    }

    crate::channel!(Logged);

    /// Raises an alert, lets `wait_ms` pass, and returns the messages sent meanwhile.
    fn raise(host: &mut test::Host, level: &str, wait_ms: u64) -> Vec<String> {
        let alert = json!({
            "uid": "u",
            "plugin": "p",
            "tenant": "",
            "name": "hot",
            "level": level,
            "text": "",
            "to": [],
            "data": null,
            "raised_at": "",
        });
        host.send(EventId::ALERT_CHANGED, level, alert).done();
        let runs = host.advance(Duration::from_millis(wait_ms));
        runs.iter().flat_map(|run| run.logs().to_vec()).collect()
    }

    #[test]
    fn a_thousand_notices_in_a_minute_are_four_messages_and_hold_up_no_alarm() {
        let mut host = test::Host::new(plugin()).setting("url", "u");
        let mut sent = Vec::new();
        for _ in 0..1000 {
            sent.extend(raise(&mut host, "notice", 60));
        }
        sent.extend(raise(&mut host, "alarm", 600_000));
        assert_eq!(
            sent,
            [
                "0 Notice 1",
                "12 Notice 83",
                "25 Notice 250",
                "60 Alarm 1",
                "65 Notice 666"
            ]
        );
        assert_eq!(raise(&mut host, "notice", 0), ["660 Notice 1"]);
    }
}

//! Gathers alerts while a channel keeps quiet. The longer a storm lasts, the longer the quiet.

use andon_sdk::prelude::*;
use sha2::{Digest as _, Sha256};

use crate::{Channel, Message, settings};

const FIRST_QUIET_MS: i64 = 5000;
const LONGEST_QUIET_MS: i64 = 60_000;

#[derive(Default, Serialize, Deserialize)]
struct Digest {
    message: Option<Message>,
    quiet_ms: i64,
    quiet_until_ms: i64,
}

pub fn on_alert<C: Channel>(alert: AlertReport, cx: &mut Context) -> Result {
    if !settings::wants(&alert, cx)? || C::address(cx)?.is_empty() {
        return Ok(());
    }
    let to = settings::recipients(&alert, cx)?;
    let name = match C::PRIVATE {
        true => format!("digest/{:.16x}", Sha256::digest(json!(to).to_string())),
        false => "digest".to_owned(),
    };
    let mut digest: Digest = cx.get(&name)?.unwrap_or_default();
    if digest.message.is_none() {
        let wait_ms = (digest.quiet_until_ms - cx.now_ms()).clamp(0, LONGEST_QUIET_MS);
        cx.set_timer(&name, Duration::from_millis(wait_ms.cast_unsigned()), &name)?;
    }
    let prefix = cx.setting("prefix")?.unwrap_or_else(|| "Andon".to_owned());
    let message = digest.message.get_or_insert_with(|| Message::new(cx.uid(), prefix, &alert));
    cx.carry(&alert, &send_timer(message));
    message.add(alert, to);
    cx.set(&name, &digest)
}

pub fn on_digest_due(name: String, cx: &mut Context) -> Result {
    let Digest { message, quiet_ms, quiet_until_ms } = cx.get(&name)?.unwrap_or_default();
    let Some(message) = message else { return Ok(()) };
    cx.set_timer(&send_timer(&message), Duration::ZERO, &message)?;
    let storm = cx.now_ms() < quiet_until_ms + quiet_ms;
    let quiet_ms = if storm { LONGEST_QUIET_MS.min(3 * quiet_ms) } else { FIRST_QUIET_MS };
    cx.set(&name, &Digest { message: None, quiet_ms, quiet_until_ms: cx.now_ms() + quiet_ms })
}

fn send_timer(message: &Message) -> String {
    format!("send/{}", message.id)
}

#[cfg(test)]
mod tests {
    use super::*;

    struct Logged;

    impl Channel for Logged {
        const GAP: Duration = Duration::from_secs(3);

        fn send(message: &Message, _: &str, cx: &mut Context) -> Result {
            cx.log(LogLevel::Info, format_args!("{} {:?} {}", cx.now_ms() / 1000, message.level, message.count));
            Ok(())
        }
    }

    crate::channel!(Logged);

    fn raise(host: &mut test::Host, level: &str, then_ms: u64) -> Vec<String> {
        let alert = json!({
            "uid": "u", "plugin": "p", "tenant": "", "name": "hot", "level": level, "text": "", "to": [], "data": null, "raised_at": "",
        });
        host.send(EventId::ALERT_CHANGED, level, alert).done();
        host.advance(Duration::from_millis(then_ms)).iter().flat_map(|run| run.logs().to_vec()).collect()
    }

    #[test]
    fn a_thousand_notices_in_a_minute_are_four_messages_and_hold_up_no_alarm() {
        let mut host = test::Host::new(plugin()).setting("url", "u");
        let mut sent: Vec<_> = (0..1000).flat_map(|_| raise(&mut host, "notice", 60)).collect();
        sent.extend(raise(&mut host, "alarm", 600_000));
        assert_eq!(sent, ["0 Notice 1", "12 Notice 83", "25 Notice 250", "60 Alarm 1", "65 Notice 666"]);
        assert_eq!(raise(&mut host, "notice", 0), ["660 Notice 1"]);
    }
}

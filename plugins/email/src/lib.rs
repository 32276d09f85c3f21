//! Sends alerts by mail, through the server in `allow_mail`.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel};

const MAX_SUBJECT_BYTES: usize = 200;
const MAX_BYTES: usize = 16_000;

struct Email;

impl Channel for Email {
    const GAP: Duration = Duration::from_secs(1);
    const PRIVATE: bool = true;

    /// Tenants differ in their recipients, and share the server.
    fn address(_: &Context) -> Result<String> {
        Ok("the server".to_owned())
    }

    fn send(message: &Message, _: &str, cx: &mut Context) -> Result {
        if message.to.is_empty() {
            return reject(format_args!("the setting to is missing for the tenant {:?}", message.tenant));
        }
        // A mail reader would decode `=?UTF-8?B?…?=` in a subject.
        let subject = message.title(MAX_SUBJECT_BYTES, &[]).replace("=?", "= ?");
        cx.mail(&Mail { to: message.to.iter().cloned().collect(), subject, text: message.text(MAX_BYTES, &[]) })
    }
}

channel!(Email);

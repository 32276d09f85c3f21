//! Sends alerts by mail, through the server in `allow_mail`.

use andon_sdk::prelude::*;
use channel::{Channel, Message, channel};

const MAX_SUBJECT_BYTES: usize = 200;
const MAX_BYTES: usize = 16_000;

struct Email;

impl Channel for Email {
    const GAP: Duration = Duration::from_secs(1);
    const PRIVATE: bool = true;

    /// All tenants share the mail server, and so its rate limit. One fixed address paces them
    /// together.
    fn address(_: &Context) -> Result<String> {
        Ok("the server".to_owned())
    }

    fn send(message: &Message, _: &str, cx: &mut Context) -> Result {
        if message.to.is_empty() {
            return reject(format_args!(
                "the setting to is missing for the tenant {:?}",
                message.tenant
            ));
        }
        // A mail reader decodes `=?UTF-8?B?…?=` in a subject, so event text could hide other text
        // in that form. The space breaks it.
        let subject = message.title(MAX_SUBJECT_BYTES, &[]).replace("=?", "= ?");
        cx.mail(&Mail {
            to: message.to.iter().cloned().collect(),
            subject,
            text: message.text(MAX_BYTES, &[]),
        })
    }
}

channel!(Email);

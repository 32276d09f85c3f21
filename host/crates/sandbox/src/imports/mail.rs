//! `mail`: plain text, through the server and from the sender in `allow_mail`.

use lettre::{AsyncTransport, Message, message::header::ContentType, transport::smtp};

use super::Guest;
use crate::{
    bindings::{self as wit, mail::Error},
    config::Mail,
};

const MAX_RECIPIENTS: usize = 100;

impl wit::mail::Host for Guest {
    async fn send(&mut self, message: wit::mail::Message) -> wasmtime::Result<Result<(), Error>> {
        Ok(match &self.grants.config.allow_mail {
            Some(grant) => send(grant, message).await,
            None => Err(Error::Denied("this plugin has no allow_mail".to_owned())),
        })
    }
}

async fn send(
    grant: &Mail,
    wit::mail::Message { to, subject, text }: wit::mail::Message,
) -> Result<(), Error> {
    if !(1..=MAX_RECIPIENTS).contains(&to.len()) {
        return Err(Error::Refused(format!(
            "a mail needs 1 to {MAX_RECIPIENTS} recipients, and has {}",
            to.len()
        )));
    }
    let subject = subject.replace(char::is_control, " ");
    let mut mail = Message::builder()
        .from(grant.from.clone())
        .message_id(None)
        .subject(subject);
    for address in to {
        let mailbox = address
            .parse()
            .map_err(|error| Error::Refused(format!("{address:?} is no address: {error}")))?;
        mail = mail.to(mailbox);
    }
    let mail = mail
        .header(ContentType::TEXT_PLAIN)
        .body(text)
        .map_err(|error| Error::Refused(error.to_string()))?;

    let transport = grant
        .transport()
        .map_err(|error| Error::Failed(error.to_string()))?;
    transport.send(mail).await.map(drop).map_err(|error| {
        // 53x is about the login, which an operator can mend.
        let is_final = error.is_permanent()
            && error
                .status()
                .is_some_and(|code| u16::from(code) / 10 != 53);
        if is_final {
            Error::Refused(describe(&error))
        } else {
            Error::Failed(describe(&error))
        }
    })
}

/// Leaves out the server's own words where they may repeat the `AUTH` command, which holds the
/// password.
fn describe(error: &smtp::Error) -> String {
    match error.status().map(u16::from) {
        Some(code @ 500..=504) => format!("the mail server did not accept a command ({code})"),
        Some(code @ (530 | 538)) => format!("the mail server wants TLS or a login first ({code})"),
        Some(code @ (430..=439 | 454 | 531..=539)) => {
            format!("the mail server refused the login ({code})")
        }
        None if error.is_response() => "the mail server's answer is not valid SMTP".to_owned(),
        _ => error.to_string(),
    }
}

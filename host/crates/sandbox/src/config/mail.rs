//! `allow_mail`: the server and the sender of a plugin's mail.
//!
//! It needs TLS on any host but loopback, unless the URL says otherwise.

use andon_sql::is_loopback;
use anyhow::{Context, Error, Result};
use lettre::{AsyncSmtpTransport, Tokio1Executor, message::Mailbox};
use reqwest::Url;
use serde::Deserialize;

const MAIL_FORM: &str =
    "allow_mail.url is not of the form smtps://user:password@host or smtp://user:password@host:587";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct WrittenMail {
    url: String,
    from: String,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "WrittenMail")]
pub struct Mail {
    url: Url,
    pub from: Mailbox,
}

impl TryFrom<WrittenMail> for Mail {
    type Error = Error;

    fn try_from(WrittenMail { url, from }: WrittenMail) -> Result<Self> {
        let mut url = Url::parse(&url).ok().context(MAIL_FORM)?;
        // lettre would send a password over plain `smtp://` in the clear.
        match url.query() {
            None if url.scheme() == "smtp" && !url.host_str().is_some_and(is_loopback) => {
                url.set_query(Some("tls=required"))
            }
            Some("tls=none") => url.set_query(None),
            _ => {}
        }
        let from = from
            .parse()
            .ok()
            .context("allow_mail.from is not an address")?;
        let mail = Self { url, from };
        mail.transport()?;
        Ok(mail)
    }
}

impl Mail {
    pub(crate) fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
        let builder = AsyncSmtpTransport::<Tokio1Executor>::from_url(self.url.as_str());
        // lettre's error is dropped, since it may quote the URL.
        Ok(builder.ok().context(MAIL_FORM)?.build())
    }
}

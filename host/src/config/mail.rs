//! A plugin's `allow_mail`: the server that it sends through, and the sender that it goes by.

use std::net::IpAddr;

use anyhow::{Context, Error, Result, anyhow};
use lettre::{AsyncSmtpTransport, Tokio1Executor, message::Mailbox};
use reqwest::Url;
use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Written {
    url: String,
    from: String,
}

/// The URL holds the password, so nothing prints it.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "Written")]
pub struct Mail {
    url: Url,
    pub from: Mailbox,
}

impl TryFrom<Written> for Mail {
    type Error = Error;

    fn try_from(Written { url, from }: Written) -> Result<Self> {
        let mut url = Url::parse(&url).ok().context(FORM)?;
        let host = url.host_str().unwrap_or_default().trim_matches(['[', ']']);
        let local = host == "localhost" || host.parse::<IpAddr>().is_ok_and(|address| address.is_loopback());
        // lettre would send a password over plain `smtp://` in the clear.
        match url.query() {
            None if url.scheme() == "smtp" && !local => url.set_query(Some("tls=required")),
            Some("tls=none") => url.set_query(None),
            _ => {}
        }
        let from = from.parse().map_err(|error| anyhow!("allow_mail.from is not an address: {error}"))?;
        let mail = Self { url, from };
        mail.transport().map(|_| mail)
    }
}

const FORM: &str = "allow_mail.url is not of the form smtps://user:password@host or smtp://user:password@host:587";

impl Mail {
    pub fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
        Ok(AsyncSmtpTransport::<Tokio1Executor>::from_url(self.url.as_str()).ok().context(FORM)?.build())
    }
}

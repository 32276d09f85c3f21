//! Where the store is, and the servers that plugins may be granted: `[sql.NAME]`, `[redis.NAME]` and `allow_mail`.
//!
//! Their URLs hold passwords, so nothing prints one. SQL and mail need TLS on any host but loopback, unless the URL says no.

mod database_url;

use std::{
    net::IpAddr,
    num::NonZeroUsize,
    path::{Path, PathBuf},
};

use anyhow::{Context, Error, Result, bail, ensure};
use lettre::{AsyncSmtpTransport, Tokio1Executor, message::Mailbox};
use reqwest::Url;
use serde::Deserialize;

pub use self::database_url::{DatabaseUrl, Dialect};

fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

#[derive(Clone, PartialEq)]
pub enum StorePlace {
    Folder(PathBuf),
    Postgres(DatabaseUrl),
}

impl StorePlace {
    /// Paths are relative to `folder`.
    pub fn new(text: &str, folder: &Path) -> Result<Self> {
        match text.split_once("://") {
            // Taken for a folder, its password would be shown wherever that is named.
            None if text.contains("password=")
                || text.starts_with("postgres:")
                || text.starts_with("postgresql:") =>
            {
                bail!(
                    "a store in PostgreSQL is a URL of the form postgres://user:password@host/name"
                )
            }
            None => Ok(Self::Folder(folder.join(text))),
            Some(("postgres" | "postgresql", _)) => {
                let url = DatabaseUrl::try_from(text.to_owned())?;
                Ok(Self::Postgres(DatabaseUrl {
                    ca_file: url.ca_file.map(|path| folder.join(path)),
                    ..url
                }))
            }
            Some(_) => bail!("a store is a folder, or a postgres:// URL"),
        }
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Database {
    pub url: DatabaseUrl,
    /// The connections that each plugin may have.
    #[serde(default = "default_pool")]
    pub pool: NonZeroUsize,
    #[serde(default = "default_max_rows")]
    pub max_rows: usize,
    /// Whether a call's transaction also records the call.
    #[serde(default = "yes")]
    pub record: bool,
    /// The table that producers put events into.
    pub outbox: Option<TableName>,
}

fn default_pool() -> NonZeroUsize {
    const { NonZeroUsize::new(16).unwrap() }
}

fn default_max_rows() -> usize {
    10_000
}

fn yes() -> bool {
    true
}

/// Safe to write into a statement.
#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct TableName(pub String);

impl TryFrom<String> for TableName {
    type Error = Error;

    fn try_from(name: String) -> Result<Self> {
        let plain =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_alphanumeric() || c == '_');
        ensure!(
            name.split('.').all(plain),
            "outbox takes a table's name, such as \"andon_outbox\""
        );
        Ok(Self(name))
    }
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Redis {
    pub url: RedisUrl,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct RedisUrl(pub String);

impl TryFrom<String> for RedisUrl {
    type Error = Error;

    fn try_from(url: String) -> Result<Self> {
        redis::Client::open(&*url)
            .ok()
            .context("a Redis URL is redis://:password@host:6379/0, or rediss:// for TLS")?;
        Ok(Self(url))
    }
}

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
        mail.transport().map(|_| mail)
    }
}

const MAIL_FORM: &str =
    "allow_mail.url is not of the form smtps://user:password@host or smtp://user:password@host:587";

impl Mail {
    pub fn transport(&self) -> Result<AsyncSmtpTransport<Tokio1Executor>> {
        Ok(
            AsyncSmtpTransport::<Tokio1Executor>::from_url(self.url.as_str())
                .ok()
                .context(MAIL_FORM)?
                .build(),
        )
    }
}

//! The broker's URLs, and the certificates to trust.

use std::{fs, path::Path};

use anyhow::{Context, Result, anyhow, ensure};
use lapin::uri::AMQPUri;

use crate::{
    config::BrokerConfig,
    link::{Link, with_timeout},
};

/// For a URL that gives none.
const HEARTBEAT_SECONDS: u16 = 10;

pub(crate) struct Endpoints {
    uris: Vec<AMQPUri>,
    ca_pem: Option<String>,
}

impl Endpoints {
    pub fn new(config: &BrokerConfig) -> Result<Self> {
        let uris = (1..)
            .zip(&config.url.0)
            .map(|(number, url)| parse_url(number, url))
            .collect::<Result<_>>()?;
        let ca_pem = config.ca_file.as_deref().map(read_ca_file).transpose()?;
        Ok(Self { uris, ca_pem })
    }

    /// Successive attempts take the URLs in turn. The broker shows `label` as the connection's
    /// name.
    pub async fn connect(&self, attempt: usize, label: String) -> Result<Link> {
        let uri = &self.uris[attempt % self.uris.len()];
        let host = &uri.authority.host;
        let port = uri.authority.port;
        with_timeout(Link::open(uri, self.ca_pem.as_deref(), label))
            .await
            .with_context(|| format!("cannot connect to {host}:{port}"))
    }
}

fn parse_url(number: usize, url: &str) -> Result<AMQPUri> {
    // The parser's own message may quote the password.
    let mut uri: AMQPUri = url.parse().map_err(|_| {
        anyhow!(
            "broker.url number {number} is not of the form amqp://user:password@host:5672/vhost"
        )
    })?;
    // No broker has a virtual host without a name, so a bare `/` means the default one.
    if uri.vhost.is_empty() {
        uri.vhost.push('/');
    }
    uri.query.heartbeat.get_or_insert(HEARTBEAT_SECONDS);
    Ok(uri)
}

fn read_ca_file(path: &Path) -> Result<String> {
    let pem = fs::read_to_string(path)
        .with_context(|| format!("cannot read broker.ca_file, {}", path.display()))?;
    ensure!(
        pem.contains("-----BEGIN CERTIFICATE-----"),
        "broker.ca_file holds no PEM certificate"
    );
    Ok(pem)
}

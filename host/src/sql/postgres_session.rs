//! Opens one connection to one PostgreSQL server, for the store or for a plugin, and finds out what is at its far end.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, NoTls, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::config::DatabaseUrl;

/// A setting's source is `client` only if the server read it in the startup packet. A pooler makes its server
/// sessions with packets of its own, and passes a client's `application_name` on later, with SET, or not at all.
const DESCRIBE: &str = "
    SELECT current_setting('transaction_read_only') = 'off',
           (SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client')";

pub struct PostgresSession {
    pub client: Client,
    /// Dropping this task closes the socket, whatever is running on it.
    pub socket: JoinSet<()>,
    pub is_writable: bool,
    /// Whether the server session is certain to be this connection's own, with no pooler in between.
    pub is_direct: bool,
}

impl PostgresSession {
    /// Connects to the server at this place in the URL's list. It leaves nothing behind in the server session.
    pub async fn open(url: &DatabaseUrl, place: usize) -> Result<Self> {
        let server = &url.servers[place];
        // With the process id, so that it is not a name that a pooler has been set up to use itself.
        let startup_name = format!("andon ({})", std::process::id());
        let mut config: Config = url.options.parse()?;
        config
            .host(&server.host)
            .port(server.port)
            .application_name(&startup_name);
        if let Some(address) = server.address {
            config.hostaddr(address);
        }

        let mut socket = JoinSet::new();
        let client = if server.tls {
            let tls = tls_connector(url.ca_file.as_deref())?;
            let (client, connection) = config.ssl_mode(SslMode::Require).connect(tls).await?;
            socket.spawn(async { _ = connection.await });
            client
        } else {
            let (client, connection) = config.ssl_mode(SslMode::Disable).connect(NoTls).await?;
            socket.spawn(async { _ = connection.await });
            client
        };

        let described = client.query_typed_one(DESCRIBE, &[]).await?;
        let is_writable = described.try_get(0)?;
        let is_direct = described.try_get::<_, Option<String>>(1)? == Some(startup_name);
        Ok(Self {
            client,
            socket,
            is_writable,
            is_direct,
        })
    }
}

fn tls_connector(ca_file: Option<&Path>) -> Result<MakeRustlsConnect> {
    let read = |path: &Path| {
        let certificates =
            CertificateDer::pem_file_iter(path).and_then(Iterator::collect::<Result<Vec<_>, _>>);
        certificates
            .map_err(|error| anyhow!("cannot read sslrootcert, {}: {error}", path.display()))
    };
    let roots = ca_file.map(read).transpose()?.unwrap_or_default();
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = Arc::new(rustls_platform_verifier::Verifier::new_with_extra_roots(
        roots,
        provider.clone(),
    )?);
    let tls = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()?;
    let tls = tls
        .dangerous()
        .with_custom_certificate_verifier(verifier)
        .with_no_client_auth();
    Ok(MakeRustlsConnect::new(tls))
}

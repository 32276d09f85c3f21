//! Opens one connection to one PostgreSQL server, for the store or for a plugin, and finds out what
//! is at its far end.

use std::{path::Path, sync::Arc};

use anyhow::{Result, anyhow};
use foldhash::HashMap;
use parking_lot::Mutex;
use rustls::pki_types::{CertificateDer, pem::PemObject};
use tokio::task::JoinSet;
use tokio_postgres::{Client, Config, NoTls, Statement, config::SslMode};
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::DatabaseUrl;

const MAX_CACHED_STATEMENTS: usize = 128;

/// A setting's source is `client` only if the server read it in the startup packet. A pooler makes
/// its server sessions with packets of its own, and passes a client's `application_name` on later,
/// with SET, or not at all.
const DESCRIBE: &str = "
    SELECT current_setting('transaction_read_only') = 'off',
           (SELECT setting FROM pg_settings WHERE name = 'application_name' AND source = 'client')";

/// Dropping it closes the socket, and so ends whatever it had begun.
pub struct Session {
    pub client: Client,
    /// Dropping this task closes the socket, whatever is running on it.
    _socket: JoinSet<()>,
    statements: Mutex<HashMap<String, Statement>>,
    pub is_writable: bool,
    /// Whether the server session is certain to be this connection's own, with no pooler in
    /// between.
    pub is_direct: bool,
}

impl Session {
    /// Connects to the server at this place in the URL's list. It leaves nothing behind in the
    /// server session.
    pub async fn open(url: &DatabaseUrl, place: usize) -> Result<Self> {
        let server = &url.servers[place];
        // With the process id, so that it is not a name that a pooler has been set up to use
        // itself.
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
            _socket: socket,
            statements: Mutex::default(),
            is_writable,
            is_direct,
        })
    }

    /// Prepares a statement, unless it has been prepared here before. The connection must keep its
    /// server session.
    pub async fn prepare_cached(&self, sql: &str) -> Result<Statement, tokio_postgres::Error> {
        {
            let mut statements = self.statements.lock();
            if let Some(statement) = statements.get(sql) {
                return Ok(statement.clone());
            }
            if statements.len() >= MAX_CACHED_STATEMENTS {
                statements.clear();
            }
        }
        let statement = self.client.prepare(sql).await?;
        self.statements
            .lock()
            .insert(sql.to_owned(), statement.clone());
        Ok(statement)
    }

    /// Has the statement prepared again when it is next used.
    pub(super) fn forget_statement(&self, sql: &str) {
        self.statements.lock().remove(sql);
    }

    /// Whether a connection through a pooler keeps its server session. `other` is a second one to
    /// the same pooler.
    ///
    /// A pooler does not say what mode it is in. But in any other than session mode, two
    /// connections that take turns are soon given the same session, or one is given a second.
    pub async fn keeps_server_session(&self, other: &Self) -> Result<bool> {
        let clients = [&self.client, &other.client];
        let mut process_ids = [None, None];
        for which in [0, 0, 1, 0, 1, 1, 0, 1, 0, 0, 1, 1] {
            let row = clients[which]
                .query_typed_one("SELECT pg_backend_pid()", &[])
                .await?;
            let process_id: i32 = row.try_get(0)?;
            let first_seen = *process_ids[which].get_or_insert(process_id);
            if process_id != first_seen || process_ids[0] == process_ids[1] {
                return Ok(false);
            }
        }
        Ok(true)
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

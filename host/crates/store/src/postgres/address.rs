//! Where a service's schema is, and how a connection to it is opened.

use std::{io, sync::Arc, time::Duration};

use andon_sql::{
    DatabaseUrl, connect_to_writable,
    postgres::{Session, is_out_of_connections, is_transient},
};
use anyhow::{Result, bail, ensure};
use parking_lot::Mutex;
use tokio::time::{Instant, timeout};

use super::{connection::Connection, schema};

const CONNECT_WITHIN: Duration = Duration::from_secs(5);
/// How often a host asks again for a connection while the server has none to spare.
const ASK_AGAIN_EVERY: Duration = Duration::from_millis(250);
/// How long a running host waits for a second connection through a pooler, to see what mode that is
/// in.
const POOLER_CHECK_WITHIN: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Address {
    url: DatabaseUrl,
    schema: String,
    /// What the server shows the connection as.
    pub label: String,
    /// The server of the newest connection. After a failover the old server may go on answering
    /// reads, from data that is out of date, so connections to any other are not used again.
    newest_server: Arc<Mutex<String>>,
}

impl Address {
    pub fn new(url: &DatabaseUrl, service: &str) -> Self {
        let schema = format!("\"andon_{}\"", service.replace('"', "\"\""));
        Self {
            url: url.clone(),
            schema,
            label: "andon".to_owned(),
            newest_server: Arc::default(),
        }
    }

    async fn connect(&self, phase: Phase) -> Result<Connection> {
        let open_one = |place: usize| async move {
            let session = Session::open(&self.url, place).await?;
            if !session.is_writable {
                bail!(io::Error::other("the server is read-only"));
            }
            if !session.is_direct {
                let checked = self.require_session_mode(&session, place);
                match phase {
                    Phase::Setup => checked.await?,
                    // In session mode, the pooler may have no session left for a second connection.
                    Phase::Running => match timeout(POOLER_CHECK_WITHIN, checked).await {
                        Ok(Err(error)) if !is_transient(&error) => return Err(error),
                        _ => {}
                    },
                }
            }
            Connection::configure(session, &self.schema, &self.label).await
        };
        let db = connect_to_writable(&self.url, CONNECT_WITHIN, open_one, |_| true).await?;
        self.newest_server.lock().clone_from(&db.server);
        Ok(db)
    }

    /// The store's settings, prepared statements and fencing all rest on a connection keeping its
    /// server session.
    async fn require_session_mode(&self, session: &Session, place: usize) -> Result<()> {
        let second = Session::open(&self.url, place).await?;
        ensure!(
            session.keeps_server_session(&second).await?,
            "it is a pooler, such as PgBouncer, in transaction or statement mode, and the store \
             needs sessions of its own: set pool_mode = session for its database, or connect \
             to PostgreSQL itself"
        );
        Ok(())
    }

    /// Whether a connection is open, and leads to the server that the newest one does.
    pub(super) fn is_current(&self, db: &Connection) -> bool {
        !db.client().is_closed() && db.server == *self.newest_server.lock()
    }

    /// Waits up to `patience` for a server that is up, but has no connection to spare.
    pub(super) async fn connect_when_free(&self, patience: Duration) -> Result<Connection> {
        let began = Instant::now();
        loop {
            match self.connect(Phase::Running).await {
                Err(error) if is_out_of_connections(&error) && began.elapsed() < patience => {}
                done => return done,
            }
            tokio::time::sleep(ASK_AGAIN_EVERY).await;
        }
    }

    /// Begins a transaction that no other host's overlaps, and brings the schema up to this version
    /// in it.
    pub async fn begin_setup(&self) -> Result<Connection> {
        let db = self.connect(Phase::Setup).await?;
        db.client().batch_execute("BEGIN").await?;
        schema::lock_and_migrate(db.client(), &self.schema).await?;
        Ok(db)
    }
}

#[derive(Clone, Copy)]
enum Phase {
    Setup,
    Running,
}

//! A real PgBouncer in front of every database of one PostgreSQL server.

use std::fs;

use crate::{PASSWORD, Server, SqlServer, free_port, sql::NOT_ROOT};

pub struct PgBouncer {
    /// Its host and port.
    pub address: String,
    _server: Server,
}

impl PgBouncer {
    /// `sessions` is how many connections it may have to each database.
    pub fn start(postgres: &SqlServer, mode: &str, sessions: usize) -> Self {
        let port = free_port();
        let server = Server::new("ANDON_TEST_PGBOUNCER", &[port]);
        let config = [
            "[databases]",
            &format!("* = host=127.0.0.1 port={}", postgres.port),
            "[pgbouncer]",
            "listen_addr = 127.0.0.1",
            &format!("listen_port = {port}"),
            "unix_socket_dir =",
            "auth_type = md5",
            "auth_file = users.txt",
            &format!("pool_mode = {mode}"),
            &format!("default_pool_size = {sessions}"),
        ];
        fs::write(server.path("pgbouncer.ini"), config.join("\n") + "\n").unwrap();
        fs::write(
            server.path("users.txt"),
            format!("\"root\" \"{PASSWORD}\"\n"),
        )
        .unwrap();
        server.start(&format!("{NOT_ROOT}; $as pgbouncer pgbouncer.ini"));
        Self {
            address: format!("127.0.0.1:{port}"),
            _server: server,
        }
    }
}

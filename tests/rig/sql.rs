//! Real PostgreSQL, MySQL and MariaDB servers, and a database of its own on them for each test.

use std::{path::PathBuf, sync::LazyLock};

use mysql_async::prelude::Queryable;
use tokio::sync::Mutex;
use tokio_postgres::{NoTls, SimpleQueryMessage};

use crate::{Server, free_port, until};

/// In every URL, and so in nothing that Andon shows.
pub const PASSWORD: &str = "s3cr3t";

/// PostgreSQL and PgBouncer refuse to run as root. In a user namespace they are not, and still own their files.
pub(crate) const NOT_ROOT: &str =
    r#"as=; [ "$(id -u)" = 0 ] && as="unshare --map-user=1000 --map-group=1000""#;

pub struct SqlServer {
    server: Server,
    scheme: &'static str,
    script: String,
    pub port: u16,
}

impl SqlServer {
    /// For the tests that leave the server itself alone.
    pub fn postgres() -> &'static Self {
        static SHARED: LazyLock<SqlServer> = LazyLock::new(SqlServer::own_postgres);
        &SHARED
    }

    /// The oldest version that the store supports.
    pub fn old_postgres() -> &'static Self {
        static SHARED: LazyLock<SqlServer> =
            LazyLock::new(|| SqlServer::new_postgres("ANDON_TEST_OLD_POSTGRES"));
        &SHARED
    }

    pub fn own_postgres() -> Self {
        Self::new_postgres("ANDON_TEST_POSTGRES")
    }

    fn new_postgres(installed: &str) -> Self {
        let port = free_port();
        let server = Server::new(installed, &[port]);
        server.certify();
        server.run(&format!(
            "{NOT_ROOT}; echo {PASSWORD} > password
             $as initdb --pgdata data --username root --pwfile password --auth scram-sha-256 --encoding UTF8 --no-sync
             cp server.key data && cp server.pem data/server.crt"
        ));
        Self::start_postgres(server, port)
    }

    /// A standby that streams from this PostgreSQL. `SELECT pg_promote()` makes it a primary.
    pub fn standby(&self) -> Self {
        let port = free_port();
        let server = Server::new("ANDON_TEST_POSTGRES", &[port]);
        server.run(&format!(
            "pg_basebackup --dbname {}/postgres --pgdata data --write-recovery-conf --checkpoint fast --no-sync",
            self.url()
        ));
        Self::start_postgres(server, port)
    }

    fn start_postgres(server: Server, port: u16) -> Self {
        let options = format!(
            "-D data -h 127.0.0.1 -p {port} -k '' -N 300 -c ssl=on -c deadlock_timeout=100ms"
        );
        // After a kill, it starts once the old one's children have gone.
        let script = format!("{NOT_ROOT}; until $as postgres {options}; do sleep 0.2; done");
        Self {
            server,
            scheme: "postgres",
            script,
            port,
        }
        .started()
    }

    pub fn mysql() -> &'static Self {
        static SHARED: LazyLock<SqlServer> = LazyLock::new(|| {
            let port = free_port();
            let server = Server::new("ANDON_TEST_SERVERS", &[port]);
            server.certify();
            let users = format!(
                "ALTER USER root@localhost IDENTIFIED BY '{PASSWORD}';\nCREATE DATABASE postgres;"
            );
            std::fs::write(server.path("users.sql"), users).unwrap();
            let mysqld = "mysqld --no-defaults --user=$(id -un) --datadir=$PWD/data --innodb-redo-log-capacity=64M";
            server.run(&format!("{mysqld} --initialize-insecure"));
            let script = format!(
                "{mysqld} --bind-address=127.0.0.1 --port={port} --socket= --mysqlx=OFF --skip-log-bin --performance-schema=OFF \
                 --max-connections=300 --init-file=$PWD/users.sql --ssl-cert=$PWD/server.pem --ssl-key=$PWD/server.key"
            );
            SqlServer {
                server,
                scheme: "mysql",
                script,
                port,
            }
            .started()
        });
        &SHARED
    }

    /// MySQL 5.7, for the tests that leave the server itself alone.
    pub fn old_mysql() -> &'static Self {
        static SHARED: LazyLock<SqlServer> = LazyLock::new(SqlServer::own_old_mysql);
        &SHARED
    }

    pub fn own_old_mysql() -> Self {
        let port = free_port();
        let server = Server::new("ANDON_TEST_OLD_MYSQL", &[port]);
        let users = format!(
            "ALTER USER root@localhost IDENTIFIED BY '{PASSWORD}';\nCREATE DATABASE postgres;"
        );
        std::fs::write(server.path("users.sql"), users).unwrap();
        let mysqld = "mysqld --no-defaults --user=$(id -un) --datadir=$PWD/data --character-set-server=utf8mb4";
        server.run(&format!("{mysqld} --initialize-insecure"));
        let script = format!(
            "{mysqld} --bind-address=127.0.0.1 --port={port} --socket=$PWD/socket --performance-schema=OFF \
             --init-file=$PWD/users.sql"
        );
        Self {
            server,
            scheme: "mysql",
            script,
            port,
        }
        .started()
    }

    /// It has no users, and takes any password. Its `max_allowed_packet` is 1 MiB.
    pub fn mariadb() -> &'static Self {
        static SHARED: LazyLock<SqlServer> = LazyLock::new(|| {
            let port = free_port();
            let server = Server::new("ANDON_TEST_MARIADB", &[port]);
            server.run("mkdir -p data/postgres");
            let script = format!(
                "mariadbd --no-defaults --user=$(id -un) --datadir=$PWD/data --basedir=$ANDON_TEST_MARIADB/usr \
                 --bind-address=127.0.0.1 --port={port} --socket=$PWD/socket --skip-grant-tables \
                 --character-set-server=utf8mb4 --innodb-log-file-size=16M --max-allowed-packet=1M"
            );
            SqlServer {
                server,
                scheme: "mysql",
                script,
                port,
            }
            .started()
        });
        &SHARED
    }

    fn url(&self) -> String {
        format!("{}://root:{PASSWORD}@127.0.0.1:{}", self.scheme, self.port)
    }

    fn started(self) -> Self {
        self.start();
        self
    }

    pub fn start(&self) {
        self.server.start(&self.script);
    }

    /// SIGKILL. Its data stays.
    pub fn kill(&self) {
        self.server.kill();
    }

    pub fn ca_file(&self) -> PathBuf {
        self.server.path("ca.pem")
    }

    /// That of a new database. Blocks.
    pub fn store_url(&self) -> String {
        let (name, url) = (
            format!("s{}", fastrand::u32(..)),
            format!("postgres://root:{PASSWORD}@127.0.0.1:{}", self.port),
        );
        self.server.run(&format!(
            "until pg_isready -d {url}; do sleep 0.1; done; psql {url}/postgres -c 'CREATE DATABASE {name}'"
        ));
        format!("{url}/{name}")
    }

    pub async fn database(&self) -> Db {
        self.database_named(&format!("t{}", fastrand::u32(..)))
            .await
    }

    pub async fn database_named(&self, name: &str) -> Db {
        let url = self.url();
        Db::connect(format!("{url}/postgres"))
            .await
            .run(&format!("CREATE DATABASE {name}"))
            .await;
        Db::connect(format!("{url}/{name}")).await
    }
}

enum Client {
    Postgres(tokio_postgres::Client),
    MySql(Mutex<mysql_async::Conn>),
}

/// One connection.
pub struct Db {
    pub url: String,
    client: Client,
}

impl Db {
    /// Waits for the server if it must.
    pub async fn connect(url: String) -> Self {
        let mut client = None;
        until("the database takes a connection", async || {
            client = match url.starts_with("mysql") {
                true => mysql_async::Conn::from_url(format!("{url}?prefer_socket=false"))
                    .await
                    .ok()
                    .map(|conn| Client::MySql(conn.into())),
                false => tokio_postgres::connect(&url, NoTls)
                    .await
                    .ok()
                    .map(|(client, socket)| {
                        tokio::spawn(socket);
                        Client::Postgres(client)
                    }),
            };
            client.is_some()
        })
        .await;
        Self {
            url,
            client: client.unwrap(),
        }
    }

    pub async fn another(&self) -> Self {
        Self::connect(self.url.clone()).await
    }

    pub fn name(&self) -> &str {
        self.url.rsplit_once('/').unwrap().1
    }

    /// Its URL with these in place of its host and port.
    pub fn url_at(&self, hosts: &str) -> String {
        format!(
            "{}@{hosts}/{}",
            self.url.split_once('@').unwrap().0,
            self.name()
        )
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.client, Client::Postgres(_))
    }

    /// Runs statements, and returns each row's values with spaces between.
    pub async fn run(&self, sql: &str) -> Vec<String> {
        let join = |values: Vec<String>| values.join(" ");
        match &self.client {
            Client::Postgres(client) => {
                let messages = client
                    .simple_query(sql)
                    .await
                    .unwrap_or_else(|error| panic!("{sql:.200}: {error:?}"));
                let rows = messages.iter().filter_map(|message| {
                    if let SimpleQueryMessage::Row(row) = message {
                        Some(row)
                    } else {
                        None
                    }
                });
                rows.map(|row| {
                    join(
                        (0..row.len())
                            .map(|index| row.get(index).unwrap_or("").to_owned())
                            .collect(),
                    )
                })
                .collect()
            }
            Client::MySql(client) => {
                let rows: Vec<mysql_async::Row> = client
                    .lock()
                    .await
                    .query(sql)
                    .await
                    .unwrap_or_else(|error| panic!("{sql:.200}: {error}"));
                let text =
                    |value| mysql_async::from_value::<Option<String>>(value).unwrap_or_default();
                rows.into_iter()
                    .map(|row| join(row.unwrap().into_iter().map(text).collect()))
                    .collect()
            }
        }
    }

    pub async fn until(&self, sql: &str, rows: &[&str]) {
        until(&format!("{sql} gives {rows:?}"), async || {
            self.run(sql).await == rows
        })
        .await;
    }

    /// A `[sql]` table with these further lines.
    pub fn config(&self, name: &str, more: &str) -> String {
        format!("[sql.{name}]\nurl = {:?}\n{more}", self.url)
    }
}

pub struct Redis {
    pub server: Server,
    pub port: u16,
    pub url: String,
}

impl Redis {
    pub fn started() -> Self {
        let port = free_port();
        let redis = Self {
            server: Server::new("ANDON_TEST_SERVERS", &[port]).with("PORT", port),
            port,
            url: format!("redis://:{PASSWORD}@127.0.0.1:{port}"),
        };
        redis.start();
        redis
    }

    pub fn start(&self) {
        self.server.start(&format!(
            "redis-server --bind 127.0.0.1 --port $PORT --save '' --requirepass {PASSWORD}"
        ));
    }

    pub fn command(&self, words: &[&str]) -> Option<String> {
        redis::Cmd::new()
            .arg(words)
            .query(&mut redis::Client::open(&*self.url).unwrap())
            .unwrap()
    }
}

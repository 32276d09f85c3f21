//! Reads the URL of a SQL database, which may name several servers, and decides for each whether it
//! needs TLS.
//!
//! Any part of a URL may be a secret, so no error here quotes one, nor passes on a driver's error,
//! which would.

use std::{net::IpAddr, path::PathBuf};

use anyhow::{Context, Error, Result, bail, ensure};
use reqwest::Url;
use serde::Deserialize;
use tokio_postgres::config::Host;

const FORM: &str =
    "a database's URL is postgres://user:password@host/name, or the same with mysql://";
const BAD_PORT: &str = "a port in the database's URL is not a number up to 65535";
const BAD_OPTION: &str =
    "an option after the ? in the database's URL is unknown, or has a value that it does not take";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Dialect {
    Postgres,
    MySql,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(try_from = "String")]
pub struct DatabaseUrl {
    pub dialect: Dialect,
    /// The URL as the driver takes it, with nothing about servers or TLS.
    pub options: String,
    /// At least one, in the order written.
    pub servers: Vec<Server>,
    /// Whether the servers are tried in random order.
    pub shuffle: bool,
    /// PEM certificates to trust, beside the usual ones.
    pub ca_file: Option<PathBuf>,
}

#[derive(Clone, PartialEq)]
pub struct Server {
    /// A name, an address, or the folder of PostgreSQL's Unix socket. The certificate must be for
    /// this.
    pub host: String,
    /// PostgreSQL's `hostaddr`: where to connect, in place of looking up `host`.
    pub address: Option<IpAddr>,
    pub port: u16,
    pub tls: bool,
}

/// What a URL says of its servers, before the lists are matched up.
#[derive(Default)]
struct ServerLists {
    /// Each with the port that is written beside it.
    hosts: Vec<(String, Option<u16>)>,
    addresses: Vec<IpAddr>,
    /// One for each host, or one for all.
    ports: Vec<u16>,
    /// What `sslmode` says.
    tls: Option<bool>,
}

impl TryFrom<String> for DatabaseUrl {
    type Error = Error;

    fn try_from(text: String) -> Result<Self> {
        let (scheme, rest) = text.trim().split_once("://").context(FORM)?;
        let dialect = match scheme.to_ascii_lowercase().as_str() {
            "postgres" | "postgresql" => Dialect::Postgres,
            "mysql" | "mariadb" => Dialect::MySql,
            _ => bail!(FORM),
        };
        // A list of hosts, or none after a user, is not a standard URL. So the hosts are cut out
        // and read apart.
        let (authority, tail) = rest.split_at(rest.find(['/', '?', '#']).unwrap_or(rest.len()));
        let (credentials, hosts) = authority.rsplit_once('@').unwrap_or(("", authority));
        let url = Url::parse(&format!("sql://{credentials}@server{tail}"))
            .ok()
            .context(FORM)?;
        let mut lists = ServerLists::default();
        for host in hosts.split(',').filter(|host| !host.is_empty()) {
            lists.hosts.push(host_and_port(host)?);
        }

        let mut ca_file = None;
        let mut shuffle = false;
        let mut others = Vec::new();
        let written = url
            .query()
            .unwrap_or_default()
            .split('&')
            .filter(|pair| !pair.is_empty());
        for (pair, (name, value)) in written.zip(url.query_pairs()) {
            match (&*name, &*value, dialect) {
                ("sslmode", "disable", _) => lists.tls = Some(false),
                ("sslmode", "require" | "verify-full", _) => lists.tls = Some(true),
                ("sslmode", ..) => {
                    bail!("sslmode is disable or require, which also verifies the server")
                }
                ("sslrootcert", path, _) => ca_file = Some(path.into()),
                ("host", hosts, Dialect::Postgres) => {
                    lists
                        .hosts
                        .extend(hosts.split(',').map(|host| (host.to_owned(), None)));
                }
                ("hostaddr", addresses, Dialect::Postgres) => {
                    for address in addresses.split(',') {
                        lists.addresses.push(
                            address
                                .parse()
                                .ok()
                                .context("hostaddr takes IP addresses")?,
                        );
                    }
                }
                ("port", ports, Dialect::Postgres) => {
                    for port in ports.split(',') {
                        lists.ports.push(port.parse().ok().context(BAD_PORT)?);
                    }
                }
                ("load_balance_hosts", "random", Dialect::Postgres) => shuffle = true,
                _ => others.push(pair),
            }
        }
        let options = driver_options(&url, &others.join("&"), dialect)?;
        Ok(Self {
            dialect,
            options,
            servers: lists.into_servers(dialect)?,
            shuffle,
            ca_file,
        })
    }
}

/// Whether a URL's host is this machine, so that a connection to it needs no TLS.
pub fn is_loopback(host: &str) -> bool {
    let address = host.trim_matches(['[', ']']).parse::<IpAddr>();
    host == "localhost" || address.is_ok_and(|address| address.is_loopback())
}

/// Reads `host`, `host:port` or `[::1]:port`. A socket's folder is percent-encoded.
fn host_and_port(written: &str) -> Result<(String, Option<u16>)> {
    let url = Url::parse(&format!("sql://{written}")).ok().context(FORM)?;
    let host = url.host_str().context(FORM)?;
    // PostgreSQL's driver has the percent-decoder.
    let decoded: tokio_postgres::Config =
        format!("postgres://{host}").parse().ok().context(FORM)?;
    let host = match decoded.get_hosts() {
        [Host::Tcp(name)] => name.clone(),
        [Host::Unix(folder)] => folder.to_str().context(FORM)?.to_owned(),
        _ => bail!(FORM),
    };
    Ok((host, url.port()))
}

/// Puts the user, the database and the remaining options together again, and checks that the driver
/// takes them.
fn driver_options(url: &Url, query: &str, dialect: Dialect) -> Result<String> {
    let credentials = match (url.username(), url.password()) {
        ("", None) => String::new(),
        (user, None) => format!("{user}@"),
        (user, Some(password)) => format!("{user}:{password}@"),
    };
    // PostgreSQL's driver takes whatever comes before the first @ for the user.
    let tail = format!("{}?{query}", url.path()).replace('@', "%40");
    match dialect {
        Dialect::Postgres => {
            let options = format!("postgres://{credentials}{tail}");
            ensure!(
                options.parse::<tokio_postgres::Config>().is_ok(),
                BAD_OPTION
            );
            Ok(options)
        }
        Dialect::MySql => {
            // This driver needs a host, which each connection replaces.
            let options = format!("mysql://{credentials}localhost{tail}");
            ensure!(mysql_async::Opts::from_url(&options).is_ok(), BAD_OPTION);
            Ok(options)
        }
    }
}

impl ServerLists {
    fn into_servers(self, dialect: Dialect) -> Result<Vec<Server>> {
        let Self {
            mut hosts,
            addresses,
            ports,
            tls,
        } = self;
        if hosts.is_empty() {
            hosts = addresses
                .iter()
                .map(|address| (address.to_string(), None))
                .collect();
        }
        ensure!(!hosts.is_empty(), "the database's URL names no host");
        ensure!(
            addresses.is_empty() || addresses.len() == hosts.len(),
            "hostaddr needs one address for each host"
        );
        ensure!(
            ports.len() <= 1 || ports.len() == hosts.len(),
            "port needs one number, or one for each host"
        );

        let default_port = if dialect == Dialect::Postgres {
            5432
        } else {
            3306
        };
        let servers = hosts
            .into_iter()
            .enumerate()
            .map(|(place, (host, own_port))| {
                let address = addresses.get(place).copied();
                let port = own_port
                    .or(ports.get(place).or(ports.first()).copied())
                    .unwrap_or(default_port);
                let is_local = match address {
                    Some(address) => address.is_loopback(),
                    None => host.starts_with('/') || is_loopback(&host),
                };
                Server {
                    host,
                    address,
                    port,
                    tls: tls.unwrap_or(!is_local),
                }
            });
        Ok(servers.collect())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn servers(url: &str) -> Vec<String> {
        let describe = |server: &Server| format!("{} {} {}", server.host, server.port, server.tls);
        DatabaseUrl::try_from(url.to_owned())
            .unwrap()
            .servers
            .iter()
            .map(describe)
            .collect()
    }

    #[test]
    fn each_server_needs_tls_unless_it_is_on_this_machine() {
        assert_eq!(
            servers("postgres://me@/db?host=a,/run/pg&port=1,2"),
            ["a 1 true", "/run/pg 2 false"]
        );
        assert_eq!(
            servers("postgres://localhost/db?host=a"),
            ["localhost 5432 false", "a 5432 true"]
        );
        assert_eq!(
            servers("postgres://localhost/db?hostaddr=192.0.2.1"),
            ["localhost 5432 true"]
        );
        assert_eq!(
            servers("postgres:///db?hostaddr=192.0.2.1"),
            ["192.0.2.1 5432 true"]
        );
        assert_eq!(servers("postgres://%2Frun%2Fpg/db"), ["/run/pg 5432 false"]);
        assert_eq!(
            servers("mariadb://me:p@ss@[::1]:1,b/db"),
            ["::1 1 false", "b 3306 true"]
        );
        assert_eq!(
            servers("mysql://a,b/db?sslmode=disable"),
            ["a 3306 false", "b 3306 false"]
        );
    }

    #[test]
    fn no_error_quotes_a_part_of_the_url() {
        for url in [
            "hush://a/db",
            "postgres://me:hush/db",
            "postgres://a/db?hush=1",
            "postgres://a/db?port=hush",
            "postgres://a/db?hostaddr=hush",
            "postgres://a/db?sslmode=hush",
            "mysql://a/db?hush=1",
            "mysql://a/db?pool_min=hush",
        ] {
            let error = DatabaseUrl::try_from(url.to_owned()).err().unwrap();
            assert!(!format!("{error:#}").contains("hush"), "{error:#}");
        }
    }
}

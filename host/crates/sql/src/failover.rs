//! Finds, among the servers that a URL names, the one that takes writes.

use std::{fmt, io, time::Duration};

use anyhow::{Error, Result};
use futures_util::{StreamExt, stream::FuturesUnordered};

use crate::DatabaseUrl;

/// How long a server may stay silent before the next one is tried beside it.
const HEAD_START: Duration = Duration::from_secs(1);

/// No server gave a connection. Holds each one's host and error.
#[derive(Debug)]
pub struct Unreachable(Vec<(String, Error)>);

impl Unreachable {
    pub fn errors(&self) -> impl Iterator<Item = &Error> {
        self.0.iter().map(|(_, error)| error)
    }
}

impl fmt::Display for Unreachable {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let describe = |(host, error): &(String, Error)| {
            format!("cannot connect to {host}: {}", error.root_cause())
        };
        f.write_str(&self.0.iter().map(describe).collect::<Vec<_>>().join("; "))
    }
}

impl std::error::Error for Unreachable {}

/// Tries the servers in turn, each for up to `within`. `open` is given a server's place in the
/// URL's list.
///
/// If none takes writes, the first that answered is used, since a plugin may only want to read from
/// a replica.
pub async fn connect_to_writable<T, Opening: Future<Output = Result<T>>>(
    url: &DatabaseUrl,
    within: Duration,
    open: impl Fn(usize) -> Opening,
    is_writable: fn(&T) -> bool,
) -> Result<T, Unreachable> {
    let mut places: Vec<usize> = (0..url.servers.len()).collect();
    if url.shuffle {
        fastrand::shuffle(&mut places);
    }
    let mut untried = places.into_iter();
    let mut attempts = FuturesUnordered::new();
    let mut read_only = None;
    let mut failures = Vec::new();
    loop {
        if let Some(place) = untried.next() {
            let opening = tokio::time::timeout(within, open(place));
            attempts.push(async move {
                let silence =
                    |_| Err(io::Error::new(io::ErrorKind::TimedOut, "it does not answer").into());
                (place, opening.await.unwrap_or_else(silence))
            });
        }
        let ended = tokio::select! {
            ended = attempts.next() => ended,
            () = tokio::time::sleep(HEAD_START), if untried.len() > 0 => continue,
        };
        match ended {
            Some((_, Ok(connection))) if is_writable(&connection) => return Ok(connection),
            Some((_, Ok(connection))) => read_only = read_only.or(Some(connection)),
            Some((place, Err(error))) => failures.push((url.servers[place].host.clone(), error)),
            None => return read_only.ok_or(Unreachable(failures)),
        }
    }
}

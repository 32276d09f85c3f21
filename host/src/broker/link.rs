//! One connection to the broker.
//!
//! lapin talks to a local socket, and a pump carries the bytes on. That lets Andon mend the frames
//! that lapin would drop the connection over, and stop reading while too much is uncommitted:
//! prefetch counts messages, and lapin buffers them whatever their size.

use std::{os::fd::OwnedFd, time::Duration};

use anyhow::{Context, Error, Result, anyhow, ensure};
use async_compat::CompatExt;
use bytes::BytesMut;
use futures_util::StreamExt;
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties, Event,
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPUri,
};
use parking_lot::Mutex;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    net::{TcpStream, UnixStream},
    sync::watch,
    task::{JoinError, JoinSet},
    time::timeout,
};

use super::frames::Mender;

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);
/// Message bodies that may be delivered and not yet committed.
const MAX_HELD_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 128 << 10;

pub(super) struct Endpoints {
    pub uris: Vec<AMQPUri>,
    pub ca_pem: Option<String>,
}

pub(super) struct Link {
    pub connection: Connection,
    /// The bytes of all bodies that have been committed.
    pub released: watch::Sender<u64>,
    pump: tokio::sync::Mutex<JoinSet<Result<()>>>,
}

impl Endpoints {
    /// Attempts go round the URLs.
    pub(super) async fn connect(&self, attempt: usize, label: String) -> Result<Link> {
        let uri = &self.uris[attempt % self.uris.len()];
        let opened = promptly(self.open(uri, label)).await;
        opened.with_context(|| format!("cannot connect to {}:{}", uri.authority.host, uri.authority.port))
    }

    async fn open(&self, uri: &AMQPUri, label: String) -> Result<Link> {
        let runtime = async_rs::Runtime::tokio_current();
        let tls = TLSConfig { identity: None, cert_chain: self.ca_pem.as_deref() };
        let remote = uri.connect_with_config_async(tls, &runtime).await?.compat();

        let (near, far) = UnixStream::pair()?;
        // lapin asks for a TCP stream, but only reads and writes it.
        let near = TcpStream::from_std(OwnedFd::from(near.into_std()?).into())?;
        let near = Mutex::new(Some(near.compat()));
        let (released, mut pump) = (watch::Sender::new(0), JoinSet::new());
        pump.spawn(carry(remote, far, released.subscribe()));

        let once = move |_: AMQPUri, _: async_rs::TokioRuntime| {
            let near = near.lock().take().map(AsyncTcpStream::Plain);
            std::future::ready(near.ok_or_else(|| std::io::Error::other("the link is closed").into()))
        };
        let properties = ConnectionProperties::default().with_connection_name(label.into());
        match Connection::connector(uri.clone(), runtime, once, properties).await {
            Ok(connection) => Ok(Link { connection, released, pump: pump.into() }),
            Err(error) if error.is_amqp_error() => Err(error.into()),
            // lapin has only seen its local socket close. The pump knows why.
            Err(error) => {
                Err(timeout(CLOSE_WITHIN, pump.join_next()).await.ok().and_then(pump_error).unwrap_or(error.into()))
            }
        }
    }
}

impl Link {
    /// Resolves when the connection is lost. Meanwhile reports why the broker blocks it, or `None` once it no longer does.
    pub(super) async fn lost(&self, blocked: impl Fn(Option<String>)) -> Error {
        let mut events = self.connection.events_listener();
        let mut pump = self.pump.lock().await;
        loop {
            tokio::select! {
                biased;
                Some(event) = events.next() => match event {
                    Event::ConnectionBlocked(reason) => blocked(Some(reason)),
                    Event::ConnectionUnblocked => blocked(None),
                    Event::Error(error) if !error.is_amqp_soft_error() => return error.into(),
                    _ => {}
                },
                ended = pump.join_next() => {
                    return pump_error(ended).unwrap_or_else(|| anyhow!("the connection was closed"));
                }
            }
        }
    }

    /// Waits briefly for the broker to take in all that was sent.
    pub(super) async fn close(self) {
        let _ = timeout(CLOSE_WITHIN, self.connection.close(200, "goodbye".into())).await;
    }
}

/// For a request that a sick broker may leave unanswered while its heartbeats go on.
pub(super) async fn promptly<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ANSWER_WITHIN, request).await.ok().context("the broker does not answer")?
}

/// lapin's errors repeat their causes, and ours do not.
pub(super) fn describe(error: &Error) -> String {
    let mut chain: Vec<String> = error.chain().map(ToString::to_string).collect();
    chain.dedup_by(|cause, outer| outer.ends_with(cause.as_str()));
    chain.join(": ")
}

fn pump_error(ended: Option<Result<Result<()>, JoinError>>) -> Option<Error> {
    ended?.ok()?.err()
}

async fn carry(
    remote: impl AsyncRead + AsyncWrite,
    mut local: UnixStream,
    mut released: watch::Receiver<u64>,
) -> Result<()> {
    let (mut from_broker, mut to_broker) = tokio::io::split(remote);
    let (from_lapin, mut to_lapin) = local.split();
    let inbound = async {
        let (mut mender, mut raw, mut mended) = (Mender::default(), BytesMut::new(), Vec::new());
        loop {
            raw.reserve(READ_BYTES);
            ensure!(from_broker.read_buf(&mut raw).await? > 0, "the broker closed the connection");
            mender.pass(&mut raw, &mut mended)?;
            to_lapin.write_all(&mended).await?;
            mended.clear();
            // Up to two messages, one on each channel, may still be on their way.
            let allowed = MAX_HELD_BYTES + 2 * mender.largest_body_bytes;
            released.wait_for(|released| mender.body_bytes <= released + allowed).await?;
        }
    };
    let mut from_lapin = tokio::io::BufReader::with_capacity(READ_BYTES, from_lapin);
    tokio::select! {
        result = inbound => result,
        result = tokio::io::copy_buf(&mut from_lapin, &mut to_broker) => Ok(result.map(drop)?),
    }
}

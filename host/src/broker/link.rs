//! One connection to the broker.
//!
//! lapin talks to a local socket, and a pump carries the bytes on, all but the deliveries, which it hands
//! straight to their consumer. It stops reading while too much is uncommitted, since prefetch counts
//! messages whatever their size.

use std::{
    os::fd::OwnedFd,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, Error, Result, anyhow, ensure};
use async_compat::CompatExt;
use futures_util::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, StreamExt,
    io::{BufReader, copy_buf},
};
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties, Event,
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPUri,
};
use parking_lot::Mutex;
use tokio::{
    net::{TcpStream, UnixStream},
    sync::{mpsc, watch},
    task::{JoinError, JoinSet},
    time::timeout,
};

use super::frames::{Delivery, HEARTBEAT, Splitter};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);
/// Message bodies that may be delivered and not yet committed.
const MAX_HELD_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 256 << 10;
const REASSURE_EVERY: Duration = Duration::from_millis(250);

/// Who takes each channel's deliveries.
type Consumers = Arc<Mutex<Vec<(u16, mpsc::UnboundedSender<Vec<Delivery>>)>>>;

pub(super) struct Endpoints {
    pub uris: Vec<AMQPUri>,
    pub ca_pem: Option<String>,
}

/// How many messages one link has had.
#[derive(Default)]
pub(super) struct MessageCounts {
    pub delivered: AtomicU64,
    pub committed: AtomicU64,
}

pub(super) struct Link {
    pub connection: Connection,
    /// The bytes of all bodies that have been committed.
    pub released: watch::Sender<u64>,
    pub messages: Arc<MessageCounts>,
    consumers: Consumers,
    pump: tokio::sync::Mutex<JoinSet<Result<()>>>,
}

impl Endpoints {
    /// Attempts go round the URLs.
    pub(super) async fn connect(&self, attempt: usize, label: String) -> Result<Link> {
        let uri = &self.uris[attempt % self.uris.len()];
        let opened = promptly(self.open(uri, label)).await;
        opened.with_context(|| {
            format!(
                "cannot connect to {}:{}",
                uri.authority.host, uri.authority.port
            )
        })
    }

    async fn open(&self, uri: &AMQPUri, label: String) -> Result<Link> {
        let runtime = async_rs::Runtime::tokio_current();
        let tls = TLSConfig {
            identity: None,
            cert_chain: self.ca_pem.as_deref(),
        };
        let remote = uri.connect_with_config_async(tls, &runtime).await?;

        let (near, far) = UnixStream::pair()?;
        // lapin asks for a TCP stream, but only reads and writes it.
        let near = TcpStream::from_std(OwnedFd::from(near.into_std()?).into())?;
        let near = Mutex::new(Some(near.compat()));
        let (consumers, released, mut pump) =
            (Consumers::default(), watch::Sender::new(0), JoinSet::new());
        let messages = Arc::new(MessageCounts::default());
        pump.spawn(carry(
            remote,
            far,
            consumers.clone(),
            messages.clone(),
            released.subscribe(),
        ));

        let once = move |_: AMQPUri, _: async_rs::TokioRuntime| {
            let near = near.lock().take().map(AsyncTcpStream::Plain);
            std::future::ready(
                near.ok_or_else(|| std::io::Error::other("the link is closed").into()),
            )
        };
        let properties = ConnectionProperties::default().with_connection_name(label.into());
        match Connection::connector(uri.clone(), runtime, once, properties).await {
            Ok(connection) => Ok(Link {
                connection,
                released,
                messages,
                consumers,
                pump: pump.into(),
            }),
            Err(error) if error.is_amqp_error() => Err(error.into()),
            // lapin has only seen its local socket close. The pump knows why.
            Err(error) => Err(timeout(CLOSE_WITHIN, pump.join_next())
                .await
                .ok()
                .and_then(pump_error)
                .unwrap_or(error.into())),
        }
    }
}

impl Link {
    /// Call this before consuming on the channel. lapin's own consumer yields only errors, and its end.
    pub(super) fn deliveries(&self, channel: u16) -> mpsc::UnboundedReceiver<Vec<Delivery>> {
        let (consumer, deliveries) = mpsc::unbounded_channel();
        self.consumers.lock().push((channel, consumer));
        deliveries
    }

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
    timeout(ANSWER_WITHIN, request)
        .await
        .ok()
        .context("the broker does not answer")?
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
    local: UnixStream,
    consumers: Consumers,
    messages: Arc<MessageCounts>,
    mut released: watch::Receiver<u64>,
) -> Result<()> {
    let ((mut from_broker, mut to_broker), (from_lapin, mut to_lapin)) =
        (remote.split(), local.compat().split());
    let inbound = async {
        let (mut splitter, mut buffer, mut filled) = (Splitter::default(), vec![0; READ_BYTES], 0);
        let (mut delivered_bytes, mut lapin_heard) = (0, Instant::now());
        loop {
            buffer.resize(buffer.len().max(filled + READ_BYTES / 2), 0);
            let read = from_broker.read(&mut buffer[filled..]).await?;
            ensure!(read > 0, "the broker closed the connection");
            let whole = splitter.split(&buffer[..filled + read])?;
            buffer.copy_within(whole..filled + read, 0);
            filled = filled + read - whole;

            for (channel, consumer) in consumers.lock().iter() {
                let own: Vec<_> = splitter
                    .deliveries
                    .extract_if(.., |delivery| delivery.channel == *channel)
                    .collect();
                let bytes: u64 = own
                    .iter()
                    .map(|delivery| delivery.body.bytes.len() as u64)
                    .sum();
                messages.delivered.fetch_add(own.len() as u64, Relaxed);
                // What a consumer no longer takes stays unacked, and goes back to its queue.
                if !own.is_empty() && consumer.send(own).is_ok() {
                    delivered_bytes += bytes;
                }
            }
            // A busy broker sends no heartbeats, and lapin sees nothing of what keeps it busy.
            if lapin_heard.elapsed() > REASSURE_EVERY && !consumers.lock().is_empty() {
                splitter.other_frames.extend(HEARTBEAT);
            }
            if !splitter.other_frames.is_empty() {
                to_lapin.write_all(&splitter.other_frames).await?;
                splitter.other_frames.clear();
                lapin_heard = Instant::now();
            }
            released
                .wait_for(|released| delivered_bytes <= released + MAX_HELD_BYTES)
                .await?;
        }
    };
    tokio::select! {
        result = inbound => result,
        result = copy_buf(BufReader::with_capacity(READ_BYTES, from_lapin), &mut to_broker) => Ok(result.map(drop)?),
    }
}

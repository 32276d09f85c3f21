//! One connection to the broker.
//!
//! ```text
//! broker <-- TCP or TLS --> pump <-- Unix socket pair --> lapin
//!                            |
//!                            +--> deliveries, to each channel's feed
//! ```
//!
//! lapin does the handshake, channels, declarations, publishes and acks. It never sees a delivery.
//!
//! # Why not lapin's own consumer
//!
//! - lapin ends the connection over a short string that is not UTF-8, such as a binary correlation
//!   id. The broker delivers that message again on the next connection, so it would block its queue
//!   for ever. lapin has no option to be lenient, and no hook before it parses a frame.
//! - lapin reads all that the broker sends into a buffer that has no bound, and cannot be paused.
//!   Prefetch is then the only back-pressure, and it counts messages whatever their size.
//! - Reading only what Andon uses is several times cheaper than lapin's parsing.
//!
//! The one place to step in is the stream that is handed to [`Connection::connector`]. The design
//! rests on two things that lapin does but does not promise: it lets a channel ack tags that it has
//! not seen, and it takes any byte that it reads as a sign of life. So its version is pinned. Check
//! both before an upgrade.
//!
//! # The pump forges heartbeats
//!
//! lapin closes a connection from which it has read no byte for two heartbeat intervals. A broker
//! that is busy delivering sends no heartbeats, and the pump takes the deliveries out, so lapin
//! would hear nothing just when the link is busiest. For this there is no public way: the time of
//! the last read is private, and the check cannot be turned off, since `heartbeat=0` only accepts
//! the broker's interval. So the pump writes a heartbeat frame to lapin, but only after it has
//! really read bytes from the broker. A broker that falls silent is still found out.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, Error, Result, anyhow};
use async_compat::CompatExt;
use futures_util::StreamExt;
use lapin::{
    AsyncTcpStream, Connection, ConnectionProperties, Event,
    tcp::{AMQPUriTcpExt, TLSConfig},
    uri::AMQPUri,
};
use parking_lot::Mutex;
use tokio::{
    net::UnixStream,
    task::{JoinError, JoinSet},
    time::timeout,
};

use crate::{
    local_runtime::{LocalKit, local_runtime},
    pump::{self, Deliveries},
};

const ANSWER_WITHIN: Duration = Duration::from_secs(10);
const CLOSE_WITHIN: Duration = Duration::from_secs(2);

pub(crate) struct Link {
    pub connection: Connection,
    pub deliveries: Arc<Deliveries>,
    /// Holds the one task, and aborts it when the link is dropped.
    pump: tokio::sync::Mutex<JoinSet<Result<()>>>,
}

impl Link {
    pub async fn open(uri: &AMQPUri, ca_pem: Option<&str>, label: String) -> Result<Self> {
        let runtime = async_rs::Runtime::tokio_current();
        let tls = TLSConfig {
            identity: None,
            cert_chain: ca_pem,
        };
        let broker = uri.connect_with_config_async(tls, &runtime).await?;

        let (lapin_end, pump_end) = UnixStream::pair()?;
        let deliveries = Arc::new(Deliveries::default());
        let mut pump = JoinSet::new();
        pump.spawn(pump::run(broker, pump_end, deliveries.clone()));

        // lapin wants a function that it could call again, but there is only this one stream.
        let stream = Mutex::new(Some(AsyncTcpStream::Plain(lapin_end.compat())));
        let connect_once = move |_: AMQPUri, _: async_rs::Runtime<LocalKit>| {
            let stream = stream.lock().take();
            let closed = || std::io::Error::other("the link is closed").into();
            std::future::ready(stream.ok_or_else(closed))
        };
        let properties = ConnectionProperties::default().with_connection_name(label.into());
        match Connection::connector(uri.clone(), local_runtime(), connect_once, properties).await {
            Ok(connection) => Ok(Self {
                connection,
                deliveries,
                pump: pump.into(),
            }),
            Err(error) if error.is_amqp_error() => Err(error.into()),
            // lapin has only seen its local socket close. The pump knows why.
            Err(error) => {
                let ended = timeout(CLOSE_WITHIN, pump.join_next()).await.ok();
                Err(ended.and_then(pump_error).unwrap_or(error.into()))
            }
        }
    }

    /// Resolves when the connection is lost. Meanwhile it tells `on_blocked` why the broker blocks
    /// the connection, or `None` once it no longer does.
    pub async fn until_lost(&self, on_blocked: impl Fn(Option<String>)) -> Error {
        let mut events = self.connection.events_listener();
        let mut pump = self.pump.lock().await;
        loop {
            tokio::select! {
                biased;
                Some(event) = events.next() => match event {
                    Event::ConnectionBlocked(reason) => on_blocked(Some(reason)),
                    Event::ConnectionUnblocked => on_blocked(None),
                    // A soft error closes only its channel.
                    Event::Error(error) if !error.is_amqp_soft_error() => return error.into(),
                    _ => {}
                },
                ended = pump.join_next() => {
                    let closed = || anyhow!("the connection was closed");
                    return pump_error(ended).unwrap_or_else(closed);
                }
            }
        }
    }

    /// Waits briefly for the broker to take in all that was sent.
    pub async fn close(self) {
        let _ = timeout(CLOSE_WITHIN, self.connection.close(200, "goodbye".into())).await;
    }
}

/// For a request that a sick broker may leave unanswered while its heartbeats go on.
pub(crate) async fn with_timeout<T>(request: impl Future<Output = Result<T>>) -> Result<T> {
    timeout(ANSWER_WITHIN, request)
        .await
        .ok()
        .context("the broker does not answer")?
}

fn pump_error(ended: Option<Result<Result<()>, JoinError>>) -> Option<Error> {
    ended?.ok()?.err()
}

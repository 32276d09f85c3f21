//! Carries the bytes between the broker and lapin, and hands deliveries straight to their feeds.
//!
//! It stops reading while too much is uncommitted, since prefetch counts messages whatever their
//! size. `link.rs` says why lapin cannot do these things.

use std::{
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::Relaxed},
    },
    time::{Duration, Instant},
};

use anyhow::{Result, ensure};
use async_compat::CompatExt;
use futures_util::{
    AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt,
    io::{BufReader, copy_buf},
};
use parking_lot::Mutex;
use tokio::{
    net::UnixStream,
    sync::{mpsc, watch},
};

use crate::frames::{Delivery, HEARTBEAT, Splitter};

/// Message bodies that may be delivered and not yet committed.
const MAX_UNCOMMITTED_BYTES: u64 = 16 << 20;
const READ_BYTES: usize = 256 << 10;
/// Well under the shortest silence that lapin gives up after, which is two seconds.
const FORGE_HEARTBEAT_AFTER: Duration = Duration::from_millis(250);

/// Where one link's deliveries go, and how many of them have been committed.
#[derive(Default)]
pub(crate) struct Deliveries {
    subscribers: Mutex<Vec<Subscriber>>,
    pub delivered_messages: AtomicU64,
    pub committed_messages: AtomicU64,
    committed_bytes: watch::Sender<u64>,
}

struct Subscriber {
    channel: u16,
    sender: mpsc::UnboundedSender<Vec<Delivery>>,
}

impl Deliveries {
    /// Call this before consuming on the channel. lapin's own consumer yields only errors, and its
    /// end.
    pub fn subscribe(&self, channel: u16) -> mpsc::UnboundedReceiver<Vec<Delivery>> {
        let (sender, receiver) = mpsc::unbounded_channel();
        self.subscribers.lock().push(Subscriber { channel, sender });
        receiver
    }

    /// Says that bodies of this size have been committed, so that the pump may read as much more.
    pub fn release(&self, bytes: u64) {
        self.committed_bytes
            .send_modify(|committed| *committed += bytes);
    }

    fn has_subscribers(&self) -> bool {
        !self.subscribers.lock().is_empty()
    }

    /// Moves each delivery to its channel's subscriber. Returns the size of the bodies that were
    /// taken.
    fn distribute(&self, deliveries: &mut Vec<Delivery>) -> u64 {
        let mut taken_bytes = 0;
        for Subscriber { channel, sender } in self.subscribers.lock().iter() {
            let own: Vec<_> = deliveries
                .extract_if(.., |delivery| delivery.channel == *channel)
                .collect();
            if own.is_empty() {
                continue;
            }
            let bytes: u64 = own
                .iter()
                .map(|delivery| delivery.body.bytes.len() as u64)
                .sum();
            self.delivered_messages.fetch_add(own.len() as u64, Relaxed);
            // What a subscriber no longer takes stays unacked, and goes back to its queue.
            if sender.send(own).is_ok() {
                taken_bytes += bytes;
            }
        }
        taken_bytes
    }
}

/// Ends well if lapin closes its socket.
pub(crate) async fn run(
    broker: impl AsyncRead + AsyncWrite,
    lapin: UnixStream,
    deliveries: Arc<Deliveries>,
) -> Result<()> {
    let (from_broker, mut to_broker) = broker.split();
    let (from_lapin, to_lapin) = lapin.compat().split();
    let from_lapin = BufReader::with_capacity(READ_BYTES, from_lapin);
    tokio::select! {
        result = carry_inbound(from_broker, to_lapin, &deliveries) => result,
        result = copy_buf(from_lapin, &mut to_broker) => Ok(result.map(drop)?),
    }
}

async fn carry_inbound(
    mut from_broker: impl AsyncRead + Unpin,
    mut to_lapin: impl AsyncWrite + Unpin,
    deliveries: &Deliveries,
) -> Result<()> {
    let mut committed_bytes = deliveries.committed_bytes.subscribe();
    let mut delivered_bytes = 0;
    let mut splitter = Splitter::default();
    let mut buffer = vec![0; READ_BYTES];
    // Between reads, the buffer begins with this much of a frame that has not all come.
    let mut filled = 0;
    let mut last_write_to_lapin = Instant::now();
    loop {
        buffer.resize(buffer.len().max(filled + READ_BYTES / 2), 0);
        let read = from_broker.read(&mut buffer[filled..]).await?;
        ensure!(read > 0, "the broker closed the connection");
        filled += read;
        let consumed = splitter.split(&buffer[..filled])?;
        buffer.copy_within(consumed..filled, 0);
        filled -= consumed;

        delivered_bytes += deliveries.distribute(&mut splitter.deliveries);

        // The broker is alive, but lapin has seen nothing of the deliveries that show it. This
        // waits for a subscriber, so that no forged frame can land in the handshake.
        if last_write_to_lapin.elapsed() > FORGE_HEARTBEAT_AFTER && deliveries.has_subscribers() {
            splitter.other_frames.extend(HEARTBEAT);
        }
        if !splitter.other_frames.is_empty() {
            to_lapin.write_all(&splitter.other_frames).await?;
            splitter.other_frames.clear();
            last_write_to_lapin = Instant::now();
        }

        committed_bytes
            .wait_for(|committed| delivered_bytes <= committed + MAX_UNCOMMITTED_BYTES)
            .await?;
    }
}

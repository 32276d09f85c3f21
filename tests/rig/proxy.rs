//! Stands between the host and the broker, to cut or freeze the link, or to tamper with acks.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering::SeqCst},
    },
};

use tokio::{
    io::{AsyncBufRead, AsyncReadExt, AsyncWriteExt, BufReader, BufWriter},
    net::{TcpListener, TcpStream},
    sync::{Mutex, watch},
    task::JoinSet,
};

const BASIC_DELIVER: [u8; 4] = [0, 60, 0, 60];
const BASIC_ACK: [u8; 4] = [0, 60, 0, 80];

#[derive(Clone, Copy, Default, PartialEq)]
enum Acks {
    #[default]
    Pass,
    Drop,
    /// Each delivery is acked as it passes, as a host would that acks before it commits.
    Early,
}

#[derive(Default)]
struct Shared {
    cuts: watch::Sender<()>,
    freezes: AtomicU64,
    acks: std::sync::Mutex<Acks>,
    connections: AtomicU64,
    deliveries: AtomicU64,
}

pub struct Proxy {
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

impl Proxy {
    pub async fn to(broker_port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, shared) = (
            format!("amqp://{}", listener.local_addr().unwrap()),
            Arc::new(Shared::default()),
        );
        let (mut server, state) = (JoinSet::new(), shared.clone());
        server.spawn(async move {
            while let Ok((host, _)) = listener.accept().await {
                state.connections.fetch_add(1, SeqCst);
                let (state, mut cuts) = (state.clone(), state.cuts.subscribe());
                tokio::spawn(async move {
                    tokio::select! {
                        _ = carry(host, broker_port, &state) => {}
                        _ = cuts.changed() => {}
                    }
                });
            }
        });
        Self {
            url,
            shared,
            _server: server,
        }
    }

    /// Closes every open connection.
    pub fn cut(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Leaves every open connection open, and silent for good.
    pub fn freeze(&self) {
        self.shared.freezes.fetch_add(1, SeqCst);
    }

    pub fn drop_acks(&self, drop: bool) {
        *self.shared.acks.lock().unwrap() = if drop { Acks::Drop } else { Acks::Pass };
    }

    pub fn ack_early(&self) {
        *self.shared.acks.lock().unwrap() = Acks::Early;
    }

    pub fn connections(&self) -> u64 {
        self.shared.connections.load(SeqCst)
    }

    pub fn deliveries(&self) -> u64 {
        self.shared.deliveries.load(SeqCst)
    }
}

async fn carry(mut host: TcpStream, broker_port: u16, shared: &Shared) -> io::Result<()> {
    let mut broker = TcpStream::connect(("127.0.0.1", broker_port)).await?;
    host.set_nodelay(true).and(broker.set_nodelay(true))?;
    let mut greeting = [0; 8];
    host.read_exact(&mut greeting).await?;
    broker.write_all(&greeting).await?;

    let ((from_host, to_host), (from_broker, to_broker)) = (host.split(), broker.split());
    let (mut from_host, mut from_broker) = (
        BufReader::new(from_host),
        BufReader::with_capacity(1 << 16, from_broker),
    );
    let (mut to_host, to_broker) = (
        BufWriter::with_capacity(1 << 16, to_host),
        Mutex::new(to_broker),
    );
    let (freezes, acks) = (shared.freezes.load(SeqCst), || *shared.acks.lock().unwrap());
    let next = async |reader: &mut (dyn AsyncBufRead + Unpin + Send)| -> io::Result<Vec<u8>> {
        let frame = read_frame(reader).await;
        if shared.freezes.load(SeqCst) != freezes {
            std::future::pending().await
        } else {
            frame
        }
    };
    let is = |frame: &[u8], method: [u8; 4]| frame[0] == 1 && frame[7..].starts_with(&method);

    let up = async {
        loop {
            let frame = next(&mut from_host).await?;
            if acks() == Acks::Pass || !is(&frame, BASIC_ACK) {
                to_broker.lock().await.write_all(&frame).await?;
            }
        }
    };
    let down = async {
        loop {
            let frame = next(&mut from_broker).await?;
            if is(&frame, BASIC_DELIVER) {
                shared.deliveries.fetch_add(1, SeqCst);
                if acks() == Acks::Early {
                    let tag = &frame[12 + usize::from(frame[11])..][..8];
                    to_broker
                        .lock()
                        .await
                        .write_all(
                            &[&frame[..3], &[0, 0, 0, 13], &BASIC_ACK, tag, &[0, 0xCE]].concat(),
                        )
                        .await?;
                }
            }
            to_host.write_all(&frame).await?;
            if from_broker.buffer().is_empty() {
                to_host.flush().await?;
            }
        }
    };
    tokio::select! {
        result = up => result,
        result = down => result,
    }
}

async fn read_frame(reader: &mut (dyn AsyncBufRead + Unpin + Send)) -> io::Result<Vec<u8>> {
    let mut frame = vec![0; 7];
    reader.read_exact(&mut frame).await?;
    frame.resize(
        8 + u32::from_be_bytes([frame[3], frame[4], frame[5], frame[6]]) as usize,
        0,
    );
    reader.read_exact(&mut frame[7..]).await?;
    Ok(frame)
}

//! An HTTP client that costs little, since it shares the machine with what it measures.

use std::{
    sync::atomic::{AtomicU64, Ordering::Relaxed},
    time::{Duration, Instant},
};

use futures_util::future::join_all;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
};

use crate::{table::ms, workload::STANDARD};

pub struct Connection {
    socket: TcpStream,
    answer: Vec<u8>,
}

impl Connection {
    pub async fn open(port: u16) -> Self {
        let socket = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
        socket.set_nodelay(true).unwrap();
        Self {
            socket,
            answer: Vec::with_capacity(1024),
        }
    }

    /// Sends one event, and expects it to be done.
    pub async fn send(&mut self, wait: &str, n: u64) {
        let body = STANDARD.event(n, 0);
        let request = format!(
            "POST /v1/events?wait={wait} HTTP/1.1\r\nhost: localhost\r\ncontent-length: {}\r\n\r\n{body}",
            body.len()
        );
        self.socket.write_all(request.as_bytes()).await.unwrap();
        self.answer.clear();
        while !self.answer.ends_with(b"}") {
            assert!(
                self.socket.read_buf(&mut self.answer).await.unwrap() > 0,
                "the server hung up"
            );
        }
        let answer = str::from_utf8(&self.answer).unwrap();
        assert!(answer.contains(r#""outcome":"done""#), "{answer}");
    }
}

/// Sends `events` over many connections, at `rate` a second or else flat out.
/// Returns the rate reached, and each event's latency from when it was due to be sent.
pub async fn load(
    port: u16,
    wait: &str,
    connections: usize,
    events: u64,
    rate: Option<f64>,
) -> (f64, Vec<f64>) {
    let mut open = Vec::new();
    for _ in 0..connections {
        open.push(Connection::open(port).await);
    }
    let (next, began) = (AtomicU64::new(0), Instant::now());
    let send_all = async |mut connection: Connection| {
        let mut latencies = Vec::new();
        while let Some(n) = Some(next.fetch_add(1, Relaxed)).filter(|n| *n < events) {
            let due = rate.map_or_else(Instant::now, |rate| {
                began + Duration::from_secs_f64(n as f64 / rate)
            });
            if rate.is_some() {
                tokio::time::sleep_until(due.into()).await;
            }
            connection.send(wait, n).await;
            latencies.push(ms(due.elapsed()));
        }
        latencies
    };
    let latencies = join_all(open.into_iter().map(send_all)).await.concat();
    (events as f64 / began.elapsed().as_secs_f64(), latencies)
}

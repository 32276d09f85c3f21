//! Stands in for a DNS name or a virtual address that a failover moves. Open connections stay where they are.

use std::{
    io,
    sync::{
        Arc,
        atomic::{AtomicU16, Ordering::SeqCst},
    },
};

use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

pub struct Forwarder {
    /// Its host and port.
    pub address: String,
    target: Arc<AtomicU16>,
    _server: JoinSet<()>,
}

impl Forwarder {
    /// Forwards to this port on loopback.
    pub async fn to(port: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap().to_string();
        let target = Arc::new(AtomicU16::new(port));
        let current = target.clone();
        let mut server = JoinSet::new();
        server.spawn(async move {
            while let Ok((client, _)) = listener.accept().await {
                tokio::spawn(carry(client, current.load(SeqCst)));
            }
        });
        Self {
            address,
            target,
            _server: server,
        }
    }

    pub fn point_at(&self, port: u16) {
        self.target.store(port, SeqCst);
    }
}

async fn carry(mut client: TcpStream, port: u16) -> io::Result<()> {
    let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
    client.set_nodelay(true)?;
    server.set_nodelay(true)?;
    tokio::io::copy_bidirectional(&mut client, &mut server)
        .await
        .map(drop)
}

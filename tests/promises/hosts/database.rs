//! PostgreSQL is down, loses an answer, or is reached over TLS.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::SeqCst},
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};

use super::*;
use crate::rounds;

#[tokio::test]
async fn while_it_is_down_nothing_is_acked_and_the_hosts_resume_by_themselves() {
    let (postgres, amqp) = (SqlServer::own_postgres(), Amqp::shared().await);
    let setup = Rig::setup().config(&amqp.workshop(&amqp.url)).plugin("counter", "counter", "");
    let service = setup.hosts(2, &postgres.store_url()).await;
    service[0].until_link("consume", "equipment", "up").await;
    amqp.publish("equipment", rounds(50, 0, 2)).await;
    service[0].expect_counts("counter", 50, 2).await;

    postgres.kill();
    for rig in &*service {
        until("it is not ready", async || rig.get("/readyz").await.status == 503).await;
        assert!(rig.post("/v1/events", event("k0", 0)).await.headers.contains_key("retry-after"));
        assert_has(&rig.get("/metrics").await.text, "andon_ready 0");
    }
    amqp.publish("equipment", rounds(50, 2, 2)).await;
    amqp.until_queue("equipment", 100, 0).await;
    let down_ms = now_ms();
    until("every lease has run out", async || now_ms() > down_ms + 5000).await;

    postgres.start();
    service.until_balanced().await;
    service[1].expect_counts("counter", 50, 4).await;
}

/// Passes everything on, but hangs up after each of the next `to_lose` commits before its answer comes.
async fn lose_answers(port: u16, to_lose: Arc<AtomicU64>) -> u16 {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let own_port = listener.local_addr().unwrap().port();
    tokio::spawn(async move {
        while let Ok((host, _)) = listener.accept().await {
            tokio::spawn(carry(host, port, to_lose.clone()));
        }
    });
    own_port
}

async fn carry(mut host: TcpStream, port: u16, to_lose: Arc<AtomicU64>) -> std::io::Result<()> {
    let (mut server, mut up, mut down) =
        (TcpStream::connect(("127.0.0.1", port)).await?, vec![0; 1 << 20], vec![0; 1 << 20]);
    host.set_nodelay(true).and(server.set_nodelay(true))?;
    loop {
        tokio::select! {
            Ok(read @ 1..) = server.read(&mut down) => host.write_all(&down[..read]).await?,
            Ok(read @ 1..) = host.read(&mut up) => {
                server.write_all(&up[..read]).await?;
                if up[..read].ends_with(b"COMMIT\0") && to_lose.fetch_update(SeqCst, SeqCst, |n| n.checked_sub(1)).is_ok() {
                    drop(host);
                    server.shutdown().await?;
                    return server.read_to_end(&mut down).await.map(drop);
                }
            }
            else => return Ok(()),
        }
    }
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_neither_dropped_nor_applied_twice() {
    let (postgres, amqp, to_lose) = (SqlServer::postgres(), Amqp::shared().await, Arc::new(AtomicU64::new(0)));
    let port = lose_answers(postgres.port, to_lose.clone()).await;
    let store = postgres.store_url().replace(&format!(":{}/", postgres.port), &format!(":{port}/"));
    let rig = Rig::setup().config(&amqp.workshop(&amqp.url)).plugin("counter", "counter", "").on(&store).start().await;
    rig.until_link("consume", "equipment", "up").await;
    for n in 0..3 {
        // The commit that takes them in, and the one with their outcomes.
        to_lose.store(2, SeqCst);
        let round: Vec<_> = rounds(20, n, 1).collect();
        amqp.publish("equipment", [&round[..], &round[..5]].concat()).await;
        rig.expect_counts("counter", 20, n + 1).await;
        rig.until_status("duplicates", 5 * (n + 1)).await;
        assert_eq!(to_lose.load(SeqCst), 0);
    }
    rig.until_quiet().await;
    assert_eq!(rig.plugin("counter").await["done"], 60);
}

#[tokio::test]
async fn tls_is_verified_services_are_kept_apart_and_a_mistake_is_named() {
    let postgres = SqlServer::postgres();
    let plain = postgres.store_url();
    let tls = format!("{plain}?sslmode=require&sslrootcert={}", postgres.ca_file().display());
    let same = event("k", 1);
    for service in ["one", "冲压 \\\"two\\\""] {
        let rig = Rig::setup()
            .config(&format!("service = \"{service}\""))
            .plugin("counter", "counter", "")
            .on(&tls)
            .start()
            .await;
        rig.expect("done", same.clone()).await;
        assert_has(&rig.cli(&["backup", "copy"]).await.error(), "pg_dump");
    }

    Db::connect(plain.clone()).await.run("UPDATE andon_one.version SET number = 99").await;
    for (store, error) in [
        (format!("{plain}?sslmode=require"), "certificate"),
        (plain.replace("root:", "root:not"), "password authentication failed"),
        (plain, "it has schema version 99"),
        ("mysql://root@127.0.0.1/x".to_owned(), "a store is a folder, or a postgres:// URL"),
    ] {
        let said = Rig::setup().config("service = 'one'").on(&store).lay_out().cli(&["run"]).await.error();
        assert!(said.contains(error) && !said.contains(PASSWORD), "{said}");
    }
}

//! PostgreSQL is down, full or old, loses an answer, fails over, or is reached over TLS or through a pooler.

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
    let setup = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("counter", "counter", "");
    let service = setup.hosts(2, &postgres.store_url()).await;
    service[0].until_link("consume", "equipment", "up").await;
    amqp.publish("equipment", rounds(50, 0, 2)).await;
    service[0].expect_counts("counter", 50, 2).await;

    postgres.kill();
    for rig in &*service {
        until("it is not ready", async || {
            rig.get("/readyz").await.status == 503
        })
        .await;
        assert!(
            rig.post("/v1/events", event("k0", 0))
                .await
                .headers
                .contains_key("retry-after")
        );
        assert_has(&rig.get("/metrics").await.text, "andon_ready 0");
    }
    amqp.publish("equipment", rounds(50, 2, 2)).await;
    amqp.until_queue("equipment", 100, 0).await;
    let down_ms = now_ms();
    until("every lease has run out", async || {
        now_ms() > down_ms + 5000
    })
    .await;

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
    let (mut server, mut up, mut down) = (
        TcpStream::connect(("127.0.0.1", port)).await?,
        vec![0; 1 << 20],
        vec![0; 1 << 20],
    );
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
    let (postgres, amqp, to_lose) = (
        SqlServer::postgres(),
        Amqp::shared().await,
        Arc::new(AtomicU64::new(0)),
    );
    let port = lose_answers(postgres.port, to_lose.clone()).await;
    let store = postgres
        .store_url()
        .replace(&format!(":{}/", postgres.port), &format!(":{port}/"));
    let rig = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("counter", "counter", "")
        .on(&store)
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    for n in 0..3 {
        // The commit that takes them in, and the one with their outcomes.
        to_lose.store(2, SeqCst);
        let round: Vec<_> = rounds(20, n, 1).collect();
        amqp.publish("equipment", [&round[..], &round[..5]].concat())
            .await;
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
    let tls = format!(
        "{plain}?sslmode=require&sslrootcert={}",
        postgres.ca_file().display()
    );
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

    Db::connect(plain.clone())
        .await
        .run("UPDATE andon_one.version SET number = 99")
        .await;
    for (store, error) in [
        (format!("{plain}?sslmode=require"), "certificate"),
        // In capitals the name still leads to loopback, and is not one that Andon knows to be local.
        (
            format!(
                "postgres:///none?host=LOCALHOST&port={}&user=root&password={PASSWORD}",
                postgres.port
            ),
            "certificate",
        ),
        (
            plain.replace("root:", "root:not"),
            "password authentication failed",
        ),
        (plain, "it has schema version 99"),
        (
            format!("host=127.0.0.1 password={PASSWORD}"),
            "a store in PostgreSQL is a URL",
        ),
        (
            "mysql://root@127.0.0.1/x".to_owned(),
            "a store is a folder, or a postgres:// URL",
        ),
    ] {
        let said = Rig::setup()
            .config("service = 'one'")
            .on(&store)
            .lay_out()
            .cli(&["run"])
            .await
            .error();
        assert!(said.contains(error) && !said.contains(PASSWORD), "{said}");
    }
}

#[tokio::test]
async fn a_pooler_works_in_session_mode_and_is_refused_by_name_in_any_other() {
    let db = SqlServer::postgres().database().await;
    for mode in ["transaction", "statement"] {
        let pooler = PgBouncer::start(SqlServer::postgres(), mode, 20);
        let said = counter()
            .on(&db.url_at(&pooler.address))
            .lay_out()
            .cli(&["run"])
            .await
            .error();
        assert_has(&said, "set pool_mode = session");
        assert_eq!(db.run("SELECT to_regnamespace('andon_andon')").await, [""]);
    }

    let pooler = PgBouncer::start(SqlServer::postgres(), "session", 20);
    let url = db.url_at(&pooler.address);
    assert_has(
        &counter()
            .on(&url.replace("root:", "root:not"))
            .lay_out()
            .cli(&["run"])
            .await
            .error(),
        "authentication",
    );
    let rig = counter().on(&url).start().await;
    rig.publish(rounds(20, 0, 5)).await;
    rig.crash_and_restart().await;
    rig.publish(rounds(20, 5, 5)).await;
    rig.expect_counts("counter", 20, 10).await;
}

#[tokio::test]
async fn a_host_waits_at_its_start_while_the_server_has_no_connection_for_it() {
    let db = SqlServer::postgres().database().await;
    let name = db.name();
    db.run(&format!(
        "CREATE USER {name} PASSWORD '{PASSWORD}' CONNECTION LIMIT 0; ALTER DATABASE {name} OWNER TO {name}"
    ))
    .await;
    let rig = counter()
        .on(&db.url.replace("root:", &format!("{name}:")))
        .lay_out();
    rig.spawn();
    until("it has been refused three times", async || {
        rig.logged("too many connections") >= 3
    })
    .await;

    // Enough to join the service, and too few to start.
    db.run(&format!("ALTER USER {name} CONNECTION LIMIT 1"))
        .await;
    rig.until_logged("listening on").await;
    tokio::time::sleep(std::time::Duration::from_secs(2)).await;
    db.run(&format!("ALTER USER {name} CONNECTION LIMIT -1"))
        .await;
    rig.until_logged("ready;").await;
    rig.publish(rounds(5, 0, 2)).await;
    rig.expect_counts("counter", 5, 2).await;
}

#[tokio::test]
async fn of_several_servers_the_writable_one_is_used_and_after_a_failover_nothing_is_read_from_the_old_one()
 {
    let old = SqlServer::own_postgres();
    let db = old.database().await;
    let new = old.standby();
    let standby = Db::connect(db.url_at(&format!("127.0.0.1:{}", new.port))).await;
    let hosts = format!(
        "127.0.0.1:{},127.0.0.1:{},127.0.0.1:{}",
        free_port(),
        new.port,
        old.port
    );
    let rig = counter().on(&db.url_at(&hosts)).start().await;
    rig.publish(rounds(20, 0, 2)).await;
    rig.expect_counts("counter", 20, 2).await;

    // The old server keeps its connections, and from now on its data.
    db.run("ALTER SYSTEM SET default_transaction_read_only = on")
        .await;
    db.run("SELECT pg_reload_conf()").await;
    until("the host's writes are refused", async || {
        rig.logged("read-only") > 0
    })
    .await;
    let written = db.run("SELECT pg_current_wal_flush_lsn()").await.concat();
    standby
        .until(
            &format!("SELECT pg_last_wal_replay_lsn() >= '{written}'"),
            &["t"],
        )
        .await;
    standby.run("SELECT pg_promote()").await;

    until("it is ready again", async || {
        rig.get("/readyz").await.status == 200
    })
    .await;
    rig.publish(rounds(20, 2, 2)).await;
    rig.expect_counts("counter", 20, 4).await;
}

#[tokio::test]
async fn a_commit_of_thousands_of_statements_is_one_transaction() {
    let db = SqlServer::postgres().database().await;
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .on(&db.url)
        .start()
        .await;
    // A commit begins by locking a row, so a statement that finds no transaction id has come after its COMMIT.
    db.run(
        "CREATE TABLE public.strays (n int);
         CREATE FUNCTION public.note() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN
             IF txid_current_if_assigned() IS NULL THEN INSERT INTO public.strays VALUES (1); END IF;
             RETURN NULL;
         END $$;
         CREATE TRIGGER note BEFORE INSERT ON andon_andon.alerts FOR EACH STATEMENT EXECUTE FUNCTION public.note()",
    )
    .await;

    // Each alert is a statement.
    let alarms = Value::from_iter((0..50).map(|n| json!({ "alarm": format!("alarm {n}") })));
    rig.publish((0..100).map(|key| scripted(&format!("k{key}"), 0, alarms.clone())))
        .await;
    db.until("SELECT count(*) FROM andon_andon.alerts", &["5000"])
        .await;
    let largest = "SELECT max(n) > 30 FROM (SELECT count(*) AS n FROM andon_andon.alerts GROUP BY xmin::text) AS sizes";
    assert_eq!(db.run(largest).await, ["t"]);
    assert_eq!(db.run("SELECT count(*) FROM strays").await, ["0"]);
}

#[tokio::test]
async fn a_keys_state_is_listed_across_tenants_on_the_oldest_supported_server() {
    let rig = counter()
        .on(&SqlServer::old_postgres().store_url())
        .start()
        .await;
    for tenant in ["a", "b", "c"] {
        rig.expect("done", event("wanted", 0).with("tenant", tenant))
            .await;
        rig.expect("done", event("other", 0).with("tenant", tenant))
            .await;
    }
    let listed = rig.cli(&["state", "counter", "--key", "wanted"]).await.ok();
    assert_eq!(
        (
            listed.matches("wanted").count(),
            listed.matches("other").count()
        ),
        (3, 0),
        "{listed}"
    );
}

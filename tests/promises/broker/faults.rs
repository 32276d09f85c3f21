//! Whatever happens to the broker or the link, each event is handled once and in order.

use std::{
    io::Write,
    sync::Arc,
    time::{Duration, Instant},
};

use flate2::{Compression, write::GzEncoder};
use lapin::BasicProperties;
use rig::*;

use super::workshop;
use crate::rounds;

#[tokio::test]
async fn the_host_outlasts_a_late_broker_a_restart_and_a_cut_during_recovery() {
    let rabbit = Arc::new(Rabbit::stopped());
    let proxy = Proxy::to(rabbit.port).await;
    let config = format!(
        "[broker]\nurl = {:?}\n[modules.equipment]\nnumber = 1",
        proxy.url
    );
    let rig = Rig::setup()
        .config(&config)
        .plugin("counter", "counter", "")
        .start()
        .await;
    rig.until_link("consume", "equipment", "down").await;

    let began = Instant::now();
    rabbit.restart().await;
    rig.until_link("consume", "equipment", "up").await;
    assert!(
        proxy.connections() < 20 + began.elapsed().as_secs(),
        "{} tries are no backoff",
        proxy.connections()
    );

    let mut amqp = Amqp::connect(&rabbit.url(), "andon.").await;
    let load = async {
        for n in 0..100 {
            amqp.insist("equipment", &rounds(100, n, 1).collect::<Vec<_>>())
                .await;
        }
    };
    tokio::join!(load, async {
        until("the host is at work", async || proxy.deliveries() > 500).await;
        rabbit.restart().await;
        for _ in 0..3 {
            let connections = proxy.connections();
            proxy.cut();
            until("the host connects again", async || {
                proxy.connections() > connections
            })
            .await;
        }
    });
    rig.expect_counts("counter", 100, 100).await;
    amqp.reconnect().await.until_queue("equipment", 0, 1).await;
}

#[tokio::test]
async fn a_frozen_link_is_noticed_within_three_heartbeats() {
    let (amqp, proxy) = (Amqp::shared().await, Proxy::to(Rabbit::shared().port).await);
    let rig = workshop(&amqp, &format!("{}?heartbeat=2", proxy.url), "counter", "").await;

    let began = Instant::now();
    proxy.freeze();
    amqp.publish("equipment", rounds(10, 0, 10)).await;
    rig.until_logged(&format!("not consuming {}", amqp.queue("equipment")))
        .await;
    assert!(
        began.elapsed() < Duration::from_secs(6),
        "noticed after {:?}",
        began.elapsed()
    );
    rig.expect_counts("counter", 10, 10).await;
}

#[tokio::test]
async fn a_deleted_queue_is_declared_again_and_the_others_are_undisturbed() {
    let amqp = Amqp::shared().await;
    let rig = Rig::setup()
        .config(&amqp.config(&amqp.url, ""))
        .plugin("counter", "counter", "")
        .start()
        .await;
    amqp.until_queue("equipment", 0, 1).await;
    amqp.until_queue("orders", 0, 1).await;

    amqp.delete("equipment").await;
    amqp.until_queue("equipment", 0, 1).await;
    amqp.publish("equipment", rounds(10, 0, 10)).await;
    rig.expect_counts("counter", 10, 10).await;
    assert_eq!(
        rig.logged(&format!("consuming {}", amqp.queue("orders"))),
        1
    );
}

#[tokio::test]
async fn a_disconnect_during_a_call_neither_runs_it_twice_nor_sends_a_stale_ack() {
    let (amqp, proxy, web) = (
        Amqp::shared().await,
        Proxy::to(Rabbit::shared().port).await,
        Web::start().await,
    );
    let rig = workshop(
        &amqp,
        &proxy.url,
        "puppet",
        &(web.grant() + "timeout = \"80s\""),
    )
    .await;
    proxy.drop_acks(true);
    amqp.publish(
        "equipment",
        [scripted("k", 1, json!([web.call("/gate"), "note"]))],
    )
    .await;
    until("the call is running", async || web.hits() == 1).await;

    proxy.cut();
    proxy.drop_acks(false);
    until("the event has come again", async || {
        rig.status().await["duplicates"].number() > 0
    })
    .await;
    amqp.publish("equipment", [scripted("k", 2, json!(["note"]))])
        .await;
    web.open_gate();
    rig.until_state("puppet", "k", "seen", json!([1, 2])).await;
    assert_eq!(web.hits(), 1);
    assert_eq!(rig.logged("PRECONDITION"), 0);
}

#[tokio::test]
async fn a_queue_with_other_arguments_is_used_as_it_is() {
    let (amqp, proxy) = (Amqp::shared().await, Proxy::to(Rabbit::shared().port).await);
    amqp.declare("equipment", json!({ "x-max-length": 5000 }))
        .await;
    amqp.publish("equipment", rounds(10, 0, 10)).await;

    let rig = workshop(&amqp, &proxy.url, "counter", "").await;
    rig.expect_counts("counter", 10, 10).await;
    assert_eq!(rig.logged("already exists, and is used as it is"), 1);
    assert!(
        proxy.connections() <= 3,
        "one for the queue, and one each to look for broadcasts and system events"
    );
}

#[tokio::test]
async fn twenty_five_kills_with_deliveries_unacked_lose_and_reorder_nothing() {
    let (amqp, proxy) = (Amqp::shared().await, Proxy::to(Rabbit::shared().port).await);
    let rig = workshop(&amqp, &proxy.url, "counter", "").await;
    rig.kill();
    amqp.publish("equipment", rounds(10, 0, 300)).await;

    proxy.drop_acks(true);
    for _ in 0..25 {
        let before = proxy.deliveries();
        rig.start().await;
        until("the host holds deliveries", async || {
            proxy.deliveries() > before
        })
        .await;
        rig.kill();
        // A store that forgets what it was given leaves the broker's copy as the only one.
        std::fs::remove_file(rig.path("data/andon.db")).unwrap();
        std::fs::remove_file(rig.path("data/andon.db-wal")).unwrap();
    }
    proxy.drop_acks(false);
    rig.start().await;
    rig.expect_counts("counter", 10, 300).await;
    assert_eq!(rig.status().await["dead"], 0);
}

#[tokio::test]
async fn binary_ids_and_header_names_do_not_end_the_connection() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "").await;
    amqp.publish("equipment", rounds(5, 0, 1)).await;
    // Their uids are their binary message ids, which must stay distinct.
    amqp.publish_with_pika(
        &["--binary"],
        rounds(5, 1, 1).map(|event| ("equipment", event.with("uid", Value::Null))),
    )
    .await;
    amqp.publish("equipment", rounds(5, 2, 1)).await;

    rig.expect_counts("counter", 5, 3).await;
    assert_eq!(
        (
            rig.logged("not consuming"),
            rig.status().await["without_uid"].number()
        ),
        (0, 0)
    );
}

#[tokio::test]
async fn a_full_store_leaves_events_in_the_queue_until_there_is_room() {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup()
        .on_sqlite()
        .config("limits.store = \"4MiB\"")
        .config(&amqp.workshop(&amqp.url));
    let rig = setup.plugin("counter", "counter", "").start().await;
    rig.cli(&["plugins", "pause", "counter"]).await.ok();
    rig.until_link("consume", "equipment", "up").await;

    amqp.publish(
        "equipment",
        rounds(100, 0, 200).map(|event| event.with("padding", "x".repeat(2000))),
    )
    .await;
    rig.until_link("consume", "equipment", "held").await;
    assert!(matches!(amqp.inspect("equipment").await, Some((1.., 0))));

    rig.cli(&["plugins", "resume", "counter"]).await.ok();
    rig.expect_counts("counter", 100, 200).await;
    assert_eq!(rig.status().await["duplicates"], 0);
}

#[tokio::test]
async fn amqps_works_with_a_private_ca_and_not_without_it() {
    let (amqp, rabbit) = (Amqp::shared().await, Rabbit::shared());
    let url = format!("amqps://guest:guest@127.0.0.1:{}", rabbit.tls_port);
    let wary = Rig::setup().config(&amqp.config(&url, "")).start().await;
    wary.until_link("consume", "equipment", "down").await;
    assert_has(&wary.log(), "certificate");
    assert!(!wary.log().contains("guest"), "the password is in the log");
    drop(wary);

    let config = amqp.config(&url, &format!("ca_file = {:?}", rabbit.ca_file()));
    let rig = Rig::setup()
        .config(&config)
        .plugin("counter", "counter", "")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    amqp.publish("equipment", rounds(10, 0, 500)).await;
    rig.expect_counts("counter", 10, 500).await;
}

#[tokio::test]
async fn a_dead_url_is_passed_over_for_the_next() {
    let amqp = Amqp::shared().await;
    let urls = format!("[\"amqp://127.0.0.1:{}\", \"{}/\"]", free_port(), amqp.url);
    let rig = Rig::setup()
        .config(&amqp.workshop("URLS").replace("\"URLS\"", &urls))
        .plugin("counter", "counter", "")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    amqp.publish("equipment", rounds(1, 0, 1)).await;
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn order_holds_through_failures_a_reload_and_a_reconnect() {
    let (amqp, proxy, web) = (
        Amqp::shared().await,
        Proxy::to(Rabbit::shared().port).await,
        Web::start().await,
    );
    let config = format!("{}retry = {}", web.grant(), json!(vec!["100ms"; 900]));
    let rig = workshop(&amqp, &proxy.url, "puppet", &config).await;
    web.set_down(true);
    let note = |key, n| scripted(key, n, json!([{ "retry_before": 1 + n % 2 }, "note"]));

    proxy.drop_acks(true);
    amqp.publish(
        "equipment",
        [
            scripted("stuck", 1, json!([web.call("/"), "note"])),
            note("stuck", 2),
            note("free", 1),
        ],
    )
    .await;
    rig.until_state("puppet", "free", "seen", json!([1])).await;
    rig.replace("puppet", &wasm::edition("puppet", 1)).await;
    amqp.publish("equipment", [note("stuck", 3), note("free", 2)])
        .await;
    proxy.cut();
    proxy.drop_acks(false);
    amqp.publish("equipment", [note("stuck", 4), note("free", 3)])
        .await;

    rig.until_state("puppet", "free", "seen", json!([1, 2, 3]))
        .await;
    assert_eq!(rig.state("puppet", "stuck", "seen").await, Value::Null);
    web.set_down(false);
    rig.until_state("puppet", "stuck", "seen", json!([1, 2, 3, 4]))
        .await;
}

#[tokio::test]
async fn messages_that_inflate_a_thousandfold_are_taken_a_few_at_a_time() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "").await;
    rig.stop().await;
    let gzip = |bytes: &[u8]| {
        let mut member = GzEncoder::new(Vec::new(), Compression::default());
        member
            .write_all(bytes)
            .and_then(|()| member.finish())
            .unwrap()
    };
    let padding = gzip(format!("{}\"}}", "x".repeat(1_000_000)).as_bytes());
    let message = |n| {
        let start = format!(r#"{{"event_id":65537,"uid":{n},"key":"k0","padding":""#);
        (
            [gzip(start.as_bytes()), padding.clone()].concat(),
            BasicProperties::default().with_content_encoding("gzip".into()),
        )
    };
    assert!(amqp.try_publish("equipment", (0..500).map(message)).await);

    rig.start().await;
    rig.expect_counts("counter", 1, 500).await;
    assert!(
        rig.memory_mib().1 < 350,
        "they were 500 MB; {:?}",
        rig.memory_mib()
    );
}

//! `andon store migrate` leaves nothing behind.

use super::*;
use crate::rounds;

/// All that the API tells of a store.
async fn everything(rig: &Rig) -> Vec<Value> {
    let lists = [
        "state?plugin=counter",
        "state?plugin=puppet",
        "dead?limit=2",
        "alerts?status=open",
        "audit?limit=9",
        "switches?",
    ];
    let mut all = Vec::new();
    for list in lists {
        let items = rig.list(&format!("/v1/{list}")).await;
        assert!(!items.is_empty(), "{list}");
        all.push(items.into());
    }
    let status = rig.status().await;
    all.extend(
        ["waiting", "dead", "scheduled", "outbox", "duplicates"].map(|count| status[count].clone()),
    );
    all.extend(
        status["plugins"]
            .list()
            .iter()
            .flat_map(|plugin| ["version", "status", "done"].map(|field| plugin[field].clone())),
    );
    all.push(rig.get("/v1/events/dead").await.expect(200));
    all
}

#[tokio::test]
async fn a_store_moves_whole_and_goes_on_where_it_stopped() {
    let (amqp, store) = (Amqp::shared().await, SqlServer::postgres().store_url());
    let closed = format!("amqp://127.0.0.1:{}", free_port());
    let setup = Rig::setup()
        .config(&amqp.workshop(&closed))
        .plugin("counter", "counter", "");
    let setup = setup.plugin("puppet", "puppet", "settings.modules = [2]\nretry = ['1h']");
    let old = setup.clone().on_sqlite().start().await;
    let acts = [
        ("dead", json!(["reject"])),
        ("also dead", json!(["reject"])),
        ("third", json!(["reject"])),
        ("retried", json!(["retry"])),
        (
            "nul\0钥匙",
            json!(["note", { "alarm": "hot" }, { "report": 5 << 16 }, { "timer": { "name": "a", "delay_ms": 86_400_000 } }]),
        ),
    ];
    old.results(Value::from_iter(acts.map(|(key, acts)| {
        scripted(key, 1, acts)
            .with("event_id", "2:1")
            .with("uid", key)
    })))
    .await;
    let first: Vec<_> = rounds(100, 0, 3).collect();
    old.publish(first.clone()).await;
    old.expect_counts("counter", 100, 3).await;
    old.cli(&["switch", "off", "1:9"]).await.ok();
    old.cli(&["plugins", "pause", "counter"]).await.ok();
    old.publish(rounds(100, 3, 2)).await;
    old.until_status("scheduled", 1).await;
    let before = everything(&old).await;

    assert_has(
        &old.cli(&["store", "migrate", "--to", &store]).await.error(),
        "another Andon is using it",
    );
    old.stop().await;
    assert_has(
        &old.cli(&["store", "migrate", "--to", &store]).await.ok(),
        "201 waiting, 3 dead",
    );
    assert_has(
        &old.cli(&["run"]).await.error(),
        "has been moved to PostgreSQL",
    );
    std::fs::remove_file(old.path("data/moved")).unwrap();
    assert_has(
        &old.cli(&["store", "migrate", "--to", &store]).await.error(),
        "already has a store",
    );

    // With a broken file, the version that it last served must come from the store.
    let service = setup
        .file("puppet", b"junk".to_vec())
        .hosts(2, &store)
        .await;
    assert_eq!(everything(&service[1]).await, before);
    assert_eq!(service[0].publish(first).await["duplicates"], 300);
    service[0].publish(rounds(100, 5, 1)).await;
    service[0].cli(&["plugins", "resume", "counter"]).await.ok();
    service[0].expect_counts("counter", 100, 6).await;
    let more = json!(["note", { "alarm": "cold" }, { "cancel": "a" }]);
    service[0]
        .expect(
            "done",
            scripted("nul\0钥匙", 2, more).with("event_id", "2:1"),
        )
        .await;
    service[0].until_alerts("open", 2).await;
    service[0].until_status("scheduled", 0).await;

    for rig in &*service {
        rig.stop().await;
    }
    let rig = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .on(&store)
        .start()
        .await;
    assert_eq!(amqp.take("orders", 1).await[0].body["data"]["n"], 1);
    rig.until_status("outbox", 0).await;
}

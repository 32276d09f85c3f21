//! System events come from services and from the host itself, and never from a failure to handle one.

use std::time::Duration;

use rig::*;

use crate::EAR;

/// The texts of the host's events of this kind. One that says that the trouble has ended has none.
async fn heard(rig: &Rig, kind: &str) -> Vec<Value> {
    let all = rig.state("ear", &format!("andon.{kind}"), "65535:1").await;
    all.as_array()
        .into_iter()
        .flatten()
        .map(|event| event["text"].clone())
        .collect()
}

async fn until_heard(rig: &Rig, kind: &str, part: &str) {
    until(kind, async || !heard(rig, kind).await.is_empty()).await;
    assert_has(heard(rig, kind).await[0].text(), part);
}

#[tokio::test]
async fn any_json_is_taken_over_http_under_its_routing_key() {
    let rig = Rig::setup()
        .plugin("ear", "puppet", EAR)
        .plugin("counter", "counter", "")
        .start()
        .await;
    for (query, body) in [
        ("uid=1", r#"{"event_id":"1:1"}"#),
        ("uid=1", "[]"),
        ("uid=2", "7"),
    ] {
        rig.post(&format!("/v1/system/disk.full?wait=true&{query}"), body)
            .await
            .expect(200);
    }
    assert_eq!(
        rig.state("ear", "disk.full", "65535:1").await,
        json!([{ "event_id": "1:1" }, 7])
    );
    assert_has(
        &rig.post("/v1/system/disk.full", "{").await.refusal(400),
        "the JSON ends early",
    );
    assert_eq!(rig.plugin("counter").await["done"], 0);
}

#[tokio::test]
async fn the_host_tells_of_each_trouble_once_with_the_broker_down_and_of_its_end_after_a_restart() {
    let closed = format!("amqp://127.0.0.1:{}", free_port());
    let rig = Rig::setup()
        .config(&format!(
            "broker.url = {closed:?}\nsystem = {{ dead = 3, backlog = 30 }}"
        ))
        .plugin("ear", "puppet", EAR)
        .plugin("watchdog", "watchdog", "")
        .plugin(
            "failing",
            "puppet",
            "settings = { modules = [2], do = [\"retry\"] }",
        )
        .plugin(
            "rejecting",
            "puppet",
            "settings = { modules = [3], do = [\"reject\"] }",
        )
        .plugin(
            "slow",
            "puppet",
            "settings = { modules = [4], do = [{ sleep = 150 }] }",
        )
        .plugin("counter", "counter", "")
        .start()
        .await;
    for (module, count) in [(2, 40), (3, 3), (4, 1)] {
        rig.publish(
            (0..count).map(|n| event(&format!("k{n}"), n).with("event_id", format!("{module}:1"))),
        )
        .await;
    }
    rig.install("junk", b"junk");
    rig.replace("counter", &wasm::edition("counter", 1)).await;
    rig.post("/v1/plugins/counter/rollback", "")
        .await
        .expect(200);

    let troubles = [
        ("broker_lost", "is out of reach"),
        ("breaker_open", "failing keeps failing"),
        ("backlog", "40 events are waiting for failing"),
        ("dead_letters", "3 events are dead letters of rejecting"),
        ("plugin_refused", "junk is refused: it is not WebAssembly"),
        ("plugin_rolled_back", "was rolled back"),
        ("plugin_slow", "slow takes"),
    ];
    for (kind, part) in troubles {
        until_heard(&rig, kind, part).await;
    }
    for (kind, _) in troubles {
        assert_eq!(heard(&rig, kind).await.len(), 1, "{kind}");
    }
    rig.until_alerts("open", troubles.len()).await;

    rig.kill();
    std::fs::remove_file(rig.plugin_path("junk")).unwrap();
    rig.start().await;
    until("it has ended", async || {
        heard(&rig, "plugin_refused").await.last() == Some(&Value::Null)
    })
    .await;
    until("its alert is cleared", async || {
        rig.alerts("cleared")
            .await
            .iter()
            .any(|alert| alert["name"] == "junk")
    })
    .await;

    // A trouble that comes and goes is not raised again within the minute.
    for _ in 0..2 {
        rig.install("junk", b"junk");
        tokio::time::sleep(Duration::from_secs(2)).await;
        std::fs::remove_file(rig.plugin_path("junk")).unwrap();
        tokio::time::sleep(Duration::from_secs(2)).await;
    }
    assert_eq!(
        heard(&rig, "plugin_refused")
            .await
            .iter()
            .filter(|text| text.is_string())
            .count(),
        2
    );
}

#[tokio::test]
async fn a_store_with_no_room_is_told_of() {
    let rig = Rig::setup()
        .on_sqlite()
        .config("limits.store = \"100KB\"")
        .plugin("ear", "puppet", EAR)
        .start()
        .await;
    until_heard(&rig, "store_failing", "has reached its budget").await;
}

#[tokio::test]
async fn a_failure_to_handle_a_system_event_raises_no_other() {
    let failing = |act| format!("breaker = 2\nsettings = {{ modules = [65535], do = [{act:?}] }}");
    let rig = Rig::setup()
        .config("system = { dead = 1, backlog = 4 }")
        .plugin("ear", "puppet", EAR)
        .plugin("failing", "puppet", &failing("retry"))
        .plugin("rejecting", "puppet", &failing("reject"))
        .start()
        .await;
    for key in 0..5 {
        rig.post(&format!("/v1/system/k{key}"), "{}")
            .await
            .expect(202);
    }
    rig.until_plugin("failing", "status", "breaker_open").await;
    // Whatever would be raised is raised before this later trouble is.
    rig.install("junk", b"junk");
    until_heard(&rig, "plugin_refused", "junk").await;
    assert_eq!(rig.plugin("ear").await["done"], 6);
}

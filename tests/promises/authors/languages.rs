//! Python and JavaScript plugins can do all that a Rust one does, and last on default limits.

use rig::*;

use crate::rounds;

/// More than a float holds.
const ID: u64 = 9_007_199_254_740_993;

async fn tour(language: &str) {
    let (db, redis) = (SqlServer::postgres().database().await, Redis::started());
    let echo = StandIn::start(|request| (200, request.body.clone())).await;
    let grants = format!(
        "{}allow_sql = 'db'\nallow_redis.cache = 't:'\nsettings.bonus = 100",
        echo.config("/")
    );
    let servers = format!(
        "{}\n[redis.cache]\nurl = {:?}",
        db.config("db", ""),
        redis.url
    );
    let rig = Rig::setup()
        .file("tour", Desk::tour(language).await)
        .start()
        .await;
    assert_eq!(rig.plugin("tour").await["label"], "tour");
    for round in 0..20 {
        rig.publish(rounds(1000, round * 10, 10)).await;
        rig.expect_counts("tour", 1000, round * 10 + 10).await;
    }

    rig.write_config(&format!("{servers}\n[plugins.tour]\n{grants}"));
    rig.crash_and_restart().await;
    let send = |id: &str, data: Value| event("订单", 0).with("event_id", id).with("data", data);
    let order = json!({ "id": ID, "parts": [{ "weight": "2.5" }], "note": "加急", "more": 1 });
    rig.expect("done", send("1:2", order)).await;
    rig.until_quiet().await;
    let state = rig.list("/v1/state?plugin=tour&key=订单").await;
    let row = json!({ "id": ID, "price": "19.90", "doc": { "a": 1 }, "nil": null });
    assert_eq!(
        Value::from_iter(
            state
                .iter()
                .map(|item| (item["name"].text(), item["value"].clone()))
        ),
        json!({
            "due": ID,
            "emitted": ["加急", "night"],
            "order": { "echo": { "id": ID }, "row": row, "more": 142, "open": true },
        })
    );
    assert_eq!(rig.logged(&format!("order {ID}")), 1);
    assert_eq!(rig.alerts("open").await[0]["to"], json!(["ops"]));
    rig.publish([send("255:1", Value::Null)]).await;
    assert_eq!(
        rig.until_alerts("cleared", 1).await[0]["cleared_by"],
        "2.5 kg"
    );

    let misfit = send(
        "1:2",
        json!({ "id": 1.0, "parts": [{ "weight": 1 }, { "weight": "much" }] }),
    );
    assert_has(
        &rig.expect("dead", misfit).await,
        "data.parts[1].weight: expected a number",
    );
    assert_eq!(
        rig.expect("dead", send("1:3", json!("reject"))).await,
        "never"
    );
    assert_has(
        &rig.expect("dead", send("1:3", json!("denied"))).await,
        "allow_mail",
    );
    let thrown = rig.expect("dead", send("1:3", json!("throw"))).await;
    assert_has(&thrown, "Error: the spindle is gone\n");
    assert_eq!(
        rig.expect("waiting", send("1:3", json!("defer"))).await,
        "deferred by 60000 ms"
    );

    for tenant in ["a", "b"] {
        rig.expect(
            "done",
            event("dice", 0)
                .with("event_id", "1:4")
                .with("tenant", tenant),
        )
        .await;
    }
    let drawn = rig.list("/v1/state?plugin=tour&key=dice").await;
    assert_ne!(
        drawn[0]["value"], drawn[1]["value"],
        "two instances drew the same random number"
    );
}

#[tokio::test]
async fn python_does_everything_and_counts_200_000_events() {
    tour("python").await;
}

#[tokio::test]
async fn javascript_does_everything_and_counts_200_000_events() {
    tour("js").await;
}

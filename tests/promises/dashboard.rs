//! The dashboard works in a real browser, and what is in an event stays text. The steps are in `clients/dashboard.cjs`.

use rig::*;

use crate::rounds;

const MARKUP: &str = "<img src=x onerror=alert(1)>";

async fn browse(rig: &Rig, steps: &str) {
    let script = format!(
        "node $REPOSITORY/tests/clients/dashboard.cjs {steps} {}",
        rig.url
    );
    Desk::default().run(&script).await.ok();
}

#[tokio::test]
async fn an_operator_sees_everything_and_acts_on_it() {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup()
        .config("service = \"冲压车间\"")
        .config(&amqp.workshop(&amqp.url));
    let rig = setup
        .plugin("counter", "counter", "")
        .plugin("puppet", "puppet", "retry = []")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    let alarm =
        json!([{ "raise": { "name": "过热", "text": format!("温度过高 {MARKUP}"), "to": [] } }]);
    rig.results(scripted("冲压机-17", 1, alarm)).await;
    for (n, act) in (1..).zip(["reject", "reject", "reject", "panic"]) {
        let data = json!({ "do": [act], "note": format!("备注 {MARKUP}"), "serial": 9_007_199_254_740_993_u64 });
        rig.results(
            event(MARKUP, n)
                .with("uid", format!("单/{n}?{MARKUP}"))
                .with("data", data),
        )
        .await;
    }
    rig.replace("counter", &wasm::edition("counter", 1)).await;

    let load = async {
        for round in 0.. {
            amqp.publish("equipment", rounds(20, round, 1)).await;
            tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        }
    };
    tokio::select! {
        () = browse(&rig, "operate") => {}
        () = load => {}
    }
    let audit = rig.list("/v1/audit?limit=100").await;
    let actions: Vec<_> = audit
        .iter()
        .rev()
        .map(|deed| deed["action"].text())
        .collect();
    assert_eq!(
        actions,
        [
            "pause",
            "resume",
            "rollback",
            "discard",
            "replay",
            "discard",
            "clear",
            "switch off",
            "switch on"
        ]
    );
    assert!(
        audit
            .iter()
            .all(|deed| deed["by"] == "夜班" && deed["why"] == MARKUP)
    );
}

#[tokio::test]
async fn with_tokens_it_asks_for_the_admin_token() {
    let rig = Rig::setup()
        .config("tokens = { publish = \"p\", admin = \"a\" }")
        .plugin("counter", "counter", "")
        .start()
        .await;
    assert_eq!(rig.get("/metrics").await.status, 401);
    browse(&rig, "unlock").await;
}

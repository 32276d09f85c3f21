//! `andon try` shows what a plugin would do, and keeps none of it.

use rig::*;

#[tokio::test]
async fn it_shows_each_effect_and_carries_state_from_one_event_to_the_next() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "timeout = \"2s\"")
        .lay_out();
    let script = json!([
        "note", { "log": "温度\u{1b}[2J" }, { "emit": { "id": 131_073, "data": [1] } },
        { "timer": { "name": "a", "delay_ms": 60_000 } }, { "alarm": "hot" },
    ]);
    let events = format!(
        "{}\n{}",
        scripted("k", 1, script),
        scripted("k", 2, json!(["note"]))
    );
    let printed = rig
        .cli_with_input(&["try", "puppet"], events.as_bytes())
        .await
        .ok();
    let printed = printed.split_whitespace().collect::<Vec<_>>().join(" ");
    for part in [
        "(k): done",
        r"log info: 温度\u{1b}[2J",
        "state seen = [1] timer a in 60.0 s = null emit 2:1 (k) [1] alert alarm hot (open)",
        "ms of 2000 ms",
        "MiB of 128.0 MiB",
        "state seen = [1,2]",
    ] {
        assert_has(&printed, part);
    }
    assert!(!rig.path("data").exists());
    assert_eq!(rig.path("cache/andon/tried").read_dir().unwrap().count(), 1);

    let other = event("k", 1).with("event_id", "9:9").to_string();
    assert_has(
        &rig.cli(&["try", "plugins/puppet.wasm", &other])
            .await
            .error(),
        "does not subscribe to 9:9",
    );
    assert_has(
        &rig.cli(&["try", "pupet", &other]).await.error(),
        "there is no plugins/pupet.wasm",
    );
    assert_has(
        &rig.cli(&["try", "puppet", "{\"key\": 1}"]).await.error(),
        "line 1: event_id is missing",
    );
}

#[tokio::test]
async fn a_dead_letter_can_be_piped_in_even_that_of_a_timer() {
    let rig = Rig::with("puppet", "retry = []").await;
    let timer = json!({ "timer": { "name": "a", "delay_ms": 1, "data": { "do": ["panic"] } } });
    rig.expect("dead", scripted("k", 1, json!(["panic"]))).await;
    rig.expect("done", scripted("k", 2, json!([timer]))).await;
    rig.until_status("dead", 2).await;
    for letter in rig.dead().await {
        let shown = rig
            .cli(&["dead", "show", &letter["id"].to_string(), "--json"])
            .await
            .ok();
        let tried = rig
            .cli_with_input(&["try", "puppet", "-", "--json"], shown.as_bytes())
            .await;
        let report: Value = serde_json::from_str(&tried.stdout).unwrap();
        assert_eq!(
            [&report["outcome"], &report["reason"], &report["uid"]],
            [&letter["cause"], &letter["reason"], &letter["uid"]]
        );
        assert_has(report["backtrace"].text(), "puppet::");
        assert!(!tried.success);
    }
}

#[tokio::test]
async fn sql_runs_and_is_rolled_back() {
    let db = SqlServer::postgres().database().await;
    db.run(&read_source("plugins/examples/stock/schema.sql"))
        .await;
    db.run("INSERT INTO stock VALUES ('bolt', 5)").await;
    let rig = Rig::setup()
        .config(&db.config("shop", ""))
        .plugin("stock", "stock", "allow_sql = \"shop\"")
        .lay_out();
    let data = json!({ "orderId": 1, "sku": "bolt", "quantity": 2, "price": "1.50" });
    let order = event("1", 0)
        .with("event_id", "5:1")
        .with("data", data)
        .to_string();
    assert_has(&rig.cli(&["try", "stock", &order]).await.ok(), "  timer");
    assert_eq!(db.run("SELECT quantity FROM stock").await, ["5"]);
}

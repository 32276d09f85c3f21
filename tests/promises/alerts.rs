//! An alert opens once, is told of when it opens, rises and clears, and is rechecked without piling up.

use rig::*;

use crate::EAR;

/// What the ear has been told at this level, as `status text`.
async fn told(rig: &Rig, level: &str) -> Vec<String> {
    rig.until_quiet().await;
    let all = rig.state("ear", level, "65535:2").await;
    all.as_array()
        .into_iter()
        .flatten()
        .map(|alert| format!("{} {}", alert["status"].text(), alert["text"].text()))
        .collect()
}

fn reading(key: &str, bar: u64) -> Value {
    json!({ "event_id": "1:4", "key": key, "data": { "bar": bar } })
}

#[tokio::test]
async fn an_alert_is_one_for_its_name_and_key_until_it_is_cleared() {
    let rig = Rig::with("puppet", "").await;
    let act = async |key, text, act: Value| {
        rig.expect(
            "done",
            event(key, 1).with(
                "data",
                json!({ "text": text, "do": [act, { "is_open": "hot" }] }),
            ),
        )
        .await
    };
    let alerts = async |status| {
        rig.list(&format!("/v1/alerts?status={status}"))
            .await
            .iter()
            .map(|alert| format!("{} {}", alert["key"].text(), alert["text"].text()))
            .collect::<Vec<_>>()
    };

    act("a", 1, json!({ "alarm": "hot" })).await;
    act("a", 2, json!({ "alarm": "hot" })).await;
    act("b", 3, json!({ "alarm": "hot" })).await;
    act("c", 4, json!({ "notice": "hot" })).await;
    rig.crash_and_restart().await;
    act("b", 5, json!({ "clear": "hot" })).await;
    act("a", 6, json!({ "clear": "another" })).await;

    assert_eq!(
        [
            alerts("open").await,
            alerts("cleared").await,
            alerts("notice").await
        ],
        [["a 2"], ["b 3"], ["c 4"]]
    );
    for (key, open) in [("a", true), ("b", false), ("c", false)] {
        assert_eq!(rig.state("puppet", key, "open").await, open, "{key}");
    }
}

#[tokio::test]
async fn people_are_told_when_it_opens_rises_and_clears_and_at_no_other_time() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("ear", "puppet", EAR)
        .start()
        .await;
    for (text, act) in (1..).zip([
        "warning", "warning", "alarm", "alarm", "warning", "clear", "clear", "notice", "notice",
    ]) {
        rig.expect(
            "done",
            event("k", 0).with("data", json!({ "text": text, "do": [{ act: "hot" }] })),
        )
        .await;
        if text == 3 {
            rig.crash_and_restart().await;
        }
    }
    assert_eq!(told(&rig, "warning").await, ["open 1"]);
    assert_eq!(told(&rig, "alarm").await, ["open 3", "cleared 5"]);
    assert_eq!(told(&rig, "notice").await, ["notice 8", "notice 9"]);
    let cleared = &rig.until_alerts("cleared", 1).await[0];
    assert_eq!(
        (
            cleared["cleared_by"].text(),
            cleared["cleared_at"].is_string()
        ),
        ("puppet", true)
    );
}

#[tokio::test]
async fn calls_with_no_key_that_overlap_open_one_alert() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("ear", "puppet", EAR)
        .start()
        .await;
    let script = json!([{ "alarm": "hot" }, { "sleep": 100 }]);
    rig.publish((0..16).map(|n| scripted("", n, script.clone())))
        .await;
    assert_eq!(
        (
            told(&rig, "alarm").await.len(),
            rig.alerts("open").await.len()
        ),
        (1, 1)
    );
}

#[tokio::test]
async fn an_operator_clears_an_alert_even_of_a_paused_plugin_and_is_on_record() {
    let rig = Rig::setup()
        .plugin("pressure", "pressure", "")
        .plugin("ear", "puppet", EAR)
        .start()
        .await;
    rig.results(json!([
        reading("a", 9),
        reading("b", 9).with("tenant", "t")
    ]))
    .await;
    assert_has(
        &rig.cli(&["alerts", "list", "--tenant", "t"]).await.ok(),
        "alarm  pressure  t       b    overpressure",
    );
    let id = rig.list("/v1/alerts?plugin=pressure&tenant=").await[0]["id"].to_string();

    rig.cli(&["plugins", "pause", "pressure"]).await.ok();
    rig.cli(&[
        "alerts",
        "clear",
        &id,
        "--by",
        "night shift",
        "--why",
        "a stuck gauge",
    ])
    .await
    .ok();
    assert_has(
        &rig.cli(&["alerts", "show", &id]).await.ok(),
        "cleared by  night shift",
    );
    assert_has(
        &rig.cli(&["alerts", "clear", &id]).await.error(),
        "is not open",
    );
    assert_eq!(
        rig.list("/v1/audit?limit=1").await[0]["why"],
        "a stuck gauge"
    );

    rig.cli(&["plugins", "resume", "pressure"]).await.ok();
    rig.expect("done", reading("a", 10)).await;
    assert_eq!(
        told(&rig, "alarm").await,
        ["open at 9 bar", "cleared at 9 bar", "open at 10 bar"]
    );
}

#[tokio::test]
async fn rechecks_reach_each_alert_with_its_state_and_do_not_pile_up() {
    let rig = Rig::setup()
        .config("alerts.recheck = \"7:7\"")
        .plugin("pressure", "pressure", "")
        .start()
        .await;
    rig.publish((0..5000).map(|key| reading(&key.to_string(), 9)))
        .await;
    rig.publish((0..4000).map(|key| reading(&key.to_string(), 5)))
        .await;
    rig.until_plugin("pressure", "done", 9000).await;

    rig.post("/v1/plugins/pressure/pause", "").await.expect(200);
    for round in 0..4 {
        rig.publish([json!({ "event_id": "7:7" })]).await;
        if round == 1 {
            rig.crash_and_restart().await;
        }
        rig.until_status("scheduled", 0).await;
    }
    assert_eq!(rig.status().await["waiting"], 5000);
    rig.post("/v1/plugins/pressure/resume", "")
        .await
        .expect(200);
    rig.until_quiet().await;
    assert_eq!(rig.alerts("open").await.len(), 1000);

    rig.publish([reading("4999", 1), json!({ "event_id": "7:7" })])
        .await;
    rig.until_alerts("open", 999).await;
    assert_eq!(rig.status().await["dead"], 0);
}

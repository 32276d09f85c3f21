//! What an operator turns off stays off for that tenant alone, and is still on record.

use rig::*;

use crate::EAR;

#[tokio::test]
async fn an_event_that_is_off_is_recorded_and_not_handled() {
    let rig = Rig::with("puppet", "").await;
    let note = |tenant, n| scripted("k", n, json!(["note"])).with("tenant", tenant);
    assert_has(
        &rig.cli(&["switch", "off", "1:1", "--tenant", "a"])
            .await
            .ok(),
        "event 1:1 is off  for tenant \"a\"",
    );
    rig.crash_and_restart().await;

    let emit = json!([{ "emit": { "id": 65537, "data": { "n": 3, "do": ["note"] } } }]);
    let (off, emitting) = (
        note("a", 1),
        scripted("k", 0, emit)
            .with("tenant", "a")
            .with("event_id", "1:2"),
    );
    rig.publish([off.clone(), note("b", 2), emitting]).await;
    rig.until_quiet().await;
    assert_eq!(rig.steps(&off).await, ["received", "switched_off"]);

    assert_has(
        &rig.cli(&["switch", "on", "1:1", "--tenant", "a"])
            .await
            .ok(),
        "nothing is off",
    );
    rig.expect("done", note("a", 4)).await;
    rig.cli(&["switch", "off", "1:1"]).await.ok();
    rig.publish([note("a", 5), note("b", 6)]).await;
    rig.until_quiet().await;
    let seen: Vec<_> = rig
        .list("/v1/state?plugin=puppet")
        .await
        .iter()
        .map(|item| item["value"].clone())
        .collect();
    assert_eq!(
        (seen, rig.dead().await.len()),
        (vec![json!([4]), json!([2])], 0)
    );
}

#[tokio::test]
async fn a_muted_alert_is_kept_and_not_pushed() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("ear", "puppet", EAR)
        .start()
        .await;
    rig.cli(&["switch", "off", "--alert", "hot", "--tenant", "a"])
        .await
        .ok();
    for (tenant, name) in [("a", "hot"), ("a", "cold"), ("b", "hot")] {
        rig.expect(
            "done",
            scripted("k", 0, json!([{ "alarm": name }])).with("tenant", tenant),
        )
        .await;
    }
    rig.until_quiet().await;
    let told = rig.list("/v1/state?plugin=ear").await;
    let told: Vec<_> = told
        .iter()
        .flat_map(|item| item["value"].list())
        .map(|alert| alert["name"].text())
        .collect();
    assert_eq!(
        (told, rig.alerts("open").await.len()),
        (vec!["cold", "hot"], 3)
    );
}

#[tokio::test]
async fn dead_letters_whose_event_is_off_are_skipped_by_a_replay_and_stay() {
    for order in ["key", "strict"] {
        let rig = Rig::with(
            "puppet",
            &format!("order = {order:?}\nsettings.do = [\"reject\"]"),
        )
        .await;
        let tenant = |n| if n < 10 { "a" } else { "b" };
        rig.publish((0..13).map(|n| event(&format!("k{n}"), n).with("tenant", tenant(n))))
            .await;
        rig.until_status("dead", 13).await;
        rig.edit_config("[\"reject\"]", "[\"note\"]\nsettings.modules = [1, 2]")
            .await;
        rig.until_plugin("puppet", "subscriptions", json!(["1:*", "2:*"]))
            .await;
        rig.cli(&["switch", "off", "1:1", "--tenant", "a"])
            .await
            .ok();

        let printed = rig.cli(&["dead", "replay", "--all"]).await.ok();
        assert_eq!(
            printed,
            "3 replayed\n10 skipped: the event is switched off\n"
        );
        rig.until_plugin("puppet", "done", 3).await;
        assert_eq!(rig.dead().await.len(), 10);

        rig.cli(&["switch", "on", "1:1", "--tenant", "a"])
            .await
            .ok();
        assert_eq!(
            rig.cli(&["dead", "replay", "--all"]).await.ok(),
            "10 replayed\n"
        );
        rig.until_plugin("puppet", "done", 13).await;
    }
}

#[tokio::test]
async fn a_switch_that_flips_during_a_replay_loses_no_letter() {
    let rig = Rig::setup().start().await;
    rig.publish(crate::rounds(100, 0, 60)).await;
    rig.until_status("dead", 6000).await;
    rig.replace("counter", &wasm::built("counter")).await;

    let flip = async |on: bool| {
        rig.post("/v1/switches", json!({ "event_id": "1:1", "on": on }))
            .await
            .expect(200)
    };
    let flipping = async {
        loop {
            flip(false).await;
            flip(true).await;
        }
    };
    tokio::select! {
        answer = rig.post("/v1/dead/replay", json!({ "all": true, "rate": "2000/s" })) => answer.expect(200),
        never = flipping => never,
    };
    rig.until_quiet().await;
    let status = rig.status().await;
    assert_eq!(
        status["plugins"][0]["done"].number() + status["dead"].number(),
        6000
    );
}

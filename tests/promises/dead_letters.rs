//! A dead letter keeps everything, and leaves only when someone replays or discards it.

use std::time::{Duration, Instant};

use rig::*;

use crate::rounds;

#[tokio::test]
async fn a_replay_passes_dedup_goes_to_one_plugin_on_a_fresh_schedule_and_is_recorded() {
    let rig = Rig::setup()
        .plugin("counter", "counter", "")
        .plugin(
            "puppet",
            "puppet",
            "retry = [\"1ms\"]\nsettings.do = [\"retry\"]",
        )
        .start()
        .await;
    let event = event("k0", 1);
    rig.publish([event.clone()]).await;
    rig.until_status("dead", 1).await;
    let id = rig.dead().await[0]["id"].to_string();
    let letter = rig.get(&format!("/v1/dead/{id}")).await.expect(200);
    assert_eq!(
        (
            &letter["event"]["data"],
            letter["attempted_at"].list().len()
        ),
        (&event["data"], 2)
    );
    assert_eq!(letter["version"], rig.plugin("puppet").await["version"]);

    rig.edit_config(
        "[\"retry\"]",
        "[{ retry_before = 2 }, \"mirror\"]\nsettings.modules = [1, 2]",
    )
    .await;
    rig.until_plugin("puppet", "subscriptions", json!(["1:*", "2:*"]))
        .await;
    rig.cli(&[
        "dead",
        "replay",
        &id,
        "--by",
        "night shift",
        "--why",
        "the ERP is back",
    ])
    .await
    .ok();
    rig.until_plugin("puppet", "done", 1).await;

    let seen = rig.state("puppet", "k0", event["uid"].text()).await;
    assert_eq!(
        (seen["attempt"].number(), seen["meta"]["replay"].text()),
        (2, id.as_str())
    );
    rig.expect_counts("counter", 1, 1).await;
    assert_has(
        &rig.cli(&["trace", event["uid"].text()]).await.ok(),
        "by night shift, because: the ERP is back",
    );
    assert_eq!(rig.publish([event]).await["duplicates"], 1);
}

#[tokio::test]
async fn an_unhandled_event_waits_as_a_dead_letter_for_its_plugin_unless_its_module_drops_it() {
    let rig = Rig::setup()
        .config("[modules.noise]\nnumber = 7\nunhandled = \"drop\"")
        .start()
        .await;
    assert_eq!(
        rig.expect("dead", event("k0", 1)).await,
        "no plugin subscribes to 1:1"
    );
    let noise = event("k0", 1).with("event_id", "7:1");
    assert_eq!(rig.results(noise.clone()).await, [] as [Value; 0]);
    assert_eq!(rig.steps(&noise).await, ["received", "dropped"]);

    let replay = async || {
        rig.post("/v1/dead/replay", json!({ "all": true }))
            .await
            .expect(200)
    };
    assert_eq!(
        replay().await,
        json!({ "replayed": 0, "skipped": 1, "dry_run": false })
    );
    rig.replace("counter", &wasm::built("counter")).await;
    assert_eq!(replay().await["replayed"], 1);
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn filters_choose_and_a_dry_run_changes_nothing() {
    let rig = Rig::setup()
        .plugin("a", "puppet", "retry = []")
        .plugin("b", "puppet", "retry = []")
        .start()
        .await;
    for (tenant, key, act) in [
        ("t1", "k1", "reject"),
        ("t1", "k2", "panic"),
        ("t2", "k1", "panic"),
    ] {
        rig.results(scripted(key, 1, json!([act])).with("tenant", tenant))
            .await;
    }
    let latest = rig
        .dead()
        .await
        .iter()
        .map(|letter| letter["at"].text().to_owned())
        .max()
        .unwrap();
    let at_latest = rig
        .dead()
        .await
        .iter()
        .filter(|letter| letter["at"] == *latest)
        .count();

    for (filter, count) in [
        (&["--all"][..], 6),
        (&["--plugin", "a"], 3),
        (&["--cause", "trap"], 4),
        (&["--tenant", "t1", "--plugin", "b"], 2),
        (&["--key", "k1", "--cause", "reject"], 2),
        (&["--since", "1h"], 6),
        (&["--until", "1h"], 0),
        (&["--since", &latest], at_latest),
        (&["--until", &latest], 6 - at_latest),
    ] {
        let printed = rig
            .cli(&[&["dead", "replay", "--dry-run"], filter].concat())
            .await
            .ok();
        assert_eq!(
            printed,
            format!("{count} would be replayed\n"),
            "{filter:?}"
        );
    }
    assert_eq!(rig.logged("replayed"), 0);
    assert_eq!(
        rig.cli(&["dead", "discard", "--tenant", "t1"]).await.ok(),
        "4 discarded\n"
    );
    assert!(
        rig.dead()
            .await
            .iter()
            .map(|letter| &letter["tenant"])
            .eq(["t2", "t2"])
    );
}

#[tokio::test]
async fn a_corrected_event_stays_linked_to_its_original() {
    let rig = Rig::with("puppet", "").await;
    let (original, corrected) = (
        scripted("k", 1, json!(["reject"])),
        scripted("k", 1, json!(["mirror"])),
    );
    rig.expect("dead", original.clone()).await;
    let id = rig.dead().await[0]["id"].to_string();
    rig.cli_with_input(
        &["dead", "replay", &id, "--corrected", "-"],
        corrected.to_string().as_bytes(),
    )
    .await
    .ok();

    rig.until_plugin("puppet", "done", 1).await;
    assert_eq!(
        rig.state("puppet", "k", corrected["uid"].text()).await["meta"]["corrects"],
        original["uid"]
    );
    assert_eq!(
        rig.trace(&original).await["steps"][2]["corrected_as"],
        corrected["uid"]
    );
    assert_eq!(rig.status().await["dead"], 0);
}

#[tokio::test]
async fn replays_are_paced_and_two_at_once_replay_each_letter_once() {
    let rig = Rig::setup().start().await;
    rig.publish(rounds(100, 0, 30)).await;
    rig.replace("counter", &wasm::built("counter")).await;

    let (began, replay) = (Instant::now(), || {
        rig.post("/v1/dead/replay", json!({ "all": true, "rate": "1000/s" }))
    });
    let (first, second) = tokio::join!(replay(), replay());
    assert_eq!(
        first.expect(200)["replayed"].number() + second.expect(200)["replayed"].number(),
        3000
    );
    assert!(began.elapsed() > Duration::from_millis(1300));
    rig.expect_counts("counter", 100, 30).await;
}

#[tokio::test]
async fn a_replay_that_fails_again_ends() {
    let rig = Rig::with("puppet", "settings.do = [\"reject\"]").await;
    rig.publish(rounds(100, 0, 25)).await;
    rig.until_status("dead", 2500).await;
    assert_eq!(
        rig.cli(&["dead", "replay", "--plugin", "puppet"])
            .await
            .ok(),
        "2500 replayed\n"
    );
    rig.until_status("dead", 2500).await;
}

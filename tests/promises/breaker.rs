//! An outage makes events wait. It does not make dead letters.

use std::time::{Duration, Instant};

use rig::*;

#[tokio::test]
async fn an_outage_longer_than_the_whole_schedule_kills_no_event() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "retry = [\"100ms\", \"200ms\"]")).await;
    let round = |n| {
        (0..100)
            .map(move |key| (format!("k{key}"), n))
            .map(|(key, n)| scripted(&key, n, json!([web.call("/"), "note"])))
    };
    web.set_down(true);
    rig.publish(round(0)).await;
    rig.until_plugin("puppet", "status", "breaker_open").await;
    assert_eq!(
        rig.expect(
            "waiting",
            event("new", 0).with("data", json!({ "do": [web.call("/")] }))
        )
        .await,
        "the plugin's breaker is open"
    );

    // Three probes, with their backoff, take several times as long as the schedule.
    for n in 1..=3 {
        rig.publish(round(n)).await;
        let hits = web.hits();
        until("it is probed", async || web.hits() > hits).await;
    }
    assert!(
        web.hits() < 60,
        "{} calls went to a server that is down",
        web.hits()
    );
    web.set_down(false);
    rig.until_plugin("puppet", "done", 401).await;
    rig.until_plugin("puppet", "status", "serving").await;
    let state = rig.list("/v1/state?plugin=puppet").await;
    let seen: Vec<_> = state
        .iter()
        .filter(|item| item["name"] == "seen")
        .map(|item| &item["value"])
        .collect();
    assert_eq!(seen, [&json!([0, 1, 2, 3]); 100]);
}

#[tokio::test]
async fn poison_does_not_hold_the_breaker_open_against_a_good_event() {
    let rig = Rig::with("puppet", "retry = [\"1ms\", \"1ms\"]").await;
    rig.publish((0..20).map(|n| scripted(&format!("k{n}"), n, json!(["retry"]))))
        .await;
    rig.until_logged("the breaker is open").await;
    rig.publish([event("good", 1)]).await;
    rig.until_plugin("puppet", "done", 1).await;
}

#[tokio::test]
async fn rejects_never_open_it_and_neither_does_anything_when_it_is_off() {
    let rig = Rig::setup()
        .plugin("rejects", "puppet", "settings.do = [\"reject\"]")
        .plugin(
            "off",
            "puppet",
            "settings.do = [\"retry\"]\nretry = []\nbreaker = 0",
        )
        .start()
        .await;
    rig.publish(crate::rounds(100, 0, 1)).await;
    rig.until_status("dead", 200).await;
    assert_eq!(rig.logged("breaker"), 0);
}

#[tokio::test]
async fn a_probe_that_spins_rests_and_still_meets_its_time_limit() {
    let rig = Rig::with("puppet", "breaker = 1\ntimeout = \"200ms\"").await;
    rig.publish([scripted("k", 1, json!(["spin"]))]).await;
    rig.until_plugin("puppet", "status", "breaker_open").await;
    let probed = scripted("other", 1, json!(["spin"]));
    let began = Instant::now();
    rig.publish([probed.clone()]).await;
    until("it has been probed", async || {
        rig.steps(&probed).await.len() > 1
    })
    .await;
    assert!(
        began.elapsed() > Duration::from_millis(800),
        "it did not rest"
    );
    assert_eq!(rig.trace(&probed).await["steps"][1]["cause"], "timeout");
}

//! Work is shared, and what an operator does on one host holds on all.

use futures_util::future::join_all;

use super::*;
use crate::rounds;

#[tokio::test]
async fn any_host_takes_any_event_and_answers_for_the_one_that_runs_it() {
    let service = hosts(3, counter()).await;
    for n in 0..6 {
        let (round, host) = (Value::from_iter(rounds(100, n, 1)), n as usize % 3);
        // The same round at two hosts at once.
        let twins =
            [host, (host + 1) % 3].map(|host| service[host].post("/v1/events?wait=true", &round));
        let answers: Vec<_> = join_all(twins)
            .await
            .iter()
            .map(|answer| answer.expect(200))
            .collect();
        let results: Vec<_> = answers
            .iter()
            .flat_map(|answer| answer["results"].list())
            .collect();
        assert_eq!(
            results
                .iter()
                .filter(|result| result["outcome"] == "done")
                .count(),
            100
        );
        assert_eq!(
            answers
                .iter()
                .map(|answer| answer["duplicates"].number())
                .sum::<u64>(),
            100
        );
    }
    service[0].expect_counts("counter", 100, 6).await;
    for rig in &*service {
        assert!(rig.own_calls("counter").await > 60);
    }
    until("the status adds up every host's calls", async || {
        service[1].plugin("counter").await["calls"]["done"] == 600
    })
    .await;
}

#[tokio::test]
async fn status_shows_where_versions_differ_and_a_rollback_reaches_every_host() {
    let service = hosts(2, counter()).await;
    service[0]
        .results(json!(Vec::from_iter(rounds(20, 0, 1))))
        .await;
    let old = service[0].plugin("counter").await["version"]
        .text()
        .to_owned();
    let new = service[1]
        .replace("counter", &wasm::edition("counter", 1))
        .await;
    let differs = async || {
        service[0]
            .cli(&["status"])
            .await
            .ok()
            .matches(" counter ")
            .count()
    };
    until("the versions differ", async || differs().await == 2).await;
    let status = service[0].cli(&["status"]).await.ok();
    assert!(
        [&old, &new]
            .iter()
            .all(|version| status.contains(&format!(" counter {version}"))),
        "{status}"
    );

    service[0]
        .replace("counter", &wasm::edition("counter", 1))
        .await;
    until("they agree again", async || differs().await == 0).await;
    service[0]
        .cli(&["plugins", "rollback", "counter"])
        .await
        .ok();
    service[1].until_plugin("counter", "version", old).await;
    service[1].cli(&["plugins", "accept", "counter"]).await.ok();
    service[0].until_plugin("counter", "version", new).await;
    assert_eq!(service[0].list("/v1/audit?limit=9").await.len(), 2);
}

#[tokio::test]
async fn a_host_that_lacks_a_plugin_keeps_its_events_waiting() {
    let service = hosts(2, Rig::setup().plugin("puppet", "puppet", "")).await;
    service[0].install("counter", &wasm::built("counter"));
    service[1]
        .until_plugin("counter", "status", "missing")
        .await;
    service[0].publish(rounds(50, 0, 2)).await;
    service[0].until_plugin("puppet", "done", 100).await;
    assert!(service[0].plugin("counter").await["waiting"].number() > 0);
    service[0]
        .until_plugin("counter", "status", "missing")
        .await;
    assert_has(
        &service[1]
            .cli(&["plugins", "retire", "counter"])
            .await
            .error(),
        "still serves counter",
    );

    service[1].install("counter", &wasm::built("counter"));
    service[0].expect_counts("counter", 50, 2).await;
}

#[tokio::test]
async fn pauses_and_switches_cover_the_whole_service() {
    let service = hosts(2, counter()).await;
    service[0].cli(&["switch", "off", "1:9"]).await.ok();
    service[0].cli(&["plugins", "pause", "counter"]).await.ok();
    service[1].until_plugin("counter", "status", "paused").await;
    service[1]
        .publish(
            rounds(50, 0, 1).chain(rounds(50, 1, 1).map(|event| event.with("event_id", "1:9"))),
        )
        .await;
    service[0].until_status("scheduled", 0).await;
    let plugin = service[0].plugin("counter").await;
    assert_eq!([&plugin["waiting"], &plugin["done"]], [50, 0]);
    service[1].cli(&["plugins", "resume", "counter"]).await.ok();
    service[0].expect_counts("counter", 50, 1).await;
}

#[tokio::test]
async fn a_schedule_fires_once_and_a_rate_holds_across_hosts() {
    let schedule = "[schedules.tick]\ncron = '* * * * * *'\nevent = '2:1'\nkey = 'k'";
    let setup = Rig::setup().config(schedule).plugin(
        "clock",
        "puppet",
        "settings = { modules = [2], do = ['witness'] }",
    );
    let service = hosts(
        3,
        setup.plugin("slow", "puppet", "rate = '20/s'\nsettings.do = ['mirror']"),
    )
    .await;
    let sent_ms = now_ms().cast_unsigned();
    service[0].publish(rounds(60, 0, 1)).await;
    service[0].until_plugin("slow", "done", 60).await;
    let calls = service[0].list("/v1/state?plugin=slow").await;
    let mut called_ms: Vec<_> = calls
        .iter()
        .map(|item| item["value"]["now_ms"].number())
        .collect();
    called_ms.sort_unstable();
    assert_eq!(called_ms.len(), 60);
    for (earlier_calls, at_ms) in (0..).zip(called_ms) {
        assert!(
            at_ms + 10 >= sent_ms + earlier_calls * 50,
            "call {earlier_calls} came after {} ms",
            at_ms - sent_ms
        );
    }

    // A tick's uid is made of its time, and the witness counts how often each uid has been handled.
    let state = service[0].list("/v1/state?plugin=clock").await;
    let ticks: Vec<_> = state
        .iter()
        .filter(|item| item["name"] != "calls")
        .collect();
    assert!(ticks.len() >= 2, "{state:?}");
    for tick in ticks {
        assert!(tick["name"].text().starts_with("tick@"), "{tick}");
        assert_eq!(tick["value"]["times"], 1, "{tick}");
    }
    assert_eq!(service[0].status().await["duplicates"], 0);
}

#[tokio::test]
async fn replays_from_every_host_at_once_free_strict_keys_once_and_in_order() {
    let web = Web::start().await;
    let service = hosts(
        3,
        Rig::setup().plugin(
            "puppet",
            "puppet",
            &(web.grant() + "order = 'strict'\nretry = []\nbreaker = 0"),
        ),
    )
    .await;
    web.set_down(true);
    let step = |n| {
        (0..30)
            .map(move |key| format!("k{key}"))
            .map(|key| (key, json!([web.call("/"), "note"])))
            .map(move |(key, acts)| scripted(&key, n, acts))
            .collect::<Vec<_>>()
    };
    service[0].publish(step(1).into_iter().chain(step(2))).await;
    service[0].until_status("dead", 30).await;

    web.set_down(false);
    let replays = join_all(
        service
            .iter()
            .map(|rig| rig.post("/v1/dead/replay", json!({ "all": true }))),
    )
    .await;
    assert_eq!(
        replays
            .iter()
            .map(|answer| answer.expect(200)["replayed"].number())
            .sum::<u64>(),
        30
    );
    service[0].until_plugin("puppet", "done", 60).await;
    let state = service[0].list("/v1/state?plugin=puppet").await;
    assert_eq!(
        state
            .iter()
            .filter(|item| item["value"] == json!([1, 2]))
            .count(),
        30
    );
}

//! Hosts die, freeze and restart.

use std::cell::Cell;

use super::*;
use crate::rounds;

#[tokio::test]
async fn a_killed_hosts_keys_and_timers_go_on_at_the_others() {
    let service = hosts(
        3,
        counter().plugin("puppet", "puppet", "settings.modules = [2]"),
    )
    .await;
    let timer =
        json!([{ "timer": { "name": "a", "delay_ms": 2000, "data": { "n": 7, "do": ["note"] } } }]);
    service[0]
        .results(Value::from_iter((0..30).map(|key| {
            scripted(&format!("k{key}"), 0, timer.clone()).with("event_id", "2:1")
        })))
        .await;
    service[0].publish(rounds(100, 0, 10)).await;
    service[1].kill();
    service[0].publish(rounds(100, 10, 10)).await;
    service[2].expect_counts("counter", 100, 20).await;
    service[0].until_quiet().await;
    let state = service[0].list("/v1/state?plugin=puppet").await;
    assert_eq!(
        state
            .iter()
            .filter(|item| item["value"] == json!([7]))
            .count(),
        30
    );
}

#[tokio::test]
async fn a_host_that_was_frozen_commits_nothing_for_what_it_lost_and_joins_again() {
    let web = Web::start().await;
    let service = hosts(
        2,
        Rig::setup().plugin(
            "puppet",
            "puppet",
            &(web.grant() + "timeout = '5m'\nconcurrency = 99"),
        ),
    )
    .await;
    let events =
        |n, acts: Value| (0..20).map(move |key| scripted(&format!("k{key}"), n, acts.clone()));
    service[0]
        .publish(events(1, json!(["note", web.call("/gate")])))
        .await;
    until("both hosts are within their calls", async || {
        web.hits() == 20
    })
    .await;

    service[1].signal(Signal::STOP);
    until("the other has begun those calls again", async || {
        web.hits() > 20
    })
    .await;
    web.open_gate();
    service[0].publish(events(2, json!(["note"]))).await;
    service[0].until_plugin("puppet", "done", 40).await;

    service[1].signal(Signal::CONT);
    service[1].until_logged("starting afresh").await;
    service.until_balanced().await;
    service[1].publish(events(3, json!(["note"]))).await;
    service[0].until_quiet().await;
    let state = service[0].list("/v1/state?plugin=puppet").await;
    assert_eq!(
        state
            .iter()
            .filter(|item| item["value"] == json!([1, 2, 3]))
            .count(),
        20
    );
    assert_eq!(service[0].plugin("puppet").await["done"], 60);
}

#[tokio::test]
async fn a_rolling_restart_fails_and_reorders_no_event() {
    let amqp = Amqp::shared().await;
    let service = hosts(
        3,
        Rig::setup()
            .config(&amqp.workshop(&amqp.url))
            .plugin("counter", "counter", ""),
    )
    .await;
    service[0].until_link("consume", "equipment", "up").await;
    let (done, mut sent) = (Cell::new(false), 0);
    let load = async {
        while !done.get() {
            amqp.publish("equipment", rounds(100, sent, 1)).await;
            tokio::time::sleep(std::time::Duration::from_millis(20)).await;
            sent += 1;
        }
    };
    let restarts = async {
        for rig in &*service {
            rig.stop().await;
            rig.start().await;
            service.until_balanced().await;
        }
        done.set(true);
    };
    tokio::join!(load, restarts);
    service[0].expect_counts("counter", 100, sent).await;
    assert_eq!(service[0].status().await["dead"], 0);
    assert!(
        service.iter().all(|rig| rig.logged("gone silent") == 0),
        "a host was given up, and did not hand over"
    );
}

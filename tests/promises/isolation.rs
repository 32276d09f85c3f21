//! One plugin's failures and appetite are its own.

use std::{
    fs, thread,
    time::{Duration, Instant},
};

use rig::*;

use crate::{rounds, under_load};

#[tokio::test]
async fn a_healthy_plugin_is_untouched_by_faulty_ones_whose_events_can_be_replayed() {
    let faults = [
        (
            "panic",
            "trap",
            "panicked at tests/guests/puppet/src/lib.rs:",
        ),
        ("spin", "timeout", "the call passed its timeout of 100ms"),
        ("overflow", "trap", "the stack overflowed"),
        (
            "hog",
            "limit",
            "the instance passed its memory limit of 128.0 MiB",
        ),
    ];
    let mut setup = Rig::setup().plugin("counter", "counter", "");
    for (fault, ..) in faults {
        let timeout = if fault == "spin" { "100ms" } else { "5s" };
        setup = setup.plugin(
            fault,
            "puppet",
            &format!(
                "settings.do = [{fault:?}]\nretry = [\"10ms\", \"20ms\"]\ntimeout = {timeout:?}"
            ),
        );
    }
    let rig = setup.start().await;
    rig.publish(rounds(5, 0, 3)).await;
    rig.expect_counts("counter", 5, 3).await;

    rig.until_status("dead", 4 * 15).await;
    for (fault, cause, reason) in faults {
        let letters = rig.list(&format!("/v1/dead?plugin={fault}")).await;
        assert_eq!(letters.len(), 15);
        for letter in &letters {
            assert_eq!(
                (letter["cause"].text(), letter["attempts"].number()),
                (cause, 3)
            );
            assert_has(letter["reason"].text(), reason);
        }
        let shown = rig
            .cli(&["dead", "show", &letters[0]["id"].to_string()])
            .await
            .ok();
        assert_has(
            &shown,
            if fault == "overflow" {
                "puppet::descend"
            } else {
                "puppet::Act"
            },
        );
        rig.replace(fault, &wasm::built("counter")).await;
    }
    assert_has(
        rig.list("/v1/dead?plugin=panic").await[0]["reason"].text(),
        ": the spindle is gone",
    );

    assert_eq!(
        rig.cli(&["dead", "replay", "--all"]).await.ok(),
        "60 replayed\n"
    );
    for plugin in ["panic", "spin", "overflow", "hog", "counter"] {
        rig.expect_counts(plugin, 5, 3).await;
    }
    assert_eq!(rig.status().await["dead"], 0);
}

#[tokio::test]
async fn good_events_between_panics_succeed_at_the_first_attempt() {
    let rig = Rig::with("puppet", "retry = []").await;
    rig.publish((0..200).map(|n| {
        scripted(
            "k",
            n,
            if n % 2 == 0 {
                json!(["note", "panic"])
            } else {
                json!(["note"])
            },
        )
    }))
    .await;
    rig.until_state(
        "puppet",
        "k",
        "seen",
        (0..200).filter(|n| n % 2 == 1).collect(),
    )
    .await;
    assert_eq!(rig.status().await["dead"], 100);
}

#[tokio::test]
async fn more_spinning_calls_than_cores_stop_no_timer_heartbeat_request_or_plugin() {
    let amqp = Amqp::shared().await;
    let mut setup = Rig::setup()
        .config(&amqp.workshop(&format!("{}?heartbeat=1", amqp.url)))
        .plugin("puppet", "puppet", "");
    // A plugin's calls share one thread, so it takes more plugins than cores to keep every core busy.
    let spinners = thread::available_parallelism().unwrap().get() as u64 + 2;
    for number in 0..spinners {
        setup = setup.plugin(
            &format!("spinner-{number}"),
            "puppet",
            "settings = { modules = [2], do = [\"spin\"] }\ntimeout = \"60s\"",
        );
    }
    let rig = setup.start().await;
    rig.until_link("consume", "equipment", "up").await;
    rig.publish(rounds(16, 0, 1).map(|event| event.with("event_id", "2:1")))
        .await;
    until("every spinner wants a core", async || {
        runnable_threads(&rig) >= spinners
    })
    .await;

    // The timer outlasts four heartbeats.
    let timer =
        json!([{ "timer": { "name": "a", "delay_ms": 4000, "data": { "n": 7, "do": ["note"] } } }]);
    amqp.publish("equipment", [scripted("k", 1, timer)]).await;
    rig.until_state("puppet", "k", "seen", json!([7])).await;
    assert_eq!(
        (
            rig.logged("not consuming"),
            rig.status().await["waiting"].number()
        ),
        (0, spinners * 16)
    );
    rig.stop().await;
}

/// The host's threads that are on a core or waiting for one.
fn runnable_threads(rig: &Rig) -> u64 {
    let threads = fs::read_dir(format!("/proc/{}/task", rig.pid().as_raw_nonzero())).unwrap();
    let statuses =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("status")).ok());
    statuses
        .filter(|status| status.contains("State:\tR"))
        .count() as u64
}

#[tokio::test]
async fn waiting_for_the_cpu_is_not_charged_to_a_call() {
    let rig = Rig::with("puppet", "timeout = \"300ms\"\nretry = []").await;
    let began = Instant::now();
    rig.publish((0..8).map(|n| scripted(&format!("k{n}"), n, json!(["spin"]))))
        .await;
    rig.expect(
        "done",
        scripted(
            "quick",
            1,
            json!([{ "sleep": 10 }, { "sleep": 10 }, "note"]),
        ),
    )
    .await;
    rig.until_status("dead", 8).await;
    assert!(
        began.elapsed() >= 8 * Duration::from_millis(300),
        "each call gets its own time on the plugin's one thread"
    );
}

#[tokio::test]
async fn a_call_that_sleeps_or_waits_on_a_silent_server_is_stopped_on_time() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "timeout = \"500ms\"\nretry = []")).await;
    for script in [
        json!([{ "sleep": 600_000 }]),
        json!([web.call("/silent")]),
        json!(vec![json!({ "sleep": 100 }); 50]),
    ] {
        let began = Instant::now();
        assert_eq!(
            rig.expect("dead", scripted("k", 1, script)).await,
            "the call passed its timeout of 500ms"
        );
        assert!(
            (Duration::from_millis(500)..Duration::from_secs(3)).contains(&began.elapsed()),
            "{:?}",
            began.elapsed()
        );
    }
    rig.expect("done", scripted("k", 1, json!([{ "sleep": 50 }])))
        .await;
}

#[tokio::test]
async fn a_call_that_floods_the_host_fails_alone() {
    let setup = Rig::setup().plugin("counter", "counter", "");
    let rig = setup
        .plugin("puppet", "puppet", "settings.modules = [2]\nretry = []")
        .start()
        .await;
    let for_puppet = |act| scripted("k", 1, json!([act])).with("event_id", "2:1");
    // Meanwhile the counter must handle each of its events once, in order and at the first attempt.
    under_load(&rig, async {
        for (act, reason) in [
            (
                "huge_error",
                "handed the host a value of more than 16.0 MiB",
            ),
            (
                "emit_forever",
                "more than 16.0 MiB of state, emits, timers and alerts",
            ),
            (
                "set_forever",
                "more than 16.0 MiB of state, emits, timers and alerts",
            ),
            ("log_forever", "logged more than 1000 lines"),
        ] {
            assert_has(&rig.expect("dead", for_puppet(act)).await, reason);
            rig.expect("done", for_puppet("note")).await;
        }
    })
    .await;
    assert_eq!(
        (
            rig.list("/v1/state?plugin=puppet").await.len(),
            rig.status().await["dead"].number()
        ),
        (1, 4)
    );
    assert!(rig.memory_mib().1 < 300, "{:?}", rig.memory_mib());
}

#[tokio::test]
async fn a_slow_leak_costs_no_event_an_attempt() {
    let rig = Rig::with("puppet", "memory = \"16MiB\"\nretry = []").await;
    rig.publish((0..300).map(|n| {
        scripted(
            "k",
            n,
            json!([{ "leak": if n % 10 == 0 { 7 << 20 } else { 300 << 10 } }]),
        )
    }))
    .await;
    rig.until_plugin("puppet", "done", 300).await;
}

#[tokio::test]
async fn calls_wait_for_the_memory_budget_at_no_cost() {
    let setup = Rig::setup()
        .config("limits.memory = \"128MiB\"")
        .plugin("counter", "counter", "");
    let rig = setup
        .plugin("puppet", "puppet", "retry = []\ntimeout = \"1500ms\"")
        .start()
        .await;
    // All at once they would need 960 MiB. One after another they need longer than one call may take.
    rig.publish((0..16).map(|n| {
        scripted(
            &format!("k{n}"),
            n,
            json!([{ "leak": 60 << 20 }, { "sleep": 200 }]),
        )
    }))
    .await;
    rig.expect_counts("counter", 16, 1).await;
    rig.until_plugin("puppet", "done", 16).await;
    assert!(rig.memory_mib().1 < 350, "{:?}", rig.memory_mib());
}

#[tokio::test]
async fn it_runs_under_a_limit_on_address_space() {
    let rig = Rig::setup()
        .under("ulimit -v 4000000")
        .plugin("puppet", "puppet", "retry = []")
        .start()
        .await;
    assert_has(
        &rig.expect("dead", scripted("k", 1, json!(["hog"]))).await,
        "memory limit",
    );
    rig.publish((0..100).map(|n| scripted(&format!("k{n}"), n, json!([{ "sleep": 20 }, "note"]))))
        .await;
    rig.until_plugin("puppet", "done", 100).await;
}

#[tokio::test]
async fn where_address_space_runs_out_events_wait_and_the_log_names_the_settings() {
    let setup = Rig::setup()
        .under("ulimit -v 3000000")
        .config("limits.memory = \"8GiB\"");
    let rig = setup
        .plugin(
            "puppet",
            "puppet",
            "memory = \"3GiB\"\nretry = []\ntimeout = \"80s\"",
        )
        .start()
        .await;
    rig.publish([scripted("k", 1, json!([{ "leak": 2_000_000_000 }]))])
        .await;
    rig.until_logged("raise `ulimit -v`, or lower limits.memory")
        .await;
    assert_eq!(rig.status().await["waiting"], 1);
}

#[tokio::test]
async fn a_backlog_stays_on_disk_and_stops_no_other_plugin() {
    let rig = Rig::setup()
        .plugin("counter", "counter", "")
        .plugin("paused", "counter", "")
        .start()
        .await;
    rig.cli(&["plugins", "pause", "paused"]).await.ok();
    for n in 0..100 {
        rig.publish(rounds(100, n, 1).map(|event| event.with("padding", "x".repeat(40_000))))
            .await;
    }
    rig.expect_counts("counter", 100, 100).await;
    assert_eq!(rig.plugin("paused").await["waiting"], 10_000);

    rig.cli(&["plugins", "resume", "paused"]).await.ok();
    rig.expect_counts("paused", 100, 100).await;
    assert!(
        rig.memory_mib().1 < 300,
        "the backlog was 400 MB; {:?}",
        rig.memory_mib()
    );
}

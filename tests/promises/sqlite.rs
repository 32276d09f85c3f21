//! A SQLite store is one host's own, stays at a steady size, and loses nothing when it has no room.

use std::{fs, time::Duration};

use rig::*;
use rustix::process::{Resource, Rlimit, prlimit};

use crate::{rounds, under_load};

fn sqlite() -> Setup {
    Rig::setup().on_sqlite()
}

fn database(rig: &Rig) -> rusqlite::Connection {
    rusqlite::Connection::open(rig.path("data/andon.db")).unwrap()
}

fn padded(n: u64) -> impl Iterator<Item = Value> {
    rounds(100, n, 1).map(|event| event.with("padding", "x".repeat(1000)))
}

#[tokio::test]
async fn a_second_host_on_one_folder_is_refused() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    fs::write(
        rig.path("second.toml"),
        format!("listen = \"127.0.0.1:{}\"", free_port()),
    )
    .unwrap();
    assert_has(
        &rig.cli(&["run", "--config", "second.toml"]).await.error(),
        "cannot open the store in data: another Andon is using it",
    );
    rig.expect("done", event("k", 1)).await;
}

#[tokio::test]
async fn a_store_from_a_later_version_is_refused() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    rig.stop().await;
    database(&rig)
        .pragma_update(None, "user_version", 99)
        .unwrap();
    assert_has(&rig.cli(&["run"]).await.error(), "it has schema version 99");
}

#[tokio::test]
async fn old_uids_are_recognised_and_traced_once_they_have_left_memory() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    let mut samples = Vec::new();
    for n in 0..25 {
        let events: Vec<_> = rounds(1000, n * 10, 10).collect();
        samples.extend(events.iter().step_by(100).cloned());
        rig.publish(events).await;
    }
    let segments = || {
        database(&rig)
            .query_one("SELECT count(*) FROM uid_segments", [], |row| {
                row.get::<_, u32>(0)
            })
            .unwrap()
    };
    until("uids have been sealed", async || segments() > 0).await;

    for _ in 0..2 {
        assert_eq!(rig.publish(samples.clone()).await["duplicates"], 2500);
        rig.expect_counts("counter", 1000, 250).await;
        for sample in samples.iter().step_by(500) {
            assert_eq!(rig.steps(sample).await, ["received", "done"]);
        }
        rig.crash_and_restart().await;
    }
}

#[tokio::test]
async fn a_steady_load_holds_a_steady_size_and_what_waits_is_never_pruned() {
    let setup = sqlite()
        .config("retention = { dedup = \"1s\", history = \"1s\" }")
        .plugin("counter", "counter", "");
    let rig = setup
        .plugin(
            "puppet",
            "puppet",
            "settings.modules = [2]\nretry = [\"1h\"]",
        )
        .start()
        .await;
    let kept =
        ["reject", "retry"].map(|act| scripted(act, 1, json!([act])).with("event_id", "2:1"));
    rig.results(json!(kept)).await;

    let mut ticks = tokio::time::interval(Duration::from_millis(25));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for n in 0..400 {
        ticks.tick().await;
        rig.results(json!(Vec::from_iter(padded(n)))).await;
    }
    let bytes = fs::metadata(rig.path("data/andon.db")).unwrap().len();
    assert!(
        bytes < 12_000_000,
        "45 MB went in, at no more than 4.5 MB a second, and the store holds {bytes} bytes"
    );

    let rows = |table| {
        database(&rig)
            .query_one(&format!("SELECT count(*) FROM {table}"), [], |row| {
                row.get::<_, u32>(0)
            })
            .unwrap()
    };
    until("all that may be pruned is", async || {
        ["history", "uid_log", "uid_segments", "uid_blocks"].map(rows) == [0; 4]
    })
    .await;
    let puppet = rig.plugin("puppet").await;
    assert_eq!(
        (
            puppet["dead"].number(),
            puppet["waiting"].number(),
            rows("waiting")
        ),
        (1, 1, 1)
    );
    assert_eq!(rig.trace(&kept[0]).await["dead"][0]["reason"], "never");
}

/// Publishes rounds until one is refused, and sends that one again once `make_room` has been called.
async fn fill_and_recover(rig: &Rig, why: &str, make_room: impl Future<Output = ()>) {
    for n in 0..2000 {
        let round = Value::from_iter(padded(n));
        let answer = rig.post("/v1/events", &round).await;
        if answer.status == 202 {
            continue;
        }
        assert_has(&answer.refusal(503), why);
        assert!(answer.headers.contains_key("retry-after"));
        assert_has(&rig.get("/readyz").await.refusal(503), why);
        assert_has(&rig.cli(&["status"]).await.ok(), "INTAKE IS STOPPED");

        make_room.await;
        until("the round is taken", async || {
            rig.post("/v1/events", &round).await.status == 202
        })
        .await;
        rig.crash_and_restart().await;
        return rig.expect_counts("counter", 100, n + 1).await;
    }
    panic!("the store never filled");
}

#[tokio::test]
async fn at_its_budget_the_store_pushes_back_until_the_backlog_drains() {
    let rig = sqlite()
        .config("limits.store = \"8MiB\"")
        .plugin("counter", "counter", "")
        .start()
        .await;
    rig.cli(&["plugins", "pause", "counter"]).await.ok();
    let resume = async { drop(rig.cli(&["plugins", "resume", "counter"]).await.ok()) };
    fill_and_recover(
        &rig,
        "the store has reached its budget of 8.0 MiB (limits.store)",
        resume,
    )
    .await;
}

#[tokio::test]
async fn history_gives_way_before_intake_does() {
    let rig = sqlite()
        .config("limits.store = \"40MiB\"")
        .plugin("counter", "counter", "")
        .start()
        .await;
    let mut ticks = tokio::time::interval(Duration::from_millis(5));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    for n in 0..600 {
        ticks.tick().await;
        rig.publish(padded(n)).await;
    }
    rig.expect_counts("counter", 100, 600).await;
}

#[tokio::test]
async fn writes_that_fail_stop_intake_lose_nothing_and_recover() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    let limit = |bytes| {
        prlimit(
            Some(rig.pid()),
            Resource::Fsize,
            Rlimit {
                current: bytes,
                maximum: None,
            },
        )
        .map(drop)
        .unwrap()
    };
    limit(Some(3 << 20));
    fill_and_recover(&rig, "the store cannot be written", async { limit(None) }).await;
}

#[tokio::test]
async fn a_backup_taken_under_load_is_consistent_and_restores() {
    let rig = sqlite()
        .plugin("counter", "counter", "")
        .plugin(
            "puppet",
            "puppet",
            "settings.modules = [2]\nretry = [\"1h\"]",
        )
        .start()
        .await;
    let kept = [
        json!("reject"),
        json!("retry"),
        json!({ "timer": { "name": "a", "delay_ms": 86_400_000 } }),
    ];
    let kept = kept.map(|act| scripted(&act.to_string(), 1, json!([act])).with("event_id", "2:1"));
    rig.results(json!(kept)).await;
    under_load(&rig, async {
        until("there is state", async || {
            rig.plugin("counter").await["done"].number() > 1000
        })
        .await;
        assert_has(
            &rig.cli(&["backup", "copy"]).await.ok(),
            "copied the store to copy",
        );
    })
    .await;
    assert_has(
        &rig.cli(&["backup", "copy"]).await.error(),
        "already holds a store",
    );

    rig.kill();
    fs::remove_dir_all(rig.path("data")).unwrap();
    fs::rename(rig.path("copy"), rig.path("data")).unwrap();
    rig.start().await;
    rig.until_plugin("counter", "waiting", 0).await;
    // Each round was one request, so a consistent copy has the same count for every key.
    rig.expect_counts(
        "counter",
        50,
        rig.plugin("counter").await["done"].number() / 50,
    )
    .await;
    let status = rig.status().await;
    assert_eq!(
        ["dead", "waiting", "scheduled"].map(|field| status[field].number()),
        [1, 1, 1]
    );
    assert_eq!(rig.publish(kept).await["duplicates"], 3);
}

#[tokio::test]
async fn a_listing_sees_the_latest_state_before_it_is_folded_into_the_table() {
    let rig = sqlite().plugin("puppet", "puppet", "").start().await;
    let write = async |script| rig.expect("done", scripted("k", 1, script)).await;
    write(Value::from_iter(
        ["a", "b", "c", "e", "g"].map(|name| json!({ "set": [name, 1] })),
    ))
    .await;
    let stored = || {
        database(&rig)
            .query_one("SELECT count(*) FROM cells", [], |row| row.get::<_, u32>(0))
            .unwrap()
    };
    until("the table has them", async || stored() == 5).await;

    write(json!([{ "delete": "a" }, { "delete": "b" }, { "set": ["d", 2] }, { "set": ["e", 2] }, { "set": ["h", 2] }]))
        .await;
    for limit in [1, 2, 100] {
        let items = rig
            .list(&format!("/v1/state?plugin=puppet&limit={limit}"))
            .await;
        let items: Vec<_> = items
            .iter()
            .map(|item| format!("{}{}", item["name"].text(), item["value"]))
            .collect();
        assert_eq!(items, ["c1", "d2", "e2", "g1", "h2"], "{limit} a page");
    }
}

#[tokio::test]
async fn a_store_that_uids_have_filled_takes_events_again_once_they_expire_even_with_a_queue_down()
{
    let no_broker = format!(
        "broker.url = \"amqp://127.0.0.1:{}\"\nmodules.equipment.number = 1",
        free_port()
    );
    let config = format!("retention.dedup = \"15s\"\n{no_broker}");
    let rig = sqlite()
        .config(&config)
        .plugin("counter", "counter", "")
        .start()
        .await;
    // Uids expire whenever the store is full, so filling it at its budget would be a race. These
    // take 24 bytes each, and are past the smaller budget even with all history pruned.
    rig.publish(rounds(1000, 0, 30)).await;
    rig.expect_counts("counter", 1000, 30).await;
    rig.stop().await;
    rig.write_config(&format!("limits.store = \"640KiB\"\n{config}"));
    rig.start().await;
    until("the store is full", async || {
        rig.status().await["intake_stopped"].is_string()
    })
    .await;
    assert_has(
        rig.status().await["intake_stopped"].text(),
        "has reached its budget",
    );

    let round = Value::from_iter(rounds(1000, 30, 1));
    until("intake resumes", async || {
        rig.post("/v1/events", &round).await.status == 202
    })
    .await;
    rig.expect_counts("counter", 1000, 31).await;
}

#[tokio::test]
async fn the_dedup_window_waits_for_a_queue_that_is_down_but_not_for_ever() {
    let no_broker = format!(
        "broker.url = \"amqp://127.0.0.1:{}\"\nmodules.equipment.number = 1",
        free_port()
    );
    let rig = sqlite()
        .config(&format!("retention.dedup = \"1s\"\n{no_broker}"))
        .plugin("counter", "counter", "");
    let began = std::time::Instant::now();
    let rig = rig.start().await;
    let event = event("k", 1);
    rig.publish([event.clone()]).await;
    until("the uid is forgotten", async || {
        rig.publish([event.clone()]).await["accepted"] == 1
    })
    .await;
    assert!(
        began.elapsed() > Duration::from_secs(7),
        "it was forgotten after {:?}",
        began.elapsed()
    );
}

#[tokio::test]
async fn a_clean_stop_leaves_the_whole_store_in_one_file() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    rig.cli(&["plugins", "pause", "counter"]).await.ok();
    rig.publish(rounds(100, 0, 200)).await;
    rig.stop().await;
    assert!(!rig.path("data/andon.db-wal").exists());

    fs::rename(rig.path("data"), rig.path("old")).unwrap();
    fs::create_dir(rig.path("data")).unwrap();
    fs::copy(rig.path("old/andon.db"), rig.path("data/andon.db")).unwrap();
    rig.start().await;
    rig.cli(&["plugins", "resume", "counter"]).await.ok();
    rig.expect_counts("counter", 100, 200).await;
}

#[tokio::test]
async fn a_damaged_store_is_refused_and_left_as_it_is() {
    let rig = sqlite().plugin("counter", "counter", "").start().await;
    rig.publish(rounds(100, 0, 1)).await;
    rig.stop().await;
    let (file, log) = (rig.path("data/andon.db"), rig.path("data/andon.db-wal"));
    let whole = fs::read(&file).unwrap();
    // This is what a copy holds when all the rest was still in the write-ahead log.
    let blank = rig.path("blank.db");
    rusqlite::Connection::open(&blank)
        .unwrap()
        .pragma_update(None, "journal_mode", "wal")
        .unwrap();

    for damaged in [
        Vec::new(),
        fs::read(blank).unwrap(),
        whole[..whole.len() / 2].to_vec(),
        vec![7; 20_000],
    ] {
        let _ = fs::remove_file(&log);
        fs::write(&file, &damaged).unwrap();
        assert_has(
            &rig.cli(&["run"]).await.error(),
            "cannot open the store in data: it is damaged",
        );
        assert!(fs::read(&file).unwrap() == damaged, "the file was changed");
    }
    fs::remove_file(&file).unwrap();
    fs::write(&log, "the latest commits").unwrap();
    assert_has(
        &rig.cli(&["run"]).await.error(),
        "andon.db-wal is there, but andon.db is not",
    );

    fs::remove_file(&log).unwrap();
    fs::write(&file, whole).unwrap();
    rig.start().await;
    rig.expect_counts("counter", 100, 1).await;
}

//! Work that the host keeps failing at shows in the status, the metrics and a system event, until it is mended.

use std::{fs, os::unix::fs::FileExt};

use rig::*;

use crate::{EAR, rounds};

/// Waits until this work shows as stalled wherever people look, and returns the reason.
async fn until_stalled(rig: &Rig, what: &str) -> String {
    let find = async || {
        let status = rig.status().await;
        let stalls = status["stalled"].as_array().cloned().unwrap_or_default();
        stalls.into_iter().find(|stall| stall["what"] == what)
    };
    until(&format!("{what} is stalled"), async || {
        find().await.is_some()
    })
    .await;
    assert_has(
        &rig.get("/metrics").await.text,
        &format!("andon_stalled{{what={what:?}}} 1"),
    );
    // The host's own config may be what is wrong.
    assert_has(
        &rig.cli(&["status", "--config", "/dev/null", "--url", &rig.url])
            .await
            .ok(),
        what,
    );
    until_told(rig, what, false).await;
    find().await.unwrap()["reason"].text().to_owned()
}

async fn until_told(rig: &Rig, what: &str, resolved: bool) {
    until("a system event tells of it", async || {
        let events = rig.state("ear", "andon.stalled", "65535:1").await;
        events
            .as_array()
            .into_iter()
            .flatten()
            .any(|event| event["subject"] == what && event["resolved"] == resolved)
    })
    .await;
}

async fn until_recovered(rig: &Rig, what: &str) {
    rig.until_status("stalled", json!([])).await;
    until_told(rig, what, true).await;
}

fn listening() -> Setup {
    Rig::setup().on_sqlite().plugin("ear", "puppet", EAR)
}

/// Overwrites the head of one page in the middle of a table. The host must be stopped.
fn damage_a_page_of(rig: &Rig, table: &str) {
    let path = rig.path("data/andon.db");
    let database = rusqlite::Connection::open(&path).unwrap();
    let pages = "SELECT pgoffset FROM dbstat WHERE name = ? AND pagetype = 'leaf' ORDER BY path LIMIT 1 OFFSET 3";
    let offset: i64 = database
        .query_one(pages, [table], |row| row.get(0))
        .unwrap();
    drop(database);
    fs::File::options()
        .write(true)
        .open(&path)
        .unwrap()
        .write_all_at(&[0xFF; 64], offset as u64)
        .unwrap();
}

#[tokio::test]
async fn a_damaged_page_under_a_backlog_is_told_of_and_other_plugins_go_on() {
    let rig = listening().plugin("counter", "counter", "").plugin(
        "other",
        "counter",
        "settings.modules = [2]",
    );
    let rig = rig.start().await;
    rig.post("/v1/plugins/counter/pause", "").await.expect(200);
    rig.publish(rounds(100, 0, 20)).await;
    rig.stop().await;
    damage_a_page_of(&rig, "waiting");
    rig.start().await;
    rig.post("/v1/plugins/counter/resume", "").await.expect(200);

    assert_has(
        &until_stalled(&rig, "the plugin counter").await,
        "malformed",
    );
    rig.expect("done", event("k", 1).with("event_id", "2:1"))
        .await;
}

#[tokio::test]
async fn timers_that_cannot_be_read_are_told_of_until_they_can() {
    let rig = listening().plugin("puppet", "puppet", "").start().await;
    let timer = json!([{ "timer": { "name": "a", "delay_ms": 3_600_000, "data": { "n": 7, "do": ["note"] } } }]);
    rig.expect("done", scripted("k", 1, timer)).await;
    let database = rusqlite::Connection::open(rig.path("data/andon.db")).unwrap();
    let sound: Vec<u8> = database
        .query_one("SELECT scheduled FROM scheduled", [], |row| row.get(0))
        .unwrap();
    database
        .execute("UPDATE scheduled SET due_ms = 1, scheduled = x'FF'", [])
        .unwrap();

    let what = "timers, delayed events and emits";
    assert_has(&until_stalled(&rig, what).await, "cannot read the store");
    database
        .execute("UPDATE scheduled SET scheduled = ?", [sound])
        .unwrap();
    until_recovered(&rig, what).await;
    rig.until_state("puppet", "k", "seen", json!([7])).await;
}

#[tokio::test]
async fn a_plugins_folder_that_cannot_be_read_is_told_of_until_it_can() {
    let rig = listening().start().await;
    let (folder, aside) = (rig.path("plugins"), rig.path("aside"));
    // A symlink is swapped in one step, so the folder is never seen to be missing.
    let point_at = |target: &str| {
        std::os::unix::fs::symlink(target, rig.path("next")).unwrap();
        fs::rename(rig.path("next"), &folder).unwrap();
    };
    rig.stop().await;
    fs::rename(&folder, &aside).unwrap();
    point_at("aside");
    rig.start().await;

    point_at("andon.toml");
    assert_has(
        &until_stalled(&rig, "reloading plugins").await,
        "cannot read plugins",
    );
    point_at("aside");
    until_recovered(&rig, "reloading plugins").await;
}

#[tokio::test]
async fn an_outbox_that_no_broker_will_empty_is_told_of() {
    let unreachable = format!(
        "[broker]\nurl = \"amqp://127.0.0.1:{}\"\nconsume = []",
        free_port()
    );
    let rig = listening()
        .config(&unreachable)
        .config("[modules.orders]\nnumber = 5")
        .start()
        .await;
    rig.publish([event("k", 1).with("event_id", "5:1")]).await;
    rig.stop().await;
    let config = fs::read_to_string(rig.path("andon.toml")).unwrap();
    fs::write(rig.path("andon.toml"), config.replace(&unreachable, "")).unwrap();
    rig.start().await;

    assert_has(
        &until_stalled(&rig, "the outbox").await,
        "the config has no [broker]",
    );
}

#[tokio::test]
async fn a_config_that_is_not_the_one_serving_is_told_of_until_it_is() {
    let rig = listening().start().await;
    let sound = fs::read_to_string(rig.path("andon.toml")).unwrap();
    fs::write(rig.path("andon.toml"), format!("{sound}[limts]")).unwrap();
    assert_has(
        &until_stalled(&rig, "reloading the config").await,
        "the old settings keep serving",
    );

    fs::write(
        rig.path("andon.toml"),
        format!("{sound}[limits]\nstore = \"1GiB\""),
    )
    .unwrap();
    until("a restart is asked for", async || {
        rig.status().await["stalled"]
            .to_string()
            .contains("need a restart")
    })
    .await;
    fs::write(rig.path("andon.toml"), sound).unwrap();
    until_recovered(&rig, "reloading the config").await;
}

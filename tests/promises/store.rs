//! Either store forgets what it should, and no more.

mod sync;

use std::time::{Duration, Instant};

use rig::*;

#[tokio::test]
async fn a_uid_is_forgotten_after_the_window_which_does_not_count_downtime() {
    let rig = Rig::setup()
        .config("retention.dedup = \"3s\"")
        .plugin("counter", "counter", "")
        .start()
        .await;
    let (event, sent_ms) = (event("k", 1), now_ms());
    rig.publish([event.clone()]).await;
    rig.kill();
    until("the window would have passed", async || {
        now_ms() > sent_ms + 4000
    })
    .await;

    rig.start().await;
    assert_eq!(rig.publish([event.clone()]).await["duplicates"], 1);
    until("it is taken again", async || {
        rig.publish([event.clone()]).await["accepted"] == 1
    })
    .await;
}

#[tokio::test]
async fn a_uid_is_remembered_for_about_as_long_as_the_window() {
    let rig = Rig::setup()
        .config("retention.dedup = \"3s\"")
        .plugin("counter", "counter", "")
        .start()
        .await;
    // Once an event is done, a host on a shared store has taken up its duties, the dedup clock among them.
    rig.expect("done", event("k", 0)).await;
    let event = event("k", 1);
    let first_sent = Instant::now();
    rig.publish([event.clone()]).await;
    let first_answered = Instant::now();

    // Each bound is measured so that a slow request cannot break it.
    let mut last_sent_as_duplicate = first_answered;
    until("it is taken again", async || {
        let sent = Instant::now();
        let is_duplicate = rig.publish([event.clone()]).await["duplicates"] == 1;
        if is_duplicate {
            last_sent_as_duplicate = sent;
        }
        !is_duplicate
    })
    .await;
    let forgotten_within = first_sent.elapsed();
    let remembered_for = last_sent_as_duplicate - first_answered;
    // The dedup clock moves in steps, of up to a second on a busy machine.
    assert!(
        forgotten_within > Duration::from_secs(2),
        "it was forgotten within {forgotten_within:?}"
    );
    assert!(
        remembered_for < Duration::from_millis(5500),
        "it was remembered for {remembered_for:?}"
    );
}

#[tokio::test]
async fn history_and_closed_alerts_are_pruned_and_dead_letters_and_open_alerts_are_not() {
    let rig = Rig::setup()
        .config("retention.history = \"2s\"")
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    let (done, dead) = (
        scripted("k", 1, json!([{ "notice": "said" }, { "alarm": "hot" }])),
        scripted("k", 2, json!(["reject"])),
    );
    rig.results(json!([done, dead])).await;
    until("the history is gone", async || {
        rig.get(&format!("/v1/events/{}", done["uid"].text()))
            .await
            .status
            == 404
    })
    .await;
    rig.until_alerts("notice", 0).await;
    assert_eq!(
        (
            rig.alerts("open").await.len(),
            rig.trace(&dead).await["dead"].list().len()
        ),
        (1, 1)
    );
    assert_eq!(rig.publish([done]).await["duplicates"], 1);
}

#[tokio::test]
async fn names_may_hold_any_character_and_are_listed_in_the_order_of_their_bytes() {
    let rig = Rig::with("puppet", "").await;
    let names = ["\0", " ", "'; --", "B", "\\x00", "a", "é", "钥匙"];
    let write = |name: &str| {
        scripted(name, 1, json!([{ "set": [name, 1] }, { "alarm": name }]))
            .with("tenant", name)
            .with("uid", name)
    };
    rig.results(Value::from_iter(names.into_iter().rev().map(write)))
        .await;
    let state = rig.list("/v1/state?plugin=puppet&limit=3").await;
    assert!(
        state
            .iter()
            .map(|item| ["tenant", "key", "name"].map(|field| item[field].text()))
            .eq(names.map(|name| [name; 3]))
    );
    assert_eq!(rig.list("/v1/alerts?tenant=%00").await[0]["name"], "\0");
}

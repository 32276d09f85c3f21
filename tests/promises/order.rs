//! A key's events run one at a time and in order, and a failure costs only its own plugin an attempt.

use std::time::{Duration, Instant};

use rig::*;

fn note(key: &str, n: u64) -> Value {
    scripted(key, n, json!(["note"]))
}

#[tokio::test]
async fn only_the_plugin_that_failed_is_called_again() {
    let web = Web::start().await;
    let rig = Rig::setup()
        .plugin("a", "puppet", &web.grant())
        .plugin("b", "counter", "")
        .start()
        .await;
    let (began, event) = (
        Instant::now(),
        scripted(
            "k0",
            1,
            json!([web.call("/"), "note", { "retry_before": 3 }]),
        ),
    );
    rig.publish([event.clone()]).await;

    rig.until_state("a", "k0", "seen", json!([1])).await;
    assert!(began.elapsed() >= Duration::from_millis(200 + 400));
    assert_eq!(web.hits(), 3);
    rig.expect_counts("b", 1, 1).await;
}

#[tokio::test]
async fn attempts_survive_a_restart_and_an_emitted_event_starts_at_one() {
    let rig = Rig::with("puppet", "retry = [\"1ms\", \"1500ms\"]").await;
    let emit = json!({ "emit": { "id": 65538, "data": { "do": ["mirror"] } } });
    let event = scripted("k", 1, json!([{ "retry_before": 3 }, emit]));
    rig.publish([event.clone()]).await;
    until("it has failed twice", async || {
        rig.steps(&event).await.len() >= 3
    })
    .await;
    rig.crash_and_restart().await;

    rig.until_plugin("puppet", "done", 2).await;
    assert_eq!(
        rig.steps(&event).await,
        ["received", "failed", "failed", "done"]
    );
    let done = &rig.trace(&event).await["steps"][3];
    assert_eq!(
        (
            &done["attempt"],
            &rig.state("puppet", "k", done["emitted"][0]["uid"].text())
                .await["attempt"]
        ),
        (&json!(3), &json!(1))
    );
}

#[tokio::test]
async fn by_default_a_retry_holds_its_key_and_a_dead_letter_frees_it() {
    let rig = Rig::with("puppet", "retry = [\"1h\"]").await;
    rig.publish([
        scripted("dead", 1, json!(["reject"])),
        scripted("held", 1, json!(["retry"])),
    ])
    .await;
    rig.expect("done", note("dead", 2)).await;
    assert_eq!(
        rig.expect("waiting", note("held", 2)).await,
        "an earlier event holds its key"
    );
    rig.expect("done", note("held", 1).with("tenant", "another"))
        .await;

    rig.crash_and_restart().await;
    rig.expect("waiting", note("held", 3)).await;
    assert_eq!(rig.plugin("puppet").await["waiting"], 3);
}

#[tokio::test]
async fn with_no_order_later_events_pass_a_retry() {
    let rig = Rig::with("puppet", "order = \"none\"\nretry = [\"300ms\"]").await;
    rig.publish([
        scripted("k", 1, json!([{ "retry_before": 2 }, "note"])),
        note("k", 2),
        note("k", 3),
    ])
    .await;
    rig.until_state("puppet", "k", "seen", json!([2, 3, 1]))
        .await;
}

#[tokio::test]
async fn with_strict_order_a_dead_letter_holds_its_key_until_it_is_replayed_or_discarded() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "order = \"strict\"\nretry = []")).await;
    web.set_down(true);
    for key in ["replayed", "discarded"] {
        rig.expect("dead", scripted(key, 1, json!([web.call("/"), "note"])))
            .await;
        rig.expect("waiting", note(key, 2)).await;
    }
    rig.crash_and_restart().await;
    rig.expect("waiting", note("replayed", 3)).await;
    rig.expect("done", note("free", 1)).await;

    rig.cli(&["dead", "replay", "--key", "replayed"]).await.ok();
    until("it has died again", async || {
        web.hits() == 3 && rig.status().await["dead"] == 2
    })
    .await;
    web.set_down(false);
    rig.cli(&["dead", "replay", "--key", "replayed"]).await.ok();
    rig.until_state("puppet", "replayed", "seen", json!([1, 2, 3]))
        .await;
    assert_eq!(rig.state("puppet", "discarded", "seen").await, Value::Null);
    rig.cli(&["dead", "discard", "--all"]).await.ok();
    rig.until_state("puppet", "discarded", "seen", json!([2]))
        .await;
}

#[tokio::test]
async fn giving_up_strict_order_frees_the_held_keys() {
    let rig = Rig::with("puppet", "order = \"strict\"").await;
    rig.publish([scripted("k", 1, json!(["reject"])), note("k", 2)])
        .await;
    rig.until_status("dead", 1).await;
    rig.edit_config("strict", "key").await;
    rig.until_state("puppet", "k", "seen", json!([2])).await;
}

#[tokio::test]
async fn different_keys_run_side_by_side_up_to_the_limit_and_one_key_never_does() {
    let web = Web::start().await;
    let rig = Rig::with(
        "puppet",
        &(web.grant() + "concurrency = 4\ntimeout = \"80s\""),
    )
    .await;
    let call = |key| scripted(key, 1, json!([web.call("/gate")]));
    rig.publish(["a", "a", "a", "b"].map(call)).await;
    until("two calls are running", async || web.hits() == 2).await;
    rig.expect("done", event("c", 1)).await;
    assert_eq!(web.hits(), 2);

    rig.publish(["d", "e", "f", "g"].map(call)).await;
    until("four calls are running", async || web.hits() == 4).await;
    rig.publish([event("h", 1)]).await;
    rig.until_status("waiting", 9).await;
    assert_eq!(web.hits(), 4);
    web.open_gate();
    rig.until_plugin("puppet", "done", 10).await;
}

#[tokio::test]
async fn a_deferred_event_spends_no_attempt() {
    let rig = Rig::with("puppet", "retry = []").await;
    let event = scripted(
        "k",
        1,
        json!([{ "defer_until": now_ms() + 1500 }, "mirror"]),
    );
    assert_eq!(
        rig.expect("waiting", event.clone()).await,
        "deferred by 50 ms"
    );
    rig.until_plugin("puppet", "done", 1).await;
    assert_eq!(
        rig.state("puppet", "k", event["uid"].text()).await["attempt"],
        1
    );
}

#[tokio::test]
async fn a_rate_spaces_the_calls() {
    let rig = Rig::with("puppet", "rate = \"20/s\"\nsettings.do = [\"mirror\"]").await;
    rig.publish(crate::rounds(21, 0, 1)).await;
    rig.until_plugin("puppet", "done", 21).await;
    let times: Vec<_> = rig
        .list("/v1/state?plugin=puppet")
        .await
        .iter()
        .map(|item| item["value"]["now_ms"].number())
        .collect();
    let span_ms = times.iter().max().unwrap() - times.iter().min().unwrap();
    assert!(span_ms >= 950, "21 calls took {span_ms} ms");
}

#[tokio::test]
async fn a_pause_lasts_through_a_restart() {
    let rig = Rig::with("counter", "").await;
    assert_has(
        &rig.cli(&["plugins", "pause", "counter"]).await.ok(),
        "paused",
    );
    rig.crash_and_restart().await;
    assert_eq!(
        rig.expect("waiting", event("k0", 1)).await,
        "the plugin is paused"
    );
    rig.cli(&["plugins", "resume", "counter"]).await.ok();
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn sigterm_finishes_a_short_call_and_parks_a_long_one_at_no_cost() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "timeout = \"80s\"\nretry = []")).await;
    rig.publish([
        scripted(
            "short",
            1,
            json!([web.call("/"), { "sleep": 1000 }, "note"]),
        ),
        scripted("long", 1, json!([web.call("/gate"), "note"])),
    ])
    .await;
    until("both calls are running", async || web.hits() == 2).await;
    rig.stop().await;

    web.open_gate();
    rig.start().await;
    rig.until_plugin("puppet", "done", 2).await;
    assert_eq!(web.hits(), 3, "only the long call is made again");
}

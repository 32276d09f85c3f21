//! State, emits, timers and alerts are kept if the call succeeds, and only then.

use rig::*;

fn timer(name: &str, delay_ms: u64, n: u64) -> Value {
    json!({ "timer": { "name": name, "delay_ms": delay_ms, "data": { "n": n, "do": ["note"] } } })
}

fn emit(delay_ms: u64, n: u64) -> Value {
    json!({ "emit": { "id": 65538, "delay_ms": delay_ms, "data": { "n": n, "do": ["note"] } } })
}

#[tokio::test]
async fn a_failed_call_leaves_nothing_behind() {
    let rig = Rig::with("puppet", "retry = []").await;
    rig.expect("done", scripted("k", 1, json!(["note"]))).await;
    for end in ["retry", "reject", "panic"] {
        rig.expect(
            "dead",
            scripted(
                "k",
                2,
                json!([{ "delete": "seen" }, "note", emit(0, 3), timer("a", 0, 4), { "alarm": "hot" }, end]),
            ),
        )
        .await;
    }
    rig.expect("done", scripted("k", 5, json!([emit(0, 6), "note"])))
        .await;
    rig.until_state("puppet", "k", "seen", json!([1, 5, 6]))
        .await;
    assert_eq!(
        (
            rig.status().await["scheduled"].number(),
            rig.list("/v1/alerts?status=open").await.len()
        ),
        (0, 0)
    );
}

#[tokio::test]
async fn emits_keep_their_order_and_their_tenant() {
    let rig = Rig::with("puppet", "").await;
    rig.publish((0..50).map(|n| {
        scripted("k", 0, json!([emit(0, 2 * n), emit(0, 2 * n + 1)])).with("tenant", "t")
    }))
    .await;
    rig.until_state("puppet", "k", "seen", (0..100).collect())
        .await;
    assert_eq!(rig.list("/v1/state?plugin=puppet&tenant=t").await.len(), 1);
}

#[tokio::test]
async fn a_short_delay_does_not_wait_behind_a_long_one_and_none_runs_early() {
    let rig = Rig::with("puppet", "").await;
    let (later, soon) = (now_ms() + 60_000, now_ms() + 1000);
    let delayed = |n, at: i64| scripted("k", n, json!(["note", "mirror"])).with("deliver_at", at);
    assert_eq!(
        rig.expect("waiting", delayed(1, later)).await,
        "it is delayed"
    );
    let second = delayed(2, soon);
    rig.publish([
        second.clone(),
        scripted("k", 3, json!([emit(3 * 86_400_000, 4), "note"])),
    ])
    .await;
    assert_eq!(rig.publish([second.clone()]).await["duplicates"], 1);

    rig.until_state("puppet", "k", "seen", json!([3, 2])).await;
    let late_ms = rig.state("puppet", "k", second["uid"].text()).await["now_ms"]
        .as_i64()
        .unwrap()
        - soon;
    assert!((0..5000).contains(&late_ms), "{late_ms} ms late");
    assert_eq!(rig.status().await["scheduled"], 2);
}

#[tokio::test]
async fn timers_and_delays_survive_a_crash_and_fire_once() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("other", "counter", "settings.modules = [65535]")
        .start()
        .await;
    let delayed = scripted("k", 3, json!(["note"])).with("deliver_at", now_ms() + 2500);
    rig.results(json!([
        scripted("k", 0, json!([timer("a", 500, 1), emit(1000, 2)])),
        delayed
    ]))
    .await;
    rig.crash_and_restart().await;
    rig.until_state("puppet", "k", "seen", json!([1, 2, 3]))
        .await;
    assert_eq!(
        (
            rig.status().await["scheduled"].number(),
            rig.plugin("other").await["done"].number()
        ),
        (0, 0)
    );
}

#[tokio::test]
async fn a_timer_is_replaced_or_cancelled_even_once_it_is_due() {
    let web = Web::start().await;
    let rig = Rig::with("puppet", &(web.grant() + "timeout = \"80s\"")).await;
    rig.expect(
        "done",
        scripted(
            "far",
            0,
            json!([timer("a", 86_400_000, 1), timer("a", 86_400_000, 2), timer("b", 86_400_000, 3), { "cancel": "b" }]),
        ),
    )
    .await;
    assert_eq!(rig.status().await["scheduled"], 1);

    // Both timers fall due behind the call that cancels one and replaces the other.
    let change = json!([web.call("/gate"), { "cancel": "a" }, timer("b", 0, 3)]);
    rig.publish([
        scripted("k", 0, json!([timer("a", 0, 1), timer("b", 0, 2)])),
        scripted("k", 0, change),
    ])
    .await;
    rig.until_status("waiting", 3).await;
    web.open_gate();
    rig.until_state("puppet", "k", "seen", json!([3])).await;
    rig.until_status("waiting", 0).await;
}

#[tokio::test]
async fn pending_timers_cost_no_memory_to_speak_of() {
    let total: u64 =
        std::env::var("ANDON_TEST_TIMERS").map_or(300_000, |count| count.parse().unwrap());
    let rig = Rig::with("puppet", "").await;
    let empty_mib = rig.memory_mib().0;
    for key in 0..total / 10_000 {
        rig.expect(
            "done",
            scripted(
                &format!("k{key}"),
                0,
                json!([{ "timers": { "count": 10_000, "delay_ms": 86_400_000 } }]),
            ),
        )
        .await;
    }
    let peak_mib = rig.memory_mib().1;
    rig.crash_and_restart().await;
    rig.expect("done", scripted("k", 0, json!([timer("a", 1, 1)])))
        .await;
    rig.until_state("puppet", "k", "seen", json!([1])).await;

    assert_eq!(rig.status().await["scheduled"], total);
    println!(
        "{total} timers: {empty_mib} MiB before, {peak_mib} at the peak, {} after a restart",
        rig.memory_mib().0
    );
    assert!(peak_mib < 250 && rig.memory_mib().0 < empty_mib + 20);
}

#[tokio::test]
async fn a_chain_of_emits_ends_at_64_deep() {
    let rig = Rig::with("puppet", "").await;
    rig.publish([scripted("k", 1, json!(["echo"]))]).await;
    rig.until_status("dead", 1).await;
    assert_eq!(
        (
            rig.plugin("puppet").await["done"].number(),
            rig.dead().await[0]["cause"].text()
        ),
        (64, "limit")
    );
}

//! Setting the system clock reorders nothing, silences nothing, and lengthens no wait.

use std::{fs, time::Duration};

use rig::*;

const DAY: i64 = 86_400;

/// A host whose system clock is off by as many seconds as [`set_clock`] last said.
async fn start_with_clock(setup: Setup, offset_seconds: i64) -> Rig {
    let faketime = format!(
        "export LD_PRELOAD={} FAKETIME_TIMESTAMP_FILE=$PWD/clock FAKETIME_NO_CACHE=1 FAKETIME_DONT_FAKE_MONOTONIC=1 NO_FAKE_STAT=1",
        provided("ANDON_TEST_FAKETIME").display()
    );
    let rig = setup.under(&faketime).lay_out();
    set_clock(&rig, offset_seconds);
    rig.start().await;
    rig
}

fn set_clock(rig: &Rig, offset_seconds: i64) {
    fs::write(rig.path("clock.new"), format!("{offset_seconds:+}")).unwrap();
    fs::rename(rig.path("clock.new"), rig.path("clock")).unwrap();
}

fn ticking() -> Setup {
    let schedule = "[schedules.pulse]\ncron = \"* * * * * *\"\nevent = \"2:1\"\nkey = \"k\"";
    Rig::setup()
        .config(schedule)
        .plugin("ticks", "counter", "settings.modules = [2]")
}

async fn until_it_ticks_again(rig: &Rig) {
    let ticks = async || rig.plugin("ticks").await["done"].number();
    let before = ticks().await;
    until("the schedule ticks", async || ticks().await >= before + 3).await;
}

#[tokio::test]
async fn a_clock_that_is_a_day_ahead_for_a_moment_silences_no_schedule_fires_no_timer_and_prunes_nothing()
 {
    let rig = start_with_clock(ticking().plugin("puppet", "puppet", "retry = [\"1h\"]"), 0).await;
    let timer = scripted(
        "t",
        1,
        json!([{ "timer": { "name": "a", "delay_ms": 3_600_000 } }]),
    );
    rig.expect("done", timer.clone()).await;
    rig.expect("waiting", scripted("r", 1, json!(["retry"])))
        .await;

    set_clock(&rig, DAY + 60);
    tokio::time::sleep(Duration::from_secs(2)).await;
    set_clock(&rig, 0);

    until_it_ticks_again(&rig).await;
    let puppet = rig.plugin("puppet").await;
    assert_eq!(
        ["done", "waiting", "dead"].map(|field| puppet[field].number()),
        [1, 1, 0]
    );
    assert_eq!(rig.steps(&timer).await, ["received", "done"]);
}

#[tokio::test]
async fn what_was_stored_under_a_clock_that_was_a_day_ahead_goes_on_after_a_restart() {
    let rig = start_with_clock(
        ticking().plugin("puppet", "puppet", "retry = [\"3s\"]"),
        DAY,
    )
    .await;
    until_it_ticks_again(&rig).await;
    rig.expect("dead", scripted("d", 1, json!(["reject"])))
        .await;
    rig.expect("waiting", scripted("r", 1, json!([{ "retry_before": 2 }])))
        .await;
    rig.stop().await;
    set_clock(&rig, 0);
    rig.start().await;

    until_it_ticks_again(&rig).await;
    rig.until_plugin("puppet", "done", 1).await;
    assert_eq!(rig.dead().await.len(), 1);
}

#[tokio::test]
async fn a_clock_that_is_set_back_for_good_reorders_no_emit_and_lengthens_no_retry_or_backoff() {
    let web = Web::start().await;
    let setup = Rig::setup()
        .plugin("puppet", "puppet", "")
        .plugin("counter", "counter", "settings.modules = [2]")
        .plugin(
            "caller",
            "puppet",
            &(web.grant() + "settings.modules = [3]\nbreaker = 2"),
        )
        .plugin(
            "slow",
            "puppet",
            "settings.modules = [4]\nretry = [\"12s\"]",
        );
    let rig = start_with_clock(setup, 0).await;
    let emit = |n: u64| {
        scripted(
            "k0",
            n,
            json!([{ "emit": { "id": 0x2_0001, "data": { "n": n } } }]),
        )
    };
    let host_time = async || {
        let probe = scripted("probe", 0, json!(["mirror"]));
        rig.expect("done", probe.clone()).await;
        rig.state("puppet", "probe", probe["uid"].text()).await["now_ms"]
            .as_i64()
            .unwrap()
    };
    web.set_down(true);
    rig.publish(
        (0..3)
            .map(|n| scripted(&format!("k{n}"), n, json!([web.call("/")])).with("event_id", "3:1")),
    )
    .await;
    rig.until_plugin("caller", "status", "breaker_open").await;
    rig.expect(
        "waiting",
        scripted("k", 1, json!([{ "retry_before": 2 }])).with("event_id", "4:1"),
    )
    .await;

    // Emits are under way from before the step until after the host has followed it.
    let mut sent = 0;
    let mut rounds_after_step = 0;
    while rounds_after_step < 3 {
        rig.publish((sent..sent + 200).map(emit)).await;
        sent += 200;
        tokio::time::sleep(Duration::from_millis(20)).await;
        if sent == 600 {
            set_clock(&rig, -DAY);
        }
        rounds_after_step += u32::from(host_time().await < now_ms() - 1000 * DAY / 2);
    }
    web.set_down(false);
    rig.expect_counts("counter", 1, sent).await;
    rig.until_plugin("slow", "done", 1).await;
    rig.until_plugin("caller", "done", 3).await;
}

#[tokio::test]
async fn a_database_clock_that_is_set_back_keeps_no_dead_hosts_keys_and_stops_no_rate() {
    let store = SqlServer::postgres().store_url();
    let service = Rig::setup()
        .plugin("counter", "counter", "rate = \"1000/s\"")
        .hosts(2, &store)
        .await;
    service[0].publish(crate::rounds(50, 0, 1)).await;
    service[0].expect_counts("counter", 50, 1).await;

    // This is what the rows hold once the database's clock has gone back by a day.
    service[1].kill();
    let database = Db::connect(store).await;
    database
        .run("UPDATE andon_andon.hosts SET expires = expires + interval '1 day'")
        .await;
    database
        .run("UPDATE andon_andon.paces SET next_us = next_us + 86400000000")
        .await;

    service[0].publish(crate::rounds(50, 1, 1)).await;
    service[0].expect_counts("counter", 50, 2).await;
}

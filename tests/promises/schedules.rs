//! A schedule sends its event once a tick for each tenant, and catches up once.

use std::time::Duration;

use rig::*;

const EVERY_SECOND: &str = r#"
    [schedules.scan]
    cron = "* * * * * *"
    zone = "Asia/Shanghai"
    event = "1:9"
    key = "line"
    data = { do = ["mirror"] }
    tenants = ["plant-1", 2]
"#;

/// The seconds that this tenant's events were for.
async fn ticks(rig: &Rig, tenant: &str) -> Vec<u64> {
    let events = rig.list(&format!("/v1/state?plugin=puppet&tenant={tenant}")).await;
    events.iter().map(|event| event["value"]["time_ms"].number() / 1000).collect()
}

#[tokio::test]
async fn each_tick_comes_once_across_crashes_and_downtime_is_one_catch_up() {
    let rig = Rig::setup().config(EVERY_SECOND).plugin("puppet", "puppet", "").start().await;
    for count in 1..=3 {
        until("it ticks", async || ticks(&rig, "plant-1").await.len() >= count).await;
        rig.crash_and_restart().await;
    }
    rig.kill();
    let down = now_ms().cast_unsigned() / 1000;
    tokio::time::sleep(Duration::from_secs(5)).await;
    rig.start().await;
    until("it has caught up", async || ticks(&rig, "2").await.last() > Some(&down)).await;
    rig.edit_config("* * * * * *", "0 0 29 2 *").await;
    rig.until_quiet().await;

    let ticks = [ticks(&rig, "plant-1").await, ticks(&rig, "2").await];
    assert_eq!(ticks[0], ticks[1]);
    assert!(!ticks[0].iter().any(|tick| (down + 1..down + 5).contains(tick)), "down from {down}: {ticks:?}");
    let status = rig.status().await;
    assert_eq!((status["plugins"][0]["done"].number(), status["duplicates"].number()), (2 * ticks[0].len() as u64, 0));
}

#[tokio::test]
async fn check_names_a_schedules_mistake() {
    let rig = Rig::setup().lay_out();
    for (from, to, error) in [
        ("* * * * * *", "every day", "schedules.scan: \"every day\" is not a cron expression"),
        ("* * * * * *", "0 0 30 2 *", "never ticks"),
        ("Asia/Shanghai", "Beijing", "\"Beijing\" is not a time zone"),
        ("1:9", "equipment.scan", "is not a number, a pair such as 1:2, or a name"),
        ("1:9", "65535:1", "reserved for the host"),
    ] {
        rig.write_config(&EVERY_SECOND.replace(from, to));
        assert_has(&rig.cli(&["check"]).await.error(), error);
    }
}

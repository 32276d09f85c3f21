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
    let events = rig
        .list(&format!("/v1/state?plugin=puppet&tenant={tenant}"))
        .await;
    events
        .iter()
        .map(|event| event["value"]["time_ms"].number() / 1000)
        .collect()
}

#[tokio::test]
async fn each_tick_comes_once_across_crashes_and_downtime_is_one_catch_up() {
    let rig = Rig::setup()
        .config(EVERY_SECOND)
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    for count in 1..=3 {
        until("it ticks", async || {
            ticks(&rig, "plant-1").await.len() >= count
        })
        .await;
        rig.crash_and_restart().await;
    }
    rig.kill();
    let down = now_ms().cast_unsigned() / 1000;
    tokio::time::sleep(Duration::from_secs(5)).await;
    rig.start().await;
    until("it has caught up", async || {
        ticks(&rig, "2").await.last() > Some(&down)
    })
    .await;
    rig.edit_config("* * * * * *", "0 0 29 2 *").await;
    rig.until_quiet().await;

    let ticks = [ticks(&rig, "plant-1").await, ticks(&rig, "2").await];
    assert_eq!(ticks[0], ticks[1]);
    assert!(
        !ticks[0]
            .iter()
            .any(|tick| (down + 1..down + 5).contains(tick)),
        "down from {down}: {ticks:?}"
    );
    let status = rig.status().await;
    assert_eq!(
        (
            status["plugins"][0]["done"].number(),
            status["duplicates"].number()
        ),
        (2 * ticks[0].len() as u64, 0)
    );
}

#[tokio::test]
async fn six_fields_tick_only_when_the_day_and_the_weekday_both_match() {
    let schedule = |name: &str, cron: &str| {
        format!(
            "[schedules.{name}]\ncron = {cron:?}\nevent = \"1:9\"\nkey = {name:?}\ndata.do = [\"mirror\"]\n"
        )
    };
    // Neither today nor tomorrow is this weekday. The Unix epoch was a Thursday.
    let weekday = (now_ms() / 86_400_000 + 4 + 3) % 7;
    let config = schedule("a-never", &format!("* * * 1-31 * {weekday}"))
        + &schedule("b-always", "* * * 1-31 * 0-6");
    let rig = Rig::setup()
        .config(&config)
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    let ticks = async |key: &str| {
        rig.list(&format!("/v1/state?plugin=puppet&key={key}"))
            .await
            .len()
    };
    until("the other schedule has ticked", async || {
        ticks("b-always").await >= 3
    })
    .await;
    assert_eq!(ticks("a-never").await, 0);
}

#[tokio::test]
async fn check_prints_the_next_ticks_as_spring_or_unix_cron_would_have_them() {
    /// Takes a tick's weekday and its day of the month.
    type Expected = fn(&str, u32) -> bool;
    let cases: [(&str, Expected); 7] = [
        ("0 0 8 1-7 * SAT", |weekday, day| {
            weekday == "Sat" && day <= 7
        }),
        ("0 0 8 ? * 1#2", |weekday, day| {
            weekday == "Mon" && (8..=14).contains(&day)
        }),
        ("0 0 8 * * */3", |weekday, _| {
            ["Mon", "Thu", "Sun"].contains(&weekday)
        }),
        ("0 0 8 L-3 JAN ?", |_, day| day == 28),
        ("0 8 * * */3", |weekday, _| {
            ["Sun", "Wed", "Sat"].contains(&weekday)
        }),
        ("0 8 */10 * SAT", |weekday, day| {
            weekday == "Sat" && day % 10 == 1
        }),
        ("0 8 1-31 * SAT", |_, _| true),
    ];
    let rig = Rig::setup().lay_out();
    for (cron, expected) in cases {
        rig.write_config(&EVERY_SECOND.replace("* * * * * *", cron));
        let printed = rig.cli(&["check"]).await.ok();
        assert_has(
            &printed,
            &format!("the schedule scan ({cron} Asia/Shanghai) ticks next at\n"),
        );
        let ticks: Vec<_> = printed
            .lines()
            .filter_map(|line| line.strip_suffix(" 08:00:00 +08:00"))
            .collect();
        assert_eq!(ticks.len(), 5, "{printed}");
        for tick in &ticks {
            let (weekday, date) = tick.trim().split_once(' ').unwrap();
            assert!(expected(weekday, date[8..].parse().unwrap()), "{printed}");
        }
        if cron == "0 8 1-31 * SAT" {
            assert!(
                ticks.iter().any(|tick| !tick.contains("Sat")),
                "either day is enough: {printed}"
            );
        }
    }
    let report: Value = serde_json::from_str(&rig.cli(&["check", "--json"]).await.ok()).unwrap();
    assert_eq!(report["schedules"][0]["name"], "scan");
    assert!(
        report["schedules"][0]["next"][4]
            .text()
            .ends_with("T08:00:00+08:00"),
        "{report}"
    );
}

#[tokio::test]
async fn check_names_a_schedules_mistake() {
    let rig = Rig::setup().lay_out();
    for (from, to, error) in [
        (
            "* * * * * *",
            "every day",
            "schedules.scan: cron is not a cron expression",
        ),
        ("* * * * * *", "0 0 30 2 *", "never ticks"),
        ("Asia/Shanghai", "Beijing", "zone is not a time zone"),
        (
            "1:9",
            "equipment.scan",
            "is not a number, a pair such as 1:2, or a name",
        ),
        ("1:9", "65535:1", "reserved for the host"),
    ] {
        rig.write_config(&EVERY_SECOND.replace(from, to));
        assert_has(&rig.cli(&["check"]).await.error(), error);
    }
}

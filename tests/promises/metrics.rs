//! Metrics are what Prometheus takes, and count what happened. The log can be JSON.

use rig::*;

use crate::rounds;

#[tokio::test]
async fn metrics_count_by_plugin_queue_and_outcome_and_promtool_takes_them_and_the_rules() {
    let amqp = Amqp::shared().await;
    let setup =
        Rig::setup()
            .config(&amqp.workshop(&amqp.url))
            .plugin("puppet", "puppet", "retry = []");
    let rig = setup
        .file("odd \"名\" \\", wasm::built("counter"))
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    let faulty = [
        json!("reject"),
        json!("panic"),
        json!({ "emit": { "id": 5 << 16 } }),
    ];
    amqp.publish(
        "equipment",
        rounds(100, 0, 1).chain(faulty.map(|act| scripted("k", 1, json!([act])))),
    )
    .await;

    let [equipment, orders] = ["equipment", "orders"].map(|name| amqp.queue(name));
    let lines = [
        "andon_ready 1".to_owned(),
        r#"andon_calls_total{plugin="puppet",outcome="done"} 101"#.to_owned(),
        r#"andon_calls_total{plugin="puppet",outcome="trap"} 1"#.to_owned(),
        r#"andon_dead_letters{plugin="puppet",cause="reject"} 1"#.to_owned(),
        r#"andon_events_done_total{plugin="odd \"名\" \\"} 103"#.to_owned(),
        r#"andon_latency_seconds_bucket{plugin="puppet",le="+Inf"} 101"#.to_owned(),
        format!(r#"andon_queue_messages_total{{role="consume",queue="{equipment}"}} 103"#),
        format!(r#"andon_queue_messages_total{{role="relay",queue="{orders}"}} 1"#),
        format!(r#"andon_queue_ready{{role="consume",queue="{equipment}"}} 0"#),
    ];
    let scrape = async || rig.get("/metrics").await.text;
    for line in lines {
        until(&line, async || {
            scrape().await.lines().any(|have| have == line)
        })
        .await;
    }

    let (desk, page) = (Desk::default(), scrape().await);
    std::fs::write(desk.path("page"), &page).unwrap();
    desk.run("promtool check metrics < page; promtool check rules $REPOSITORY/deploy/prometheus-rules.yml").await.ok();
    let rules = read_source("deploy/prometheus-rules.yml");
    for name in rules
        .split(|c: char| !c.is_alphanumeric() && c != '_')
        .filter(|word| word.starts_with("andon_"))
    {
        let is_on_page =
            page.contains(&format!("\n{name}")) || page.contains(&format!("# TYPE {name} "));
        assert!(is_on_page, "the rules use {name}, which is not in:\n{page}");
    }

    // Tenants, keys and event IDs are the producers' to choose, and so add no series.
    rig.publish((0..50).map(|n| {
        event(&format!("new{n}"), 0)
            .with("tenant", n)
            .with("event_id", format!("1:{n}"))
    }))
    .await;
    rig.until_plugin("puppet", "done", 151).await;
    assert_eq!(scrape().await.lines().count(), page.lines().count());
}

#[tokio::test]
async fn a_rule_fires_when_the_process_is_gone_and_when_a_loop_has_stalled() {
    let script =
        "cp $REPOSITORY/deploy/prometheus-rules.yml $REPOSITORY/tests/cases/rule-tests.yml .
                  promtool test rules rule-tests.yml";
    Desk::default().run(script).await.ok();
}

#[test]
fn the_systemd_unit_never_gives_up() {
    let unit = read_source("deploy/andon.service");
    // systemd ignores the limit in any section but the first.
    let (unit_section, service_section) = unit.split_once("\n[Service]\n").unwrap();
    assert_has(unit_section, "\nStartLimitIntervalSec=0\n");
    assert_has(service_section, "\nRestart=always\n");
}

#[tokio::test]
async fn on_request_each_line_of_the_log_is_json() {
    let rig = Rig::setup()
        .plugin("puppet", "puppet", "")
        .under("export ANDON_LOG_FORMAT=json")
        .start()
        .await;
    rig.expect(
        "done",
        scripted("k", 1, json!([{ "log": "说 \"好\"" }])).with("uid", "u1"),
    )
    .await;
    let lines: Vec<Value> = rig
        .log()
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let line = lines.iter().find(|line| line["uid"] == "u1").unwrap();
    assert_eq!(
        ["level", "plugin", "message"].map(|field| line[field].text()),
        ["INFO", "puppet", "说 \"好\""]
    );
}

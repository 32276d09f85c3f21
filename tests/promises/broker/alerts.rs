//! Alerts, switches and system events between services.

use rig::*;

use super::workshop;
use crate::EAR;

#[tokio::test]
async fn an_alarm_is_pushed_once_and_cleared_in_both_services_by_a_scheduled_broadcast() {
    let (amqp, chat) = (Amqp::shared().await, StandIn::agreeable().await);
    let service = async |name: &str, queue: &str, more: &str| {
        let config = amqp.config(&amqp.url, &format!("consume = [{queue:?}]"));
        let setup = Rig::setup()
            .config(&format!("service = {name:?}\n{config}\n{more}"))
            .plugin("pressure", "pressure", "");
        let rig = setup
            .plugin("slack", "slack", &chat.config(&format!("/{name}")))
            .start()
            .await;
        rig.until_link("consume", queue, "up").await;
        rig.until_link("consume", &format!("broadcast.{name}"), "up")
            .await;
        rig
    };
    let schedule = "[schedules.recheck]\ncron = \"* * * * * *\"\nevent = \"255:1\"";
    let services = [
        service("boilers", "equipment", schedule).await,
        service("presses", "orders", "").await,
    ];
    let read = async |bar: u64| {
        for queue in ["equipment", "orders"] {
            amqp.publish(
                queue,
                [event(queue, 0)
                    .with("event_id", "1:4")
                    .with("data", json!({ "bar": bar }))],
            )
            .await;
        }
    };

    read(9).await;
    read(10).await;
    chat.until(2).await;
    for rig in &services {
        until("it has been rechecked", async || {
            rig.plugin("pressure").await["done"].number() >= 4
        })
        .await;
        assert_eq!(rig.alerts("open").await[0]["text"], "at 10 bar");
    }
    read(5).await;
    chat.until(4).await;

    for (rig, (name, key)) in services
        .iter()
        .zip([("/boilers", "equipment"), ("/presses", "orders")])
    {
        let id = &rig.until_alerts("cleared", 1).await[0]["id"];
        rig.until_quiet().await;
        let sends = rig.get(&format!("/v1/alerts/{id}")).await.expect(200)["sends"].clone();
        assert_eq!(
            sends
                .list()
                .iter()
                .map(|send| send["outcome"].text())
                .collect::<Vec<_>>(),
            ["sent", "sent"]
        );
        let pushed = chat
            .requests()
            .into_iter()
            .filter(|request| request.path == name);
        assert_eq!(
            pushed
                .map(|request| request.json()["text"].clone())
                .collect::<Vec<_>>(),
            [
                format!("Andon [ALARM] {key} overpressure: at 9 bar"),
                format!("Andon [CLEARED] {key} overpressure, cleared by pressure: at 10 bar")
            ]
        );
    }
}

#[tokio::test]
async fn system_events_come_through_their_own_exchange() {
    let amqp = Amqp::shared().await;
    let rig = workshop(
        &amqp,
        &amqp.url,
        "puppet",
        &format!("{EAR}\n[system]\nbind = \"disk.*\""),
    )
    .await;
    rig.until_link("consume", "system.andon", "up").await;
    for (key, body) in [
        ("cpu.hot", "1"),
        ("disk.full", "{"),
        ("disk.full", r#"{"free":0}"#),
    ] {
        amqp.publish_to("system", key, &[("tenant", "t")], body)
            .await;
    }
    rig.until_state("puppet", "disk.full", "65535:1", json!([{ "free": 0 }]))
        .await;
    assert_eq!(rig.list("/v1/state?plugin=puppet&tenant=t").await.len(), 1);
    assert_eq!(rig.dead().await[0]["cause"], "unreadable");
}

#[tokio::test]
async fn an_event_that_is_off_is_not_relayed() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "puppet", "").await;
    rig.cli(&["switch", "off", "5:1", "--tenant", "a"])
        .await
        .ok();
    for tenant in ["a", "b"] {
        let emitting = scripted("k", 1, json!([{ "report": 5 << 16 | 1 }]));
        rig.publish(
            [event("k", 1).with("event_id", "5:1"), emitting]
                .map(|event| event.with("tenant", tenant)),
        )
        .await;
        rig.until_quiet().await;
    }
    assert!(
        amqp.take("orders", 2)
            .await
            .iter()
            .all(|message| message.body["tenant"] == "b")
    );
    rig.until_status("outbox", 0).await;
    amqp.until_queue("orders", 0, 0).await;
}

#[tokio::test]
async fn a_blocked_broker_is_told_of() {
    let rabbit = Rabbit::started();
    let amqp = Amqp::on(&rabbit).await;
    let rig = workshop(&amqp, &amqp.url, "puppet", EAR).await;
    rabbit.run("rabbitmqctl set_vm_memory_high_watermark 0.000001");
    until("it is told of", async || {
        rig.publish([event("k", 1).with("event_id", "5:1")]).await;
        rig.state("puppet", "andon.broker_blocked", "65535:1")
            .await
            .is_array()
    })
    .await;
}

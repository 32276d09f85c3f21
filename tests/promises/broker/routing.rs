//! Which queue, which service and which plugin an event goes to.

use lapin::{BasicProperties, options::*};
use rig::*;

use super::workshop;
use crate::rounds;

#[tokio::test]
async fn queues_are_declared_safe_and_lossy_ones_bounded() {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup()
        .config(&amqp.config(&amqp.url, ""))
        .config("class = \"lossy\"");
    let rig = setup
        .plugin("puppet", "puppet", "settings.modules = [5]")
        .start()
        .await;
    amqp.until_queue("equipment", 0, 1).await;
    amqp.until_queue("orders", 0, 1).await;

    // The broker refuses a declaration that differs.
    let durable = json!({
        "x-queue-type": "quorum", "x-single-active-consumer": true, "x-delivery-limit": 1_000_000,
        "x-dead-letter-exchange": "", "x-dead-letter-routing-key": amqp.queue("equipment.dead"),
        "x-dead-letter-strategy": "at-least-once", "x-overflow": "reject-publish",
    });
    amqp.declare("equipment", durable).await;
    let lossy = json!({ "x-queue-type": "classic", "x-single-active-consumer": true, "x-message-ttl": 1_800_000, "x-max-length": 1_000_000 });
    amqp.declare("orders", lossy).await;

    amqp.publish(
        "orders",
        [scripted("k", 1, json!(["retry"])).with("event_id", "5:1")],
    )
    .await;
    rig.until_status("dead", 1).await;
    assert_eq!(
        rig.dead().await[0]["attempts"],
        1,
        "a lossy event gets no retries"
    );
}

#[tokio::test]
async fn what_the_broker_dead_letters_becomes_a_dead_letter_here() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "").await;
    rig.stop().await;
    let expiring = BasicProperties::default().with_expiration("1".into());
    assert!(
        amqp.try_publish("equipment", [(event("k0", 1).to_string().into(), expiring)])
            .await
    );
    amqp.until_queue("equipment.dead", 1, 0).await;

    rig.start().await;
    rig.until_status("dead", 1).await;
    let letter = &rig.dead().await[0];
    assert_eq!(
        (letter["cause"].text(), letter["reason"].text()),
        ("broker", "RabbitMQ dead-lettered it: expired")
    );
    rig.cli(&["dead", "replay", "--all"]).await.ok();
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn a_broadcast_reaches_each_service_that_subscribes_once() {
    let amqp = Amqp::shared().await;
    let service = async |name: &str, modules: &str| {
        let config = format!(
            "service = {name:?}\n{}",
            amqp.config(&amqp.url, "consume = []")
        );
        Rig::setup()
            .config(&config)
            .plugin(
                "counter",
                "counter",
                &format!("settings.modules = {modules}"),
            )
            .start()
            .await
    };
    let (here, there, deaf) = (
        service("here", "[255]").await,
        service("there", "[255]").await,
        service("deaf", "[1]").await,
    );
    here.until_link("consume", "broadcast.here", "up").await;
    there.until_link("consume", "broadcast.there", "up").await;
    let broadcasts = |first| rounds(5, first, 4).map(|event| event.with("event_id", "255:7"));

    here.publish(broadcasts(0)).await;
    there.expect_counts("counter", 5, 4).await;
    here.until_status("duplicates", 20).await;
    here.expect_counts("counter", 5, 4).await;
    assert_eq!(amqp.inspect("broadcast.deaf").await, None);

    there.stop().await;
    deaf.publish(broadcasts(4)).await;
    here.expect_counts("counter", 5, 8).await;
    there.start().await;
    there.expect_counts("counter", 5, 8).await;
    assert_eq!(
        deaf.status().await["dead"],
        0,
        "a broadcast is never unhandled"
    );
}

#[tokio::test]
async fn a_plugin_that_comes_to_subscribe_gets_an_outside_clients_broadcasts() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "settings.modules = [1]").await;
    rig.edit_config("modules = [1]", "modules = [255]").await;
    rig.until_link("consume", "broadcast.andon", "up").await;

    let body = event("k0", 1).with("event_id", "255:3").to_string();
    let (exchange, options) = (
        amqp.queue("broadcast").into(),
        BasicPublishOptions::default(),
    );
    amqp.channel
        .basic_publish(
            exchange,
            "255.3".into(),
            options,
            body.as_bytes(),
            BasicProperties::default(),
        )
        .await
        .unwrap();
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn a_loop_of_emits_between_two_services_ends() {
    let amqp = Amqp::shared().await;
    let service = async |queue: &str, own: u32, other: u32| {
        let config = format!(
            "settings = {{ modules = [{own}], do = [{{ report = {} }}] }}",
            other << 16 | 1
        );
        Rig::setup()
            .config(&amqp.config(&amqp.url, &format!("consume = [{queue:?}]")))
            .plugin("puppet", "puppet", &config)
            .start()
            .await
    };
    let (ping, pong) = (
        service("equipment", 1, 5).await,
        service("orders", 5, 1).await,
    );
    ping.publish([event("k", 1)]).await;
    ping.until_status("dead", 1).await;
    assert_has(ping.dead().await[0]["reason"].text(), "more than 64 deep");
    assert_eq!(
        ping.plugin("puppet").await["done"].number() + pong.plugin("puppet").await["done"].number(),
        64
    );
}

#[tokio::test]
async fn every_envelope_case_holds_over_amqp() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "puppet", crate::envelope::PUPPET).await;
    for (number, case) in crate::envelope::cases().into_iter().enumerate() {
        let message_id = case.json["message_id"]
            .as_str()
            .map_or(format!("case-{number}"), str::to_owned);
        let mut properties = BasicProperties::default().with_message_id(message_id.as_str().into());
        if let Some(content_type) = case.json["content_type"].as_str() {
            properties = properties.with_content_type(content_type.into());
        }
        if let Some(encoding) = case.json["content_encoding"].as_str() {
            properties = properties.with_content_encoding(encoding.into());
        }
        let settled = async || {
            rig.plugin("puppet").await["done"].number() + rig.status().await["dead"].number()
        };
        assert!(
            amqp.try_publish("equipment", [(case.body.clone(), properties)])
                .await
        );
        until("it is done or dead", async || {
            settled().await == number as u64 + 1
        })
        .await;

        if let Some(refusal) = case.refusal() {
            let letter = rig
                .get(&format!(
                    "/v1/dead/{}",
                    rig.dead().await.last().unwrap()["id"]
                ))
                .await
                .expect(200);
            assert_has(letter["reason"].text(), refusal);
            assert_eq!(
                (
                    letter["cause"].text(),
                    letter["message"]["body_base64"].text()
                ),
                ("unreadable", &*case.base64())
            );
        } else {
            case.expect_handled(
                &rig,
                case.json["expect"]["event"]["uid"]
                    .as_str()
                    .unwrap_or(&message_id),
            )
            .await;
        }
    }
}

#[tokio::test]
async fn an_unreadable_message_can_be_replayed_once_the_config_explains_it() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "").await;
    let oversized = event("k1", 1).with("padding", "x".repeat(1 << 20));
    amqp.publish(
        "equipment",
        [
            event("k0", 1).with("event_id", "equipment.reading"),
            oversized,
        ],
    )
    .await;
    rig.until_status("dead", 2).await;
    assert_has(
        rig.dead().await[1]["reason"].text(),
        "larger than 1.0 MiB (limits.event)",
    );

    rig.edit_config("number = 1", "number = 1\nevents.reading = 1")
        .await;
    assert_eq!(
        rig.cli(&["dead", "replay", "--all"]).await.ok(),
        "1 replayed\n1 skipped: still unreadable, or no plugin subscribes\n"
    );
    rig.expect_counts("counter", 1, 1).await;
}

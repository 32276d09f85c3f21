//! An event for another service leaves the outbox only once the broker has confirmed it, and in its key's order.

use std::{collections::HashMap, sync::Arc};

use rig::*;

use super::workshop;
use crate::rounds;

const ORDER: u32 = 5 << 16 | 1;

fn orders(keys: u64, first: u64, each: u64) -> impl Iterator<Item = Value> {
    rounds(keys, first, each).map(|event| event.with("event_id", ORDER))
}

/// Takes `keys * each` messages from `orders`, and expects each key's `n` to count up from `first`.
async fn expect_orders(amqp: &Amqp, keys: u64, first: u64, each: u64) -> Vec<Message> {
    let (messages, mut next) = (
        amqp.take("orders", (keys * each) as usize).await,
        HashMap::new(),
    );
    for Message { body, .. } in &messages {
        let expected = next.entry(body["key"].text().to_owned()).or_insert(first);
        assert_eq!(body["data"]["n"], *expected, "{body}");
        *expected += 1;
    }
    messages
}

#[tokio::test]
async fn emits_arrive_persistent_and_in_order_and_only_from_calls_that_succeed() {
    let amqp = Amqp::shared().await;
    let rig = workshop(
        &amqp,
        &amqp.url,
        "puppet",
        &format!("retry = [\"1ms\"]\nbreaker = 0\nsettings.do = [{{ report = {ORDER} }}, {{ retry_before = 2 }}]"),
    )
    .await;
    let events: Vec<_> = rounds(20, 0, 50)
        .map(|event| event.with("tenant", "plant-1"))
        .collect();
    rig.publish(events.clone()).await;

    for Message {
        body, properties, ..
    } in expect_orders(&amqp, 20, 0, 50).await
    {
        assert_eq!(
            (&body["event_id"], &body["tenant"], &body["data"]["attempt"]),
            (&json!(ORDER), &json!("plant-1"), &json!(2))
        );
        assert_eq!(
            (
                *properties.delivery_mode(),
                properties.message_id().as_ref().unwrap().as_str()
            ),
            (Some(2), body["uid"].text())
        );
    }
    rig.until_status("outbox", 0).await;
    amqp.until_queue("orders", 0, 0).await;

    let emitted = rig.trace(&events[0]).await["steps"][2]["emitted"][0].clone();
    assert_eq!(rig.steps(&emitted).await, ["received", "relayed"]);
}

#[tokio::test]
async fn http_takes_events_while_the_broker_is_down_and_the_outbox_drains_after() {
    let rabbit = Arc::new(Rabbit::stopped());
    let config = format!(
        "[broker]\nurl = {:?}\nconsume = []\n[modules.orders]\nnumber = 5",
        rabbit.url()
    );
    let rig = Rig::setup().config(&config).start().await;
    rig.publish(orders(100, 0, 50)).await;
    rig.crash_and_restart().await;
    rig.until_status("outbox", 5000).await;

    rabbit.restart().await;
    expect_orders(&Amqp::connect(&rabbit.url(), "andon.").await, 100, 0, 50).await;
    rig.until_status("outbox", 0).await;
}

#[tokio::test]
async fn events_returned_from_a_deleted_queue_are_not_taken_for_sent() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "").await;
    rig.publish(orders(50, 0, 1)).await;
    expect_orders(&amqp, 50, 0, 1).await;
    rig.until_status("outbox", 0).await;

    amqp.delete("orders").await;
    rig.publish(orders(50, 1, 4)).await;
    expect_orders(&amqp, 50, 1, 4).await;
    assert_has(
        &rig.log(),
        "the broker has no such queue, so its events stay in the outbox",
    );
}

#[tokio::test]
async fn a_full_queue_holds_up_no_other_destination_and_loses_nothing() {
    let amqp = Amqp::shared().await;
    amqp.declare(
        "orders",
        json!({ "x-max-length": 3, "x-overflow": "reject-publish" }),
    )
    .await;
    let rig = Rig::setup()
        .config(&amqp.config(&amqp.url, "consume = []"))
        .start()
        .await;
    rig.publish(orders(1, 0, 6)).await;
    rig.until_logged("the broker refused a publish").await;

    rig.publish(rounds(1, 0, 1)).await;
    amqp.take("equipment", 1).await;
    rig.until_status("outbox", 3).await;
    expect_orders(&amqp, 1, 0, 6).await;
}

#[tokio::test]
async fn a_memory_alarm_blocks_the_relay_and_nothing_else() {
    let rabbit = Rabbit::started();
    let amqp = Amqp::on(&rabbit).await;
    let rig = workshop(
        &amqp,
        &amqp.url,
        "puppet",
        &format!("settings.do = [{{ report = {ORDER} }}]"),
    )
    .await;
    rig.stop().await;
    amqp.publish("equipment", rounds(100, 0, 50)).await;
    rabbit.run("rabbitmqctl set_vm_memory_high_watermark absolute 1MB");
    let amqp = amqp.reconnect().await;

    rig.start().await;
    rig.until_link("relay", "orders", "blocked").await;
    rig.until_plugin("puppet", "done", 5000).await;
    rig.stop().await;
    amqp.until_queue("equipment", 0, 0).await;

    rabbit.run("rabbitmqctl set_vm_memory_high_watermark 0.6");
    rig.start().await;
    rig.until_status("outbox", 0).await;
    let (ready, _) = amqp.inspect("orders").await.unwrap();
    let uids: std::collections::HashSet<_> = amqp
        .take("orders", ready as usize)
        .await
        .into_iter()
        .map(|message| message.body["uid"].clone())
        .collect();
    assert_eq!(uids.len(), 5000);
}

#[tokio::test]
async fn a_service_that_comes_to_consume_a_queue_handles_what_it_relayed_there() {
    let amqp = Amqp::shared().await;
    let rig = workshop(&amqp, &amqp.url, "counter", "settings.modules = [5]").await;
    let events: Vec<_> = orders(5, 0, 2).collect();
    rig.publish(events.clone()).await;
    assert_eq!(rig.publish(events).await["duplicates"], 10);
    amqp.until_queue("orders", 10, 0).await;

    rig.edit_config("consume = [\"equipment\"]", "consume = [\"orders\"]")
        .await;
    rig.expect_counts("counter", 5, 2).await;
    amqp.until_queue("equipment", 0, 0).await;
}

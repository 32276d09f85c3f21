//! An event that the broker can never deliver becomes a dead letter, and holds up no other.

use rig::*;

fn shop(amqp: &Amqp, module: &str) -> Setup {
    let broker = format!(
        "broker = {{ url = {:?}, queue_prefix = {:?}, consume = [] }}",
        amqp.url, amqp.prefix
    );
    Rig::setup().config(&format!(
        "{broker}\n[modules.orders]\nexchange = {:?}\n{module}",
        amqp.queue("shop")
    ))
}

const ORDERS: &str = "number = 5\npublish = { 1 = \"order.paid\", 2 = \"order.closed\" }";

/// Paid and closed orders in turn, on many keys, so that both kinds are in flight together.
fn orders(count: u64) -> Vec<Value> {
    (0..count)
        .map(|n| event(&format!("k{}", n % 51), n).with("event_id", format!("5:{}", 1 + n % 2)))
        .collect()
}

fn numbers(messages: &[Message]) -> Vec<u64> {
    let mut numbers: Vec<_> = messages
        .iter()
        .map(|message| message.body["data"]["n"].number())
        .collect();
    numbers.sort_unstable();
    numbers
}

#[tokio::test]
async fn what_no_queue_is_bound_for_is_a_dead_letter_that_can_be_replayed() {
    let amqp = Amqp::shared().await;
    amqp.listen("paid", "shop", "order.paid").await;
    let rig = shop(&amqp, ORDERS).start().await;
    let orders = orders(400);
    rig.publish(orders.clone()).await;

    assert_eq!(
        numbers(&amqp.take("paid", 200).await),
        Vec::from_iter((0..400).step_by(2))
    );
    rig.until_status("outbox", 0).await;
    let letters = rig.dead().await;
    assert_eq!(letters.len(), 200);
    assert!(
        letters
            .iter()
            .all(|letter| letter["cause"] == "unroutable" && letter["event_id"] == 0x5_0002)
    );
    assert_has(letters[0]["reason"].text(), "routing key order.closed");
    assert_eq!(rig.steps(&orders[1]).await, ["received", "queued", "dead"]);

    amqp.listen("closed", "shop", "order.closed").await;
    assert_eq!(
        rig.cli(&["dead", "replay", "--cause", "unroutable"])
            .await
            .ok(),
        "200 replayed\n"
    );
    assert_eq!(
        numbers(&amqp.take("closed", 200).await),
        Vec::from_iter((1..400).step_by(2))
    );
    rig.until_status("outbox", 0).await;
    assert_eq!(rig.status().await["dead"], 0);
}

#[tokio::test]
async fn a_module_that_drops_what_is_unhandled_drops_that_too_and_the_trace_says_so() {
    let amqp = Amqp::shared().await;
    amqp.declare_exchange("shop").await;
    let rig = shop(&amqp, &format!("{ORDERS}\nunhandled = \"drop\""))
        .start()
        .await;
    let orders = orders(10);
    rig.publish(orders.clone()).await;
    rig.until_status("outbox", 0).await;
    assert_eq!(
        rig.steps(&orders[0]).await,
        ["received", "queued", "dropped"]
    );
    assert_eq!(rig.status().await["dead"], 0);
}

#[tokio::test]
async fn what_waits_keeps_its_routing_key_and_its_form_when_the_module_is_renumbered() {
    let amqp = Amqp::shared().await;
    let rig = shop(
        &amqp,
        &format!("{ORDERS}\nbare = {{ key = \"header:order\" }}"),
    )
    .start()
    .await;
    let delayed = event("k0", 10)
        .with("event_id", "5:1")
        .with("deliver_at", now_ms() + 3000);
    rig.publish(orders(10).into_iter().chain([delayed])).await;
    rig.until_link("relay", "shop", "down").await;
    rig.edit_config("number = 5", "number = 6").await;
    rig.crash_and_restart().await;

    // Bound before the host can find the exchange.
    rig.signal(Signal::STOP);
    amqp.listen("theirs", "shop", "order.*").await;
    rig.signal(Signal::CONT);
    for message in amqp.take("theirs", 11).await {
        let key = ["order.paid", "order.closed"][message.body["n"].number() as usize % 2];
        assert_eq!(message.routing_key, key);
        assert_has(&format!("{:?}", message.properties.headers()), "order");
    }
}

#[tokio::test]
async fn an_event_past_the_brokers_size_limit_is_a_dead_letter_that_names_it() {
    let rabbit = Rabbit::started();
    let set_limit = |bytes: u32| {
        let update = format!(
            "application:set_env(rabbit, max_message_size, {bytes}), persistent_term:put(max_message_size, {bytes})."
        );
        rabbit.run(&format!("rabbitmqctl eval '{update}'"));
    };
    let amqp = Amqp::on(&rabbit).await;
    set_limit(100_000);
    let rig = Rig::setup().config(&amqp.workshop(&amqp.url)).start().await;
    let is_large = |n| n % 10 == 3;
    let padded = |n| {
        let data = json!({ "n": n, "padding": "x".repeat(if is_large(n) { 300_000 } else { 10 }) });
        event(&format!("k{}", n % 4), n)
            .with("event_id", "5:1")
            .with("data", data)
    };
    rig.publish((0..50).map(padded)).await;

    rig.until_status("dead", 5).await;
    rig.until_status("outbox", 0).await;
    let letter = rig.dead().await.remove(0);
    assert_eq!(letter["cause"], "limit");
    assert_has(
        letter["reason"].text(),
        "97.7 KiB at most (max_message_size)",
    );
    let (ready, _) = amqp.inspect("orders").await.unwrap();
    let mut arrived = numbers(&amqp.take("orders", ready as usize).await);
    arrived.dedup();
    assert_eq!(arrived, Vec::from_iter((0..50).filter(|n| !is_large(*n))));

    set_limit(1_000_000);
    rig.crash_and_restart().await;
    assert_eq!(
        rig.cli(&["dead", "replay", "--all"]).await.ok(),
        "5 replayed\n"
    );
    assert_eq!(numbers(&amqp.take("orders", 5).await), [3, 13, 23, 33, 43]);
}

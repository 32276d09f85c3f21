//! 100,000 events from an outside client, to three modules on two queues, are each counted once and in order.

use rig::*;

const KEYS: u64 = 1000;
/// Module, queue, and events for each key.
const MODULES: [(u16, &str, u64); 3] = [
    (1, "equipment", 50),
    (9, "equipment", 25),
    (5, "orders", 25),
];
const PLUGINS: [(&str, &str, u64); 3] = [
    ("equipment", "[1]", 50),
    ("screws", "[9]", 25),
    ("orders", "[5]", 25),
];

async fn factory() -> (Amqp, Rig) {
    let amqp = Amqp::shared().await;
    let setup = Rig::setup()
        .config(&amqp.config(&amqp.url, ""))
        .config("[modules.screw]\nnumber = 9\nqueue = \"equipment\"");
    let setup = PLUGINS.iter().fold(setup, |setup, (name, modules, _)| {
        setup.plugin(name, "counter", &format!("settings.modules = {modules}"))
    });
    let rig = setup.start().await;
    rig.until_link("consume", "equipment", "up").await;
    rig.until_link("consume", "orders", "up").await;
    (amqp, rig)
}

fn events() -> Vec<(&'static str, Value)> {
    let round = |n| {
        MODULES
            .into_iter()
            .filter(move |(.., each)| n < *each)
            .flat_map(move |(module, queue, _)| {
                crate::rounds(KEYS, n, 1)
                    .map(move |event| (queue, event.with("event_id", format!("{module}:1"))))
            })
    };
    let events: Vec<_> = (0..50).flat_map(round).collect();
    assert_eq!(events.len(), 100_000);
    events
}

/// Publishes in `parts`, and calls `disturb` each time that the host is at work on one.
async fn publish(
    amqp: &Amqp,
    rig: &Rig,
    events: Vec<(&str, Value)>,
    parts: usize,
    disturb: impl AsyncFn(u64),
) {
    let done = async || {
        rig.status().await["plugins"]
            .list()
            .iter()
            .map(|plugin| plugin["done"].number())
            .sum::<u64>()
    };
    for (number, part) in (0..).zip(events.chunks(events.len().div_ceil(parts))) {
        let before = done().await;
        tokio::join!(amqp.publish_with_pika(&[], part.to_vec()), async {
            until("the host is at work", async || done().await > before).await;
            disturb(number).await;
        });
    }
}

async fn expect_exact(amqp: &Amqp, rig: &Rig) {
    for (name, _, each) in PLUGINS {
        rig.expect_counts(name, KEYS, each).await;
    }
    assert_eq!(rig.status().await["dead"], 0);
    // With the host gone, whatever it had not acked would be back in the queues.
    rig.stop().await;
    amqp.until_queue("equipment", 0, 0).await;
    amqp.until_queue("orders", 0, 0).await;
}

#[tokio::test]
async fn each_reaches_the_plugin_that_subscribes() {
    let (amqp, rig) = factory().await;
    amqp.publish_with_pika(&[], events()).await;
    expect_exact(&amqp, &rig).await;
}

#[tokio::test]
async fn replacing_the_plugin_20_times_changes_nothing() {
    let (amqp, rig) = factory().await;
    publish(&amqp, &rig, events(), 20, async |number| {
        drop(
            rig.replace("equipment", &wasm::edition("counter", number))
                .await,
        )
    })
    .await;
    assert_eq!(rig.logged("loaded version"), 3 + 20);
    expect_exact(&amqp, &rig).await;
}

#[tokio::test]
async fn ten_kills_and_a_tenth_sent_twice_change_nothing() {
    let (amqp, rig) = factory().await;
    let twice = |chunk: &[(&'static str, Value)]| {
        chunk
            .iter()
            .chain(chunk.iter().step_by(10))
            .cloned()
            .collect::<Vec<_>>()
    };
    let events: Vec<_> = events().chunks(4000).flat_map(twice).collect();
    assert_eq!(events.len(), 110_000);

    publish(&amqp, &rig, events, 10, async |_| {
        rig.crash_and_restart().await
    })
    .await;
    until("the duplicates are in", async || {
        rig.status().await["duplicates"].number() >= 10_000
    })
    .await;
    until("the queues are drained", async || {
        [
            amqp.inspect("equipment").await,
            amqp.inspect("orders").await,
        ] == [Some((0, 1)); 2]
    })
    .await;
    expect_exact(&amqp, &rig).await;
}

#[tokio::test]
async fn sigterm_mid_stream_acks_all_that_it_took() {
    let amqp = Amqp::shared().await;
    let rig = super::workshop(&amqp, &amqp.url, "counter", "").await;
    rig.stop().await;
    // Without uids, any event that was committed and not acked would be counted twice.
    amqp.publish(
        "equipment",
        crate::rounds(100, 0, 400).map(|event| event.with("uid", Value::Null)),
    )
    .await;

    for _ in 0..5 {
        rig.start().await;
        let before = rig.plugin("counter").await["done"].number().min(39_999);
        until("the host is at work", async || {
            rig.plugin("counter").await["done"].number() > before
        })
        .await;
        rig.stop().await;
    }
    rig.start().await;
    amqp.until_queue("equipment", 0, 1).await;
    rig.expect_counts("counter", 100, 400).await;
    assert_eq!(rig.status().await["without_uid"], 40_000);
    assert_has(&rig.log(), "events are arriving without a uid");
}

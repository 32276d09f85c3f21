//! Draining a quorum queue, and relaying to one.

use std::{process::Stdio, time::Instant};

use futures_util::StreamExt;
use lapin::{BasicProperties, message::Delivery, options::*, types::FieldTable};
use rig::*;

use crate::{
    http::database,
    table::{self, medians},
    workload::{STANDARD, Workload, check, post_all, rate_until, until_done},
};

const EVENTS: u64 = 300_000;
/// For the baselines that would take minutes over more.
const FEWER: u64 = 30_000;

/// A queue, declared by Andon itself and left idle, and the stopped host that consumes it.
pub async fn idle_queue(setup: Setup) -> (Amqp, Rig) {
    let amqp = Amqp::shared().await;
    let rig = setup
        .config(&amqp.workshop(&amqp.url))
        .plugin("counter", "counter", "")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    rig.stop().await;
    (amqp, rig)
}

/// Returns the rate, with confirms awaited a thousand at a time.
pub async fn fill(amqp: &Amqp, bodies: impl Iterator<Item = String>) -> f64 {
    let bodies: Vec<_> = bodies.collect();
    let began = Instant::now();
    for batch in bodies.chunks(((8 << 20) / bodies[0].len()).min(1000)) {
        assert!(
            amqp.try_publish(
                "equipment",
                batch
                    .iter()
                    .map(|body| (body.clone().into(), BasicProperties::default()))
            )
            .await
        );
    }
    bodies.len() as f64 / began.elapsed().as_secs_f64()
}

async fn andon(workload: Workload<'_>) -> f64 {
    let (amqp, rig) = idle_queue(Rig::setup()).await;
    fill(&amqp, workload.ordered()).await;
    rig.start().await;
    let rate = until_done(&rig, "counter", workload.events).await;
    drained(&amqp, &rig, workload.events).await;
    rate
}

/// Expects every event to be counted and acked.
pub async fn drained(amqp: &Amqp, rig: &Rig, events: u64) {
    check(rig, "counter", events).await;
    rig.stop().await;
    amqp.until_queue("equipment", 0, 0).await;
    amqp.delete("equipment").await;
}

/// A lapin consumer that does `work` on each message, and acks each or a batch at a time.
pub async fn lapin(
    workload: Workload<'_>,
    ack_each: bool,
    mut work: impl AsyncFnMut(&Delivery),
) -> f64 {
    let (amqp, _) = idle_queue(Rig::setup()).await;
    fill(&amqp, workload.ordered()).await;
    let channel = amqp.connection.create_channel().await.unwrap();
    channel
        .basic_qos(2000, BasicQosOptions::default())
        .await
        .unwrap();
    let consumer = channel.basic_consume(
        amqp.queue("equipment").into(),
        "".into(),
        BasicConsumeOptions::default(),
        FieldTable::default(),
    );
    let mut consumer = consumer.await.unwrap();
    let mut began = None;
    for n in 1..=workload.events {
        let delivery = consumer.next().await.unwrap().unwrap();
        began.get_or_insert_with(Instant::now);
        work(&delivery).await;
        if ack_each || n % 500 == 0 || n == workload.events {
            assert!(
                delivery
                    .acker
                    .ack(BasicAckOptions {
                        multiple: !ack_each
                    })
                    .await
                    .unwrap()
            );
        }
    }
    let rate = workload.events as f64 / began.unwrap().elapsed().as_secs_f64();
    amqp.delete("equipment").await;
    rate
}

/// Andon's guarantees, the plain way: dedup and state in one synced transaction for each message.
async fn transaction_each() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let schema = "CREATE TABLE seen (uid TEXT PRIMARY KEY) WITHOUT ROWID; CREATE TABLE counts (key TEXT PRIMARY KEY, n) WITHOUT ROWID";
    let mut db = database(&folder, schema);
    lapin(STANDARD.of(FEWER), true, async |delivery| {
        let (event, transaction) = (
            serde_json::from_slice::<Value>(&delivery.data).unwrap(),
            db.transaction().unwrap(),
        );
        let run = |sql, field: &str| {
            transaction
                .prepare_cached(sql)
                .unwrap()
                .execute([event[field].text()])
                .unwrap()
        };
        if run("INSERT OR IGNORE INTO seen VALUES (?)", "uid") == 1 {
            run(
                "INSERT INTO counts VALUES (?, 1) ON CONFLICT DO UPDATE SET n = n + 1",
                "key",
            );
        }
        transaction.commit().unwrap();
    })
    .await
}

/// Another program's rate, read off the queue's length.
async fn program(command: &[&str], events: u64, wrap: impl Fn(&str, String) -> String) -> f64 {
    let (amqp, _) = idle_queue(Rig::setup()).await;
    let queue = amqp.queue("equipment");
    fill(
        &amqp,
        STANDARD
            .of(events)
            .ordered()
            .map(|event| wrap(&queue, event)),
    )
    .await;
    let mut process = tokio::process::Command::new(command[0]);
    process
        .args(&command[1..])
        .current_dir(repository().join("tests/bench/peers"))
        .env("AMQP_URL", &amqp.url)
        .env("QUEUE", &queue);
    let mut process = process
        .process_group(0)
        .stderr(Stdio::null())
        .spawn()
        .unwrap();

    let rate = rate_until(events, async || {
        events - u64::from(amqp.inspect("equipment").await.unwrap().0)
    })
    .await;
    let group = rustix::process::Pid::from_raw(process.id().unwrap().cast_signed()).unwrap();
    rustix::process::kill_process_group(group, rustix::process::Signal::KILL).unwrap();
    process.wait().await.unwrap();
    amqp.delete("equipment").await;
    rate
}

pub async fn drain() {
    let workload = STANDARD.of(EVENTS);
    let [andon, ceiling, each] = medians(async || {
        [
            andon(workload).await,
            lapin(workload, false, async |_| ()).await,
            lapin(STANDARD.of(EVENTS / 3), true, async |_| ()).await,
        ]
    })
    .await;
    table::ratio(
        "Drain a quorum queue",
        andon,
        ("lapin with no work and cumulative acks", ceiling),
        Some(0.7),
    );
    table::ratio(
        "Drain a quorum queue",
        andon,
        ("lapin with no work, awaiting each ack", each),
        Some(2.0),
    );
}

pub async fn peers() {
    let python = provided("ANDON_TEST_PYTHON");
    let dramatiq = [
        python.to_str().unwrap(),
        "-m",
        "dramatiq",
        "dramatiq_worker",
    ];
    let task = |queue: &str, event| {
        let id = uuid::Uuid::new_v4();
        format!(
            r#"{{"queue_name":"{queue}","actor_name":"count","args":[{event}],"kwargs":{{}},"options":{{}},"message_id":"{id}","message_timestamp":{}}}"#,
            now_ms()
        )
    };
    let [andon, native, dramatiq, node] = medians(async || {
        let node = program(&["node", "amqplib_worker.cjs"], EVENTS, |_, event| event).await;
        [
            andon(STANDARD.of(EVENTS)).await,
            transaction_each().await,
            program(&dramatiq, FEWER, task).await,
            node,
        ]
    })
    .await;
    table::ratio(
        "Drain a quorum queue",
        andon,
        (
            "a native consumer with one SQLite transaction a message",
            native,
        ),
        Some(20.0),
    );
    table::ratio(
        "Drain a quorum queue",
        andon,
        ("Dramatiq, with state in memory and no dedup", dramatiq),
        Some(4.0),
    );
    table::ratio(
        "Drain a quorum queue",
        andon,
        ("Node's amqplib, with state in memory and no dedup", node),
        None,
    );
}

pub async fn relay() {
    let workload = Workload {
        fields: r#""emit":327681,"#,
        ..STANDARD.of(200_000)
    };
    let [andon, bare] = medians(async || {
        let (amqp, rig) = idle_queue(Rig::setup()).await;
        let bare = fill(&amqp, workload.ordered()).await;
        amqp.delete("equipment").await;

        rig.start().await;
        let (requests, began) = (workload.requests(), Instant::now());
        post_all(&rig, requests).await;
        until_done(&rig, "counter", workload.events).await;
        rate_until(workload.events, async || {
            workload.events - rig.status().await["outbox"].number()
        })
        .await;
        let andon = workload.events as f64 / began.elapsed().as_secs_f64();
        check(&rig, "counter", workload.events).await;
        amqp.until_queue("orders", workload.events as u32, 0).await;
        amqp.delete("orders").await;
        [andon, bare]
    })
    .await;
    table::ratio(
        "Each event emits one that is relayed",
        andon,
        ("a lapin publisher with batched confirms", bare),
        Some(0.5),
    );
}

pub async fn large() {
    let workload = Workload {
        bytes: 1 << 20,
        ..STANDARD.of(1000)
    };
    let [andon, bare] = medians(async || {
        [
            andon(workload).await,
            lapin(workload, false, async |_| ()).await,
        ]
    })
    .await;
    table::ratio(
        "Drain a queue of 1 MiB events",
        andon,
        ("lapin with no work and cumulative acks", bare),
        None,
    );
}

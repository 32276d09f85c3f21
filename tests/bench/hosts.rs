//! Hosts on PostgreSQL: one against a native consumer, three against one, and the loss of one.

use std::{fs, time::Instant};

use rig::*;

use crate::{
    broker::{drained, fill, idle_queue, lapin},
    table::{self, medians, ms},
    workload::{STANDARD, Workload, check, post_all, until_done},
};

const EVENTS: u64 = 300_000;

/// Andon's guarantees, the plain way: dedup and state in one transaction for each message.
async fn transaction_each() -> f64 {
    let (db, workload) = (SqlServer::postgres().database().await, STANDARD.of(10_000));
    db.run("CREATE TABLE seen (uid text PRIMARY KEY); CREATE TABLE counts (key text PRIMARY KEY, n int)").await;
    let (mut client, socket) = tokio_postgres::connect(&db.url, tokio_postgres::NoTls)
        .await
        .unwrap();
    tokio::spawn(socket);
    let see = client
        .prepare("INSERT INTO seen VALUES ($1) ON CONFLICT DO NOTHING")
        .await
        .unwrap();
    let count = client
        .prepare(
            "INSERT INTO counts VALUES ($1, 1) ON CONFLICT (key) DO UPDATE SET n = counts.n + 1",
        )
        .await
        .unwrap();
    let rate = lapin(workload, true, async |delivery| {
        let (event, transaction) = (
            serde_json::from_slice::<Value>(&delivery.data).unwrap(),
            client.transaction().await.unwrap(),
        );
        if transaction
            .execute(&see, &[&event["uid"].text()])
            .await
            .unwrap()
            == 1
        {
            transaction
                .execute(&count, &[&event["key"].text()])
                .await
                .unwrap();
        }
        transaction.commit().await.unwrap();
    })
    .await;
    assert_eq!(
        db.run("SELECT sum(n) FROM counts").await,
        [workload.events.to_string()]
    );
    rate
}

/// The microseconds of CPU that the processes of this name have used, with those of their children that have ended.
fn cpu_us(name: &str) -> f64 {
    let stats = fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(|entry| fs::read_to_string(entry.path().join("stat")).ok());
    let fields =
        stats.filter_map(|stat| Some(stat.split_once(&format!("({name}) "))?.1.to_owned()));
    let ticks: u64 = fields
        .map(|fields| {
            fields
                .split(' ')
                .skip(11)
                .take(4)
                .map(|n| n.parse::<u64>().unwrap())
                .sum::<u64>()
        })
        .sum();
    ticks as f64 * 10_000.0
}

pub async fn postgres() {
    let workload = STANDARD.of(EVENTS);
    let [andon, native, host_us, database_us, broker_us] = medians(async || {
        let (amqp, rig) = idle_queue(Rig::setup().on(&SqlServer::postgres().store_url())).await;
        fill(&amqp, workload.ordered()).await;
        rig.start().await;
        let (used, first) = (
            || ["andon", "postgres", "beam.smp"].map(cpu_us),
            rig.plugin("counter").await["done"].number(),
        );
        let before = used();
        let (rate, after) = (until_done(&rig, "counter", EVENTS).await, used());
        drained(&amqp, &rig, EVENTS).await;
        let [host, database, broker] =
            [0, 1, 2].map(|part| (after[part] - before[part]) / (EVENTS - first) as f64);
        [rate, transaction_each().await, host, database, broker]
    })
    .await;
    let baseline = (
        "a native consumer with one PostgreSQL transaction a message",
        native,
    );
    table::ratio(
        "One host on PostgreSQL drains a quorum queue",
        andon,
        baseline,
        Some(10.0),
    );
    for (part, us) in [
        ("the host", host_us),
        ("PostgreSQL", database_us),
        ("RabbitMQ", broker_us),
    ] {
        table::figure(&format!("CPU for each of those events in {part}"), us, "µs");
    }
}

pub async fn several() {
    let web = Web::start().await;
    let fields = format!(r#""call":"{}/after/20","#, web.url);
    let start = async |count| {
        Rig::setup()
            .plugin("counter", "counter", &web.grant())
            .hosts(count, &SqlServer::postgres().store_url())
            .await
    };
    let rate = async |count: usize| {
        Workload {
            fields: &fields,
            ..STANDARD.of(8000 * count as u64)
        }
        .bulk(&start(count).await[0], &["counter"])
        .await
    };
    let [three, one] = medians(async || [rate(3).await, rate(1).await]).await;
    table::ratio(
        "Three hosts, with a plugin whose HTTP call takes 20 ms",
        three,
        ("one host", one),
        Some(2.5),
    );

    let [over_ms] = medians(async || {
        let (service, round) = (start(3).await, STANDARD.of(1000));
        // Until then a host gives no other up.
        tokio::time::sleep(std::time::Duration::from_secs(5)).await;
        let began = Instant::now();
        service[1].kill();
        post_all(&service[0], round.requests()).await;
        until_done(&service[0], "counter", round.events).await;
        let over_ms = ms(began.elapsed());
        check(&service[0], "counter", round.events).await;
        [over_ms]
    })
    .await;
    table::under(
        "From the kill of one of three hosts until every key is handled again",
        over_ms,
        "ms",
        "",
        10_000.0,
    );
}

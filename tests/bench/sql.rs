//! The stock plugin against a native consumer that runs the same statements.

use std::time::Instant;

use futures_util::{StreamExt, future::join_all};
use lapin::{options::*, types::FieldTable};
use mysql_async::prelude::Queryable;
use rig::*;
use tokio::sync::Mutex;

use crate::{
    table::{self, medians},
    workload::until_done,
};

const ORDERS: u64 = 20_000;
const SKUS: u64 = 1000;
const CONCURRENCY: usize = 16;

/// A new database, a queue full of orders, and the stopped host that consumes it.
async fn shop(server: &SqlServer) -> (Db, Amqp, Rig) {
    let (db, amqp) = (server.database().await, Amqp::shared().await);
    db.run(&read_source("plugins/examples/stock/schema.sql"))
        .await;
    let skus: Vec<_> = (0..SKUS)
        .map(|sku| format!("('s{sku}', {ORDERS})"))
        .collect();
    db.run(&format!("INSERT INTO stock VALUES {}", skus.join(",")))
        .await;
    let setup = Rig::setup()
        .config(&amqp.config(&amqp.url, "consume = [\"orders\"]"))
        .config(&db.config("shop", ""));
    let rig = setup
        .plugin("stock", "stock", "allow_sql = \"shop\"")
        .start()
        .await;
    rig.until_link("consume", "orders", "up").await;
    rig.stop().await;
    let order = |n: u64| json!({ "orderId": n, "sku": format!("s{}", n * 7919 % SKUS), "quantity": 1, "price": "19.99" });
    amqp.publish(
        "orders",
        (0..ORDERS).map(|n| {
            event(&n.to_string(), 0)
                .with("event_id", "5:1")
                .with("data", order(n))
        }),
    )
    .await;
    (db, amqp, rig)
}

async fn check(db: &Db, amqp: &Amqp) {
    assert_eq!(
        db.run("SELECT sum(quantity) FROM stock").await,
        [(ORDERS * (SKUS - 1)).to_string()]
    );
    assert_eq!(
        db.run("SELECT count(*) FROM orders WHERE total = 19.99")
            .await,
        [ORDERS.to_string()]
    );
    amqp.delete("orders").await;
}

async fn andon(server: &SqlServer) -> f64 {
    let (db, amqp, rig) = shop(server).await;
    rig.start().await;
    let rate = until_done(&rig, "stock", ORDERS).await;
    table::note_memory(&rig);
    check(&db, &amqp).await;
    rate
}

/// One transaction for each order, with prepared statements, and no dedup or timer.
async fn native(server: &SqlServer) -> f64 {
    let (db, amqp, _) = shop(server).await;
    let channel = amqp.connection.create_channel().await.unwrap();
    channel
        .basic_qos(2000, BasicQosOptions::default())
        .await
        .unwrap();
    let consumer = channel.basic_consume(
        amqp.queue("orders").into(),
        "".into(),
        BasicConsumeOptions::default(),
        FieldTable::default(),
    );
    let (deliveries, began) = (
        Mutex::new(consumer.await.unwrap().take(ORDERS as usize)),
        Mutex::new(None),
    );
    join_all((0..CONCURRENCY).map(async |_| {
        let mut worker = Worker::connect(&db).await;
        while let Some(delivery) = { deliveries.lock().await.next().await } {
            began.lock().await.get_or_insert_with(Instant::now);
            let delivery = delivery.unwrap();
            worker
                .deduct(&serde_json::from_slice::<Value>(&delivery.data).unwrap()["data"])
                .await;
            delivery
                .acker
                .ack(BasicAckOptions::default())
                .await
                .unwrap();
        }
    }))
    .await;
    let rate = ORDERS as f64 / began.into_inner().unwrap().elapsed().as_secs_f64();
    check(&db, &amqp).await;
    rate
}

enum Worker {
    Postgres(tokio_postgres::Client, [tokio_postgres::Statement; 2]),
    MySql(mysql_async::Conn),
}

impl Worker {
    async fn connect(db: &Db) -> Self {
        if !db.is_postgres() {
            let mut connection =
                mysql_async::Conn::from_url(format!("{}?prefer_socket=false", db.url))
                    .await
                    .unwrap();
            connection.query_drop("SET autocommit = 0").await.unwrap();
            return Self::MySql(connection);
        }
        let (client, socket) = tokio_postgres::connect(&db.url, tokio_postgres::NoTls)
            .await
            .unwrap();
        tokio::spawn(socket);
        let insert = client
            .prepare(
                "INSERT INTO orders VALUES ($1, $2, $3, $4::text::numeric * $3::bigint, 'new')",
            )
            .await;
        let deduct = client
            .prepare("UPDATE stock SET quantity = quantity - $1 WHERE sku = $2 AND quantity >= $1")
            .await;
        Self::Postgres(client, [insert.unwrap(), deduct.unwrap()])
    }

    async fn deduct(&mut self, order: &Value) {
        let [id, quantity] = ["orderId", "quantity"].map(|field| order[field].as_i64().unwrap());
        let (sku, price) = (order["sku"].text(), order["price"].text());
        match self {
            Self::Postgres(client, [insert, deduct]) => {
                let transaction = client.transaction().await.unwrap();
                transaction
                    .execute(insert, &[&id, &sku, &quantity, &price])
                    .await
                    .unwrap();
                assert_eq!(
                    transaction
                        .execute(deduct, &[&quantity, &sku])
                        .await
                        .unwrap(),
                    1
                );
                transaction.commit().await.unwrap();
            }
            Self::MySql(connection) => {
                let insert =
                    "INSERT INTO orders VALUES (?, ?, ?, CAST(? AS DECIMAL(65,2)) * ?, 'new')";
                connection
                    .exec_drop(insert, (id, sku, quantity, price, quantity))
                    .await
                    .unwrap();
                let deduct =
                    "UPDATE stock SET quantity = quantity - ? WHERE sku = ? AND quantity >= ?";
                connection
                    .exec_drop(deduct, (quantity, sku, quantity))
                    .await
                    .unwrap();
                connection.query_drop("COMMIT").await.unwrap();
            }
        }
    }
}

pub async fn stock() {
    for (name, server) in [
        ("PostgreSQL", SqlServer::postgres()),
        ("MySQL", SqlServer::mysql()),
    ] {
        let [andon, native] = medians(async || [andon(server).await, native(server).await]).await;
        let baseline = "a native consumer with the same SQL and concurrency, and no dedup or timer";
        table::ratio(
            &format!("The stock plugin on {name}"),
            andon,
            (baseline, native),
            Some(0.7),
        );
    }
}

//! An order pipeline, a back office and a factory, each with the config that its example comes with.

use std::time::Duration;

use super::*;

on_both!(stock_is_exact_through_duplicates_and_twenty_kills);

async fn stock_is_exact_through_duplicates_and_twenty_kills(db: Db) {
    const ORDERS: u64 = 2000;
    let amqp = Amqp::shared().await;
    amqp.listen("closed", "shop", "order.closed").await;
    db.run(&read_source("plugins/examples/stock/schema.sql"))
        .await;
    let skus: Vec<_> = (0..10).map(|sku| format!("('s{sku}', 100000)")).collect();
    db.run(&format!("INSERT INTO stock VALUES {}", skus.join(",")))
        .await;
    let config = read_source("plugins/examples/stock/andon.toml")
        .replace("1800", "8")
        .replace("e = \"shop", &format!("e = \"{}", amqp.queue("shop")));
    let broker = format!(
        "broker = {{ url = {:?}, queue_prefix = {:?} }}",
        amqp.url, amqp.prefix
    );
    let setup = Rig::setup()
        .under(&format!("export SHOP_DATABASE={}", db.url))
        .config(&broker)
        .config(&config);
    let rig = setup.file("stock", wasm::built("stock")).start().await;
    rig.until_link("consume", "orders", "up").await;

    // Two in three are paid at once, and one in ten is sent again later.
    let (id, quantity, is_paid) = (
        |n: u64| (1 << 60) + n,
        |n: u64| 1 + n % 7,
        |n: u64| !n.is_multiple_of(3),
    );
    let send = async |n: u64| {
        let order = format!(
            r#"{{"orderId":{},"sku":"s{}","quantity":{},"price":19.99}}"#,
            id(n),
            n % 10,
            quantity(n)
        );
        let created = amqp.publish_to("shop", "order.created", &[("x-shop", "eu")], order);
        created.await;
        if is_paid(n) {
            amqp.publish_to(
                "shop",
                "order.paid.card",
                &[("x-shop", "eu")],
                json!({ "orderId": id(n) }).to_string(),
            )
            .await;
        }
    };
    let mut random = fastrand::Rng::with_seed(20);
    for first in (0..ORDERS).step_by(ORDERS as usize / 20) {
        rig.post("/v1/plugins/stock/pause", "").await.expect(200);
        let again = (0..10).map(|_| random.u64(..=first)).collect::<Vec<_>>();
        futures_util::future::join_all((first..first + ORDERS / 20).chain(again).map(send)).await;
        let before = db.run("SELECT count(*) FROM orders").await;
        rig.post("/v1/plugins/stock/resume", "").await.expect(200);
        until("it is at work", async || {
            db.run("SELECT count(*) FROM orders").await != before
        })
        .await;
        tokio::time::sleep(Duration::from_millis(random.u64(..30))).await;
        rig.crash_and_restart().await;
    }

    let (paid, unpaid): (Vec<_>, Vec<_>) = (0..ORDERS).partition(|n| is_paid(*n));
    let statuses = [
        format!("closed {}", unpaid.len()),
        format!("paid {}", paid.len()),
    ];
    db.until(
        "SELECT status, count(*) FROM orders GROUP BY 1 ORDER BY 1",
        &[&statuses[0], &statuses[1]],
    )
    .await;
    rig.until_quiet().await;
    let sold = |sku| {
        paid.iter()
            .filter(|n| *n % 10 == sku)
            .map(|n| quantity(*n))
            .sum::<u64>()
    };
    let left: Vec<_> = (0..10)
        .map(|sku| (100_000 - sold(sku)).to_string())
        .collect();
    assert_eq!(
        db.run("SELECT quantity FROM stock ORDER BY sku").await,
        left
    );
    assert_eq!(
        db.run("SELECT count(*) FROM orders WHERE total <> 19.99 * quantity")
            .await,
        ["0"]
    );
    assert_eq!(rig.dead().await, [] as [Value; 0]);

    rig.until_status("outbox", 0).await;
    let closed = amqp
        .take("closed", amqp.inspect("closed").await.unwrap().0 as usize)
        .await;
    let closed: std::collections::BTreeSet<_> = closed
        .iter()
        .map(|message| message.body["orderId"].number())
        .collect();
    assert!(closed.into_iter().eq(unpaid.into_iter().map(id)));
}

#[tokio::test]
async fn a_profile_change_reaches_cache_index_audit_and_mail_and_a_hung_index_delays_nothing_else()
{
    let (db, redis, mailpit) = (
        SqlServer::mysql().database().await,
        Redis::started(),
        Mailpit::stopped(),
    );
    mailpit.start("");
    create_outbox(&db).await;
    db.run("CREATE TABLE profile_audit (user_id BIGINT, at_ms BIGINT, profile JSON)")
        .await;
    // It takes connections, and answers none.
    let index = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let variables = format!(
        "export OFFICE_DATABASE={} OFFICE_REDIS={} OFFICE_SEARCH=http://{} OFFICE_SMTP=smtp://127.0.0.1:{}",
        db.url,
        redis.url,
        index.local_addr().unwrap(),
        mailpit.port
    );
    let setup = Rig::setup()
        .under(&variables)
        .config(&read_source("plugins/examples/profile-cache/andon.toml").replace("600", "1"));
    let names = [
        "profile-cache",
        "profile-search",
        "profile-audit",
        "profile-welcome",
    ];
    let rig = names
        .iter()
        .fold(setup, |setup, name| setup.file(name, wasm::built(name)))
        .start()
        .await;

    redis.command(&["SET", "profile:other", "kept"]);
    for user in 0..20 {
        redis.command(&["SET", &format!("profile:{user}"), "stale"]);
        let profile =
            json!({ "name": format!("用户 {user}"), "email": format!("u{user}@office.example") });
        let event = json!({ "event_id": "profile.changed", "key": user, "data": profile });
        db.run(&format!(
            "INSERT INTO andon_outbox (event) VALUES ('{event}')"
        ))
        .await;
    }
    db.until(
        "SELECT count(DISTINCT user_id), count(*) FROM profile_audit",
        &["20 20"],
    )
    .await;
    until("all are welcomed", async || {
        mailpit.inbox().await.len() == 20
    })
    .await;
    assert!(
        mailpit
            .inbox()
            .await
            .iter()
            .any(|mail| mail["Subject"] == "Welcome, 用户 7")
    );
    assert_eq!(redis.command(&["DBSIZE"]).unwrap(), "1");
    let search = rig.plugin("profile-search").await;
    assert_eq!(
        (search["done"].number(), search["waiting"].number()),
        (0, 20)
    );

    let index = StandIn::on(index, |_| (200, String::new()));
    rig.until_plugin("profile-search", "done", 20).await;
    assert!(
        index
            .requests()
            .iter()
            .any(|put| put.path == "/profiles/_doc/7" && put.json()["name"] == "用户 7")
    );
}

#[tokio::test]
async fn a_scan_opens_an_alert_for_each_machine_that_is_due_and_a_recheck_clears_it() {
    let db = SqlServer::postgres().database().await;
    db.run(
        "CREATE TABLE machines (plant TEXT, code TEXT, next_service DATE, PRIMARY KEY (plant, code));
         INSERT INTO machines SELECT 'plant-1', 'm' || n, '2020-01-01' FROM generate_series(1, 1001) n;
         INSERT INTO machines VALUES ('plant-2', 'm1', '2020-02-02'), ('plant-2', 'm2', '2999-01-01'), ('plant-3', 'm1', '2020-01-01')",
    )
    .await;
    let config = read_source("plugins/examples/service-scan/andon.toml")
        .replace("0 6 * * *", "*/3 * * * * *")
        .replace("*/5 ", "*/3 * ");
    let setup = Rig::setup()
        .under(&format!("export MES_DATABASE={}", db.url))
        .config(&config);
    let rig = setup
        .file("service-scan", wasm::built("service-scan"))
        .start()
        .await;

    rig.until_alerts("open", 1002).await;
    assert_eq!(
        rig.list("/v1/alerts?tenant=plant-2").await[0]["text"],
        "due since 2020-02-02"
    );
    db.run("UPDATE machines SET next_service = '2999-01-01' WHERE plant = 'plant-1'")
        .await;
    assert_eq!(rig.until_alerts("open", 1).await[0]["tenant"], "plant-2");
    assert_eq!(rig.status().await["dead"], 0);
}

//! A module on someone else's exchange takes their messages, and sends ours as they expect them.

use rig::*;

#[tokio::test]
async fn routing_keys_are_events_in_both_directions_and_a_missing_exchange_loses_nothing() {
    let amqp = Amqp::shared().await;
    let (shop, erp) = (amqp.queue("shop"), amqp.queue("erp"));
    let config = format!(
        r##"broker = {{ url = {:?}, queue_prefix = {:?} }}
        envelope = {{ event_id = "eventId", uid = "uuid", key = "businessId" }}
        [modules.orders]
        number = 1
        events = {{ any = 1, paid = 2 }}
        exchange = "{shop}"
        bind = {{ "order.#" = "any", "order.paid" = "paid" }}
        publish = {{ 3 = "shipment.sent" }}
        bare = {{ uid = "/ids/0", key = "/a~1b", tenant = "header:shop" }}
        [modules.erp]
        number = 2
        exchange = "{erp}"
        bind = {{ in = 1 }}
        publish = {{ 2 = "out" }}"##,
        amqp.url, amqp.prefix
    );
    let rig = Rig::setup()
        .config(&config)
        .plugin(
            "puppet",
            "puppet",
            "settings = { modules = [1, 2], do = [\"keep\"] }",
        )
        .start()
        .await;
    rig.publish([event("k", 7).with("event_id", "2:2").with("uid", "u")])
        .await;
    rig.until_link("relay", "erp", "down").await;
    rig.until_link("consume", "orders", "down").await;
    rig.stop().await;
    amqp.listen("theirs", "shop", "shipment.*").await;
    amqp.listen("theirs", "erp", "out").await;
    rig.start().await;
    rig.until_link("consume", "orders", "up").await;
    rig.until_link("consume", "erp", "up").await;

    let sent = amqp.take("theirs", 1).await.remove(0);
    assert_eq!(
        [
            &sent.body["eventId"],
            &sent.body["uuid"],
            &sent.body["businessId"]
        ],
        [&json!(131_074), &json!("u"), &json!("k")]
    );
    rig.publish([event("k", 8).with("event_id", "1:3").with("tenant", "eu")])
        .await;
    let sent = amqp.take("theirs", 1).await.remove(0);
    assert_eq!(
        (sent.routing_key.as_str(), &sent.body),
        ("shipment.sent", &json!({ "n": 8 }))
    );
    assert_has(&format!("{:?}", sent.properties.headers()), "shop");

    let order = r#"{"ids":[18446744073709551617],"a/b":"k"}"#;
    for (key, body) in [
        ("order.paid", order),
        ("order.paid", order),
        ("order.paid", "{"),
        ("order.x.y", order),
    ] {
        amqp.publish_to("shop", key, &[("shop", "eu")], body).await;
    }
    amqp.publish_to(
        "erp",
        "in",
        &[],
        r#"{"eventId":"theirs","businessId":"k","data":9}"#,
    )
    .await;
    rig.until_plugin("puppet", "done", 3).await;
    let kept = rig.list("/v1/state?plugin=puppet&key=k").await;
    let kept: Vec<_> = kept
        .iter()
        .map(|item| format!("{}/{}", item["tenant"].text(), item["name"].text()))
        .collect();
    assert_eq!(kept, ["/2:1", "eu/1:1", "eu/1:2"]);
    assert_eq!(
        rig.get("/v1/events/18446744073709551617").await.expect(200)["events"]
            .list()
            .len(),
        2
    );
    assert_eq!(
        (
            rig.status().await["duplicates"].number(),
            rig.dead().await.len()
        ),
        (1, 1)
    );
}

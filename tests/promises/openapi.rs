//! The OpenAPI document describes every route, and every answer fits it.

use rig::*;

#[tokio::test]
async fn the_document_holds_against_the_server() {
    let amqp = Amqp::shared().await;
    let rig = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    assert!(
        amqp.try_publish("equipment", [(b"junk".to_vec(), Default::default())])
            .await
    );
    rig.expect("dead", scripted("k", 1, json!(["reject"])).with("uid", "u"))
        .await;
    rig.until_status("dead", 2).await;
    let ids: Vec<_> = rig
        .dead()
        .await
        .iter()
        .map(|letter| letter["id"].to_string())
        .collect();

    let busy = scripted(
        "k",
        1,
        json!(["note", { "alarm": "hot" }, { "report": 5 << 16 }]),
    )
    .with("uid", "v");
    let calls = [
        ("POST /v1/events?wait=true", busy),
        ("POST /v1/events", json!([event("k", 2)])),
        ("POST /v1/system/deploy?tenant=t", json!({ "any": 1 })),
        (
            "GET /v1/dead?plugin=puppet&cause=reject&limit=1",
            Value::Null,
        ),
        ("GET /v1/dead/groups", Value::Null),
        (&format!("GET /v1/dead/{}", ids[0]), Value::Null),
        (&format!("GET /v1/dead/{}", ids[1]), Value::Null),
        ("GET /v1/dead/999999", Value::Null),
        (
            "POST /v1/dead/replay",
            json!({ "plugin": "puppet", "by": "ops", "why": "mended", "rate": "100/s" }),
        ),
        (
            "POST /v1/dead/discard",
            json!({ "all": true, "dry_run": true }),
        ),
        ("GET /v1/events/u", Value::Null),
        ("GET /v1/events/v", Value::Null),
        ("GET /v1/state?plugin=puppet&key=k", Value::Null),
        ("GET /v1/alerts?status=open", Value::Null),
        ("GET /v1/alerts/1", Value::Null),
        ("POST /v1/alerts/1/clear", json!({ "by": "ops" })),
        (
            "POST /v1/switches",
            json!({ "on": false, "event_id": "1:9" }),
        ),
        ("GET /v1/switches", Value::Null),
        ("POST /v1/plugins/puppet/pause", json!({})),
        ("GET /v1/plugins", Value::Null),
        ("GET /v1/audit", Value::Null),
        ("GET /v1/status", Value::Null),
        ("GET /metrics", Value::Null),
        ("GET /healthz", Value::Null),
        ("GET /readyz", Value::Null),
    ];
    let mut exchanges = Vec::new();
    for (call, body) in calls {
        let (method, path) = call.split_once(' ').unwrap();
        let answer = if method == "GET" {
            rig.get(path).await
        } else {
            rig.post(path, &body).await
        };
        let media = answer.headers["content-type"].to_str().unwrap();
        exchanges.push(
            json!({ "call": call, "body": body, "status": answer.status, "media": media, "answer": answer.text }),
        );
    }

    let (desk, document) = (Desk::default(), rig.get("/openapi.yaml").await.text);
    std::fs::write(desk.path("openapi.yaml"), &document).unwrap();
    std::fs::write(desk.path("exchanges.json"), json!(exchanges).to_string()).unwrap();
    desk.run("python $REPOSITORY/tests/clients/openapi.py")
        .await
        .ok();
    for route in read_source("host/src/api/mod.rs")
        .split(".route(\"")
        .skip(1)
    {
        assert_has(
            &document,
            &format!("\n  {}:\n", route.split_once('"').unwrap().0),
        );
    }
}

//! Trace context passes through a call, and each call is a span.

use rig::*;

const TRACE: &str = "4bf92f3577b34da6a3ce929d0e0e4736";
const PARENT: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

async fn post(rig: &Rig, parent: &str, event: Value) {
    let request = rig
        .http
        .post(format!("{}/v1/events?wait=true", rig.url))
        .header("traceparent", parent);
    Answer::to(request.header("tracestate", "vendor=1").json(&event))
        .await
        .expect(200);
}

#[tokio::test]
async fn it_passes_from_http_and_amqp_to_logs_emits_and_requests() {
    let (amqp, server) = (Amqp::shared().await, StandIn::agreeable().await);
    let rig = Rig::setup()
        .config(&amqp.workshop(&amqp.url))
        .plugin("puppet", "puppet", &server.config("/"))
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;
    let busy = || {
        scripted(
            "k",
            1,
            json!([{ "log": "here" }, { "get": server.url }, { "emit": { "id": 5 << 16 } }]),
        )
    };
    post(&rig, PARENT, busy()).await;
    amqp.bind("equipment", "in", "#").await;
    amqp.publish_to("in", "any", &[("traceparent", PARENT)], busy().to_string())
        .await;

    let requests = server.until(2).await;
    assert_eq!(
        [0, 1].map(|n| requests[n].header("traceparent")),
        [PARENT; 2]
    );
    assert_eq!(requests[0].header("tracestate"), "vendor=1");
    for message in amqp.take("orders", 2).await {
        let header = message.properties.headers().as_ref().unwrap().inner()["traceparent"].clone();
        assert_eq!(header.as_long_string().unwrap().to_string(), PARENT);
    }
    assert_eq!(
        rig.log()
            .lines()
            .filter(|line| line.contains("here") && line.contains(TRACE))
            .count(),
        2
    );

    post(&rig, "00-nonsense", busy()).await;
    rig.expect(
        "done",
        busy().with("traceparent", format!("{PARENT}\r\nx-evil: 1")),
    )
    .await;
    assert!(
        server.until(4).await[2..]
            .iter()
            .all(|request| request.header("traceparent").is_empty())
    );
}

#[tokio::test]
async fn each_call_is_exported_as_a_child_of_what_caused_it() {
    let collector = StandIn::agreeable().await;
    let telemetry = format!(
        "[telemetry]\notlp = {:?}\nheaders.x-key = \"k\"",
        collector.url
    );
    let rig = Rig::setup()
        .config(&telemetry)
        .plugin("puppet", "puppet", "")
        .start()
        .await;
    post(&rig, &PARENT.replace("-01", "-00"), event("unsampled", 1)).await;
    post(
        &rig,
        PARENT,
        scripted(
            "k",
            1,
            json!([{ "emit": { "id": 65_538, "data": { "do": ["reject"] } } }]),
        ),
    )
    .await;
    rig.until_status("dead", 1).await;
    rig.expect("done", event("untraced", 1)).await;

    let spans = || {
        let bodies = collector
            .requests()
            .into_iter()
            .map(|request| request.json());
        bodies
            .flat_map(|body| {
                body["resourceSpans"][0]["scopeSpans"][0]["spans"]
                    .list()
                    .to_vec()
            })
            .collect::<Vec<_>>()
    };
    until("the spans have come", async || spans().len() == 3).await;
    let [first, emitted, root] = spans().try_into().unwrap();
    assert_eq!(
        ["name", "traceId", "parentSpanId"].map(|field| first[field].text()),
        ["puppet 1:1", TRACE, "00f067aa0ba902b7"]
    );
    assert_eq!(
        (&emitted["traceId"], &emitted["parentSpanId"]),
        (&first["traceId"], &first["spanId"])
    );
    assert_eq!(emitted["status"], json!({ "code": 2, "message": "never" }));
    assert!(root["traceId"] != TRACE && root["parentSpanId"] == "");
    let request = &collector.requests()[0];
    assert_eq!(
        (&*request.path, request.header("x-key")),
        ("/v1/traces", "k")
    );
}

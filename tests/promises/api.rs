//! The HTTP API takes all of a request or none, says how it went, and keeps strangers out.

use rig::*;

use crate::rounds;

#[tokio::test]
async fn one_event_an_array_and_lines_are_all_taken_and_duplicates_dropped() {
    let rig = Rig::with("counter", "").await;
    let events: Vec<_> = rounds(1, 0, 5).collect();
    let post = async |body: String| rig.post("/v1/events", body).await.expect(202);

    assert_eq!(
        post(events[0].to_string()).await,
        json!({ "accepted": 1, "duplicates": 0, "uids": [events[0]["uid"]] })
    );
    assert_eq!(
        post(format!("{:#}", json!(events[..3]))).await["duplicates"],
        1
    );
    assert_eq!(
        post(format!("{}\r\n\r\n{}\n{1}", events[3], events[4])).await["accepted"],
        2
    );
    rig.crash_and_restart().await;
    assert_eq!(post(json!(events).to_string()).await["duplicates"], 5);
    rig.expect_counts("counter", 1, 5).await;
}

#[tokio::test]
async fn a_uid_is_a_duplicate_only_in_its_own_tenant_and_event_id() {
    let rig = Rig::with("counter", "").await;
    let same = event("k", 1);
    let answer = rig
        .publish([
            same.clone(),
            same.clone().with("tenant", "b"),
            same.clone().with("event_id", "1:2"),
            same.clone(),
        ])
        .await;
    assert_eq!(
        (answer["accepted"].number(), answer["duplicates"].number()),
        (3, 1)
    );

    let trace = rig
        .get(&format!("/v1/events/{}?tenant=b", same["uid"].text()))
        .await
        .expect(200);
    assert_eq!(trace["events"].list().len(), 1);
    assert_eq!(rig.trace(&same).await["events"].list().len(), 3);
}

#[tokio::test]
async fn one_bad_event_refuses_the_whole_request_and_is_pointed_out() {
    let rig = Rig::with("counter", "").await;
    let good = event("k", 1);
    let refusal = rig
        .post("/v1/events", format!("{good}\n\n{{\"uid\":\"x\"}}"))
        .await
        .refusal(400);
    assert_eq!(refusal, "event 2 (line 3): event_id is missing");
    assert_eq!(rig.publish([good]).await["accepted"], 1);
}

#[tokio::test]
async fn a_caller_can_wait_for_all_plugins_or_for_some() {
    let web = Web::start().await;
    let rig = Rig::setup()
        .plugin("counter", "counter", "")
        .plugin("puppet", "puppet", &(web.grant() + "timeout = \"80s\""))
        .start()
        .await;
    let outcomes = |results: &[Value]| {
        results
            .iter()
            .map(|result| format!("{} {}", result["plugin"].text(), result["outcome"].text()))
            .collect::<Vec<_>>()
    };

    let mut both = outcomes(&rig.results(scripted("a", 1, json!(["reject"]))).await);
    both.sort();
    assert_eq!(both, ["counter done", "puppet dead"]);
    let answer = rig
        .post(
            "/v1/events?wait=counter",
            scripted("b", 1, json!([web.call("/silent")])),
        )
        .await
        .expect(200);
    assert_eq!(outcomes(answer["results"].list()), ["counter done"]);
    assert_has(
        &rig.post("/v1/events?wait=nobody", event("c", 1))
            .await
            .refusal(400),
        "no plugin named nobody",
    );
}

#[tokio::test]
async fn state_is_listed_by_tenant_and_by_key_and_shown_as_what_it_is() {
    let rig = Rig::with("puppet", "").await;
    let script = json!([{ "set": ["json", { "a": 1 }] }, { "set_bytes": ["text", b"hi"] }, { "set_bytes": ["bytes", [255]] }]);
    for (tenant, key) in [
        ("", "k1"),
        ("a", "k1"),
        ("a", "k2"),
        ("b", "k1"),
        ("c", "k2"),
    ] {
        rig.expect(
            "done",
            scripted(key, 1, script.clone()).with("tenant", tenant),
        )
        .await;
    }
    for (scope, keys) in [
        ("", 5),
        ("&tenant=a", 2),
        ("&tenant=", 1),
        ("&key=k1", 3),
        ("&tenant=a&key=k2", 1),
        ("&key=k3", 0),
    ] {
        let values: Vec<_> = rig
            .list(&format!("/v1/state?plugin=puppet&limit=2{scope}"))
            .await
            .into_iter()
            .map(|item| item["value"].clone())
            .collect();
        assert_eq!(
            values,
            vec![[json!({ "base64": "/w==" }), json!({ "a": 1 }), json!("hi")]; keys].concat(),
            "{scope}"
        );
    }
}

#[tokio::test]
async fn every_refusal_is_json_that_says_why() {
    let rig = Rig::with("counter", "").await;
    for (path, status, why) in [
        ("/v1/nothing", 404, "nothing at this path"),
        ("/v1/events", 405, "another method"),
        ("/v1/events/unknown", 404, "no event with the uid unknown"),
        ("/v1/state", 400, "missing field `plugin`"),
        ("/v1/state?plugin=nobody", 404, "no plugin named nobody"),
        ("/v1/state?plugin=counter&after=!", 400, "not a cursor"),
        ("/v1/dead?plugn=counter", 400, "unknown field `plugn`"),
        ("/v1/dead?cause=boredom", 400, "unknown variant `boredom`"),
        ("/v1/dead/x", 400, "Cannot parse"),
    ] {
        assert_has(&rig.get(path).await.refusal(status), why);
    }
    assert_has(
        &rig.post("/v1/dead/discard", "{}").await.refusal(400),
        "say which dead letters",
    );
}

#[tokio::test]
async fn without_tokens_other_web_sites_are_refused() {
    let rig = Rig::with("counter", "").await;
    let status = async |name, value: &str| {
        Answer::to(
            rig.http
                .post(format!("{}/v1/events", rig.url))
                .header(name, value)
                .json(&event("k", 1)),
        )
        .await
        .status
    };
    assert_eq!(status("origin", &rig.url).await, 202);
    assert_eq!(status("host", "localhost:7070").await, 202);
    assert_eq!(status("origin", "https://shop.example").await, 403);
    assert_eq!(status("origin", "null").await, 403);
    assert_eq!(status("sec-fetch-site", "cross-site").await, 403);
    assert_eq!(status("host", "rebound.example:7070").await, 403);
}

#[tokio::test]
async fn with_tokens_publishing_and_administering_are_kept_apart() {
    let rig = Rig::setup()
        .config("tokens = { publish = \"p\", admin = \"a\" }")
        .plugin("counter", "counter", "")
        .start()
        .await;
    for (token, publish, administer) in [
        ("", 401, 401),
        ("wrong", 401, 401),
        ("p", 202, 403),
        ("a", 202, 200),
    ] {
        let published = Answer::to(
            rig.http
                .post(format!("{}/v1/events", rig.url))
                .bearer_auth(token)
                .json(&event("k", 1)),
        )
        .await;
        let listed = Answer::to(
            rig.http
                .get(format!("{}/v1/dead", rig.url))
                .bearer_auth(token),
        )
        .await;
        assert_eq!(
            (published.status, listed.status),
            (publish, administer),
            "{token:?}"
        );
    }
    assert_eq!(
        (
            rig.get("/healthz").await.status,
            rig.get("/readyz").await.status
        ),
        (200, 200)
    );
    assert_has(&rig.cli(&["status"]).await.ok(), "counter");
}

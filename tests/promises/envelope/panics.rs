//! A panic in a decoder costs its one message, and never the host.
//!
//! No input is known to cause one, so these tests use a fail point that only debug builds have.

use lapin::BasicProperties;
use rig::*;

use super::gzip;
use crate::foreign::java_stream::JavaStream;

const POISON: &str = "poison";
const REASON: &str = "the decoder panicked";

/// A host whose decoder panics on the data `"poison"`, until it is started with a file named `mended` beside it.
fn buggy() -> Setup {
    Rig::setup().under(&format!(
        "[ -e mended ] || export ANDON_TEST_PANIC_ON_DATA='\"{POISON}\"'"
    ))
}

fn poisoned(uid: &str) -> Value {
    event(uid, 0).with("uid", uid).with("data", POISON)
}

fn poisoned_bean() -> Vec<u8> {
    let mut stream = JavaStream::event("bean", &["data"]);
    stream.string(POISON);
    stream.bytes
}

async fn expect_unreadable(rig: &Rig, count: usize) {
    let dead = rig.dead().await;
    assert_eq!(dead.len(), count, "{dead:?}");
    for letter in dead {
        assert_eq!(letter["cause"], "unreadable");
        assert_has(letter["reason"].text(), REASON);
    }
}

#[tokio::test]
async fn a_delivery_that_panics_the_decoder_is_one_dead_letter_and_is_replayed_once_that_is_mended()
{
    let amqp = Amqp::shared().await;
    let setup = buggy().config(&amqp.workshop(&amqp.url));
    let rig = setup
        .plugin("puppet", "puppet", "settings.do = [\"mirror\"]")
        .start()
        .await;
    rig.until_link("consume", "equipment", "up").await;

    let plain = BasicProperties::default;
    let messages = [
        (event("before", 1).to_string().into_bytes(), plain()),
        (poisoned("json").to_string().into_bytes(), plain()),
        (
            gzip(poisoned("gzip").to_string().as_bytes()),
            plain().with_content_encoding("gzip".into()),
        ),
        (poisoned_bean(), plain()),
        (event("after", 1).to_string().into_bytes(), plain()),
    ];
    assert!(amqp.try_publish("equipment", messages).await);
    rig.until_plugin("puppet", "done", 2).await;
    expect_unreadable(&rig, 3).await;

    let replay_all = async || {
        rig.post("/v1/dead/replay", json!({ "all": true }))
            .await
            .expect(200)
    };
    assert_eq!(replay_all().await["skipped"], 3);
    let correction = json!({ "ids": [rig.dead().await[0]["id"]], "event": poisoned("corrected") });
    assert_has(
        &rig.post("/v1/dead/replay", correction).await.refusal(400),
        REASON,
    );
    expect_unreadable(&rig, 3).await;

    rig.stop().await;
    std::fs::write(rig.path("mended"), "").unwrap();
    rig.start().await;
    assert_eq!(replay_all().await["replayed"], 3);
    rig.until_plugin("puppet", "done", 5).await;
}

#[tokio::test]
async fn a_request_that_panics_the_decoder_is_refused_whole() {
    let rig = buggy().plugin("counter", "counter", "").start().await;
    let two = json!([event("k0", 1), poisoned("second")]).to_string();
    for (path, encoding, body) in [
        ("/v1/events", "identity", two.clone().into_bytes()),
        ("/v1/events", "gzip", gzip(two.as_bytes())),
        ("/v1/events", "identity", poisoned_bean()),
        (
            "/v1/system/disk.full",
            "identity",
            json!(POISON).to_string().into_bytes(),
        ),
    ] {
        let request = rig
            .http
            .post(format!("{}{path}", rig.url))
            .header("content-encoding", encoding);
        assert_has(&Answer::to(request.body(body)).await.refusal(400), REASON);
    }
    rig.expect("done", event("k0", 1)).await;
    rig.expect_counts("counter", 1, 1).await;
}

#[tokio::test]
async fn an_outbox_row_that_panics_the_decoder_is_one_dead_letter() {
    let db = SqlServer::postgres().database().await;
    db.run("CREATE TABLE outbox (id BIGINT PRIMARY KEY, uid TEXT, event TEXT)")
        .await;
    db.run(&format!(
        "INSERT INTO outbox VALUES (1, 'a', '{}'), (2, 'b', '{}')",
        poisoned("a"),
        event("k0", 1)
    ))
    .await;
    let setup = buggy().config(&db.config("db", "outbox = \"outbox\""));
    let rig = setup.plugin("counter", "counter", "").start().await;
    rig.expect_counts("counter", 1, 1).await;
    db.until("SELECT count(*) FROM outbox", &["0"]).await;
    expect_unreadable(&rig, 1).await;
}

//! What one Andon accepts and relays, another can read, though relaying makes it larger.

use rig::*;

use crate::foreign::java_stream::JavaStream;

const LIMIT: usize = 1 << 20;
const TRACE_PARENT: &str = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01";

/// Two services, of which the sender relays module 1 to the receiver and takes module 5 itself.
struct Pair {
    amqp: Amqp,
    db: Db,
    sender: Rig,
    receiver: Rig,
}

impl Pair {
    /// `script` is what the sender's puppet does with each event, unless it is empty.
    async fn start(script: &str) -> Self {
        let amqp = Amqp::shared().await;
        let db = SqlServer::postgres().database().await;
        db.run("CREATE TABLE outbox (id BIGINT PRIMARY KEY, uid TEXT, event TEXT)")
            .await;
        let sender = Rig::setup()
            .config(&amqp.config(&amqp.url, "consume = [\"orders\"]"))
            .config(&db.config("db", "outbox = \"outbox\""))
            .plugin(
                "puppet",
                "puppet",
                &format!("settings.modules = [5]\nretry = []\n{script}"),
            );
        let receiver = Rig::setup().config(&amqp.workshop(&amqp.url)).plugin(
            "puppet",
            "puppet",
            "settings.do = []",
        );
        let (sender, receiver) = tokio::join!(sender.start(), receiver.start());
        Self {
            amqp,
            db,
            sender,
            receiver,
        }
    }

    /// Waits until the receiver has this many events, and expects it to have handled them all.
    async fn expect_received(&self, count: u64) {
        until("the receiver has them all", async || {
            let status = self.receiver.status().await;
            status["plugins"][0]["done"].number() + status["dead"].number() >= count
        })
        .await;
        assert_eq!(self.receiver.dead().await, [] as [Value; 0]);
    }

    async fn received(&self, uid: &Value) -> Value {
        self.receiver.trace(&json!({ "uid": uid })).await["events"][0].take()
    }
}

/// Repeats `filling` in place of the `@`, and adds blanks, so that the JSON is exactly as large as the limit.
fn filled(json: &str, filling: &str) -> String {
    let room = LIMIT - (json.len() - 1);
    let blanks = " ".repeat(room % filling.len());
    json.replace('@', &filling.repeat(room / filling.len()))
        .replacen('{', &format!("{{{blanks}"), 1)
}

/// As large as a bean can be. It has no `data`, so each of its fields is both in the data and in meta.
fn large_bean() -> Vec<u8> {
    let mut stream = JavaStream::event("bean", &["lines"]);
    stream.array("[Ljava.lang.String;", 16);
    for _ in 0..16 {
        stream.string(&"x".repeat(65_000));
    }
    stream.bytes
}

#[tokio::test]
async fn an_event_as_large_as_the_limit_is_readable_after_it_is_relayed() {
    let pair = Pair::start("").await;
    let large_data = filled(r#"{"event_id":65537,"data":"@"}"#, "x");
    // This field reaches plugins as a string, in which every quote is escaped.
    let large_field = filled(r#"{"event_id":65537,"names":[@""]}"#, r#""","#);
    let mut uids = Vec::new();
    for body in [
        large_data.clone().into_bytes(),
        large_field.clone().into_bytes(),
        large_bean(),
    ] {
        let request = pair
            .sender
            .http
            .post(format!("{}/v1/events", pair.sender.url));
        let request = request
            .header("traceparent", TRACE_PARENT)
            .header("tracestate", "\"".repeat(512));
        uids.push(Answer::to(request.body(body)).await.expect(202)["uids"][0].take());
    }
    pair.expect_received(3).await;

    let sent = |json: &str| serde_json::from_str::<Value>(json).unwrap();
    assert!(pair.received(&uids[0]).await["data"] == sent(&large_data)["data"]);
    assert!(sent(pair.received(&uids[1]).await["names"].text()) == sent(&large_field)["names"]);
    assert_eq!(
        pair.received(&uids[2]).await["data"]["lines"].list().len(),
        16
    );
}

#[tokio::test]
async fn an_emit_as_large_as_the_limit_is_readable_after_it_is_relayed() {
    // The string's quotes are part of the data, and a control character takes six bytes in JSON.
    let large_data = format!(
        "{{ emit = {{ id = 65537, data = \"{}\" }} }}",
        "x".repeat(LIMIT - 2)
    );
    let large_meta = format!(
        "{{ emit = {{ id = 65537, meta = [[\"raw\", \"{}\"]] }} }}",
        "\\u0001".repeat(LIMIT - 60)
    );
    let pair = Pair::start(&format!(
        "timeout = \"50s\"\nsettings.do = [{large_data}, {large_meta}]"
    ))
    .await;
    let cause = event("k", 1).with("event_id", "5:1");
    pair.sender.expect("done", cause.clone()).await;
    pair.expect_received(2).await;

    let emitted = pair.sender.trace(&cause).await["steps"][1]["emitted"].take();
    assert_eq!(
        pair.received(&emitted[0]["uid"]).await["data"].text().len(),
        LIMIT - 2
    );
    assert_eq!(
        pair.received(&emitted[1]["uid"]).await["raw"].text().len(),
        LIMIT - 60
    );
}

#[tokio::test]
async fn an_outbox_row_as_large_as_the_limit_is_readable_after_it_is_relayed() {
    let pair = Pair::start("").await;
    let event = filled(r#"{"event_id":65537,"data":"@"}"#, "x");
    pair.db
        .run(&format!(
            "INSERT INTO outbox VALUES (1, '{}', '{event}')",
            "u".repeat(255)
        ))
        .await;
    pair.expect_received(1).await;
}

#[tokio::test]
async fn what_its_receiver_could_not_read_is_refused_at_once() {
    let pair = Pair::start("").await;
    // A receiver unwraps a string that holds JSON, and would then find it nested too deeply.
    let wrapped = format!("{}{}", "[".repeat(150), "]".repeat(150));
    let emit = |id: u32| {
        scripted("k", 1, json!([{ "emit": { "id": id, "data": wrapped } }])).with("event_id", "5:1")
    };
    assert_has(
        &pair.sender.expect("dead", emit(65537)).await,
        "its receiver could not read it: the data is nested",
    );

    let long_uid = "u".repeat(300);
    let rows = format!(
        r#"(1, '{long_uid}', '{{"event_id":"1:1"}}'), (2, '{long_uid}', '{{"event_id":"5:1"}}')"#
    );
    pair.db
        .run(&format!("INSERT INTO outbox VALUES {rows}"))
        .await;
    // The second is handled here, where its uid does no harm.
    pair.sender.until_plugin("puppet", "done", 1).await;
    let unreadable = pair.sender.list("/v1/dead?cause=unreadable").await;
    assert_eq!(unreadable.len(), 1);
    assert_has(
        unreadable[0]["reason"].text(),
        "its receiver could not read it: uid is longer than 255 bytes",
    );
}

#[tokio::test]
async fn a_message_whose_contents_pass_the_limit_is_still_unreadable() {
    let pair = Pair::start("").await;
    pair.receiver.until_link("consume", "equipment", "up").await;
    let too_large = [
        event("k", 1).with("data", "x".repeat(LIMIT)).to_string(),
        event("k", 1)
            .with("padding", "x".repeat(LIMIT + 2000))
            .to_string(),
        event("k", 1).to_string() + &" ".repeat(7 * LIMIT),
    ];
    let as_if_relayed = lapin::BasicProperties::default().with_message_id("id".into());
    assert!(
        pair.amqp
            .try_publish(
                "equipment",
                too_large.map(|json| (json.into(), as_if_relayed.clone()))
            )
            .await
    );
    pair.receiver.until_status("dead", 3).await;
    for letter in pair.receiver.dead().await {
        assert_eq!(
            letter["reason"],
            "the event is larger than 1.0 MiB (limits.event)"
        );
    }
}

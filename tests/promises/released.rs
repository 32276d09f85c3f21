//! What a released Andon has stored still opens and goes on, and a plugin that was built for it still runs.
//!
//! `tests/released/README.md` says what the stores hold.

use std::{fs, io::Read};

use flate2::read::GzDecoder;
use rig::*;

const FOLDER: &str = "tests/released/format-1";
const PLUGINS: [&str; 4] = ["worker", "clerk", "channel", "ear"];
/// The stores were made with the clock set to early in 2020.
const START_OF_2021_MS: i64 = 1_609_459_200_000;

#[tokio::test]
async fn a_released_sqlite_store_reads_back_whole_and_what_waited_runs() {
    let rig = Rig::setup().on_sqlite().lay_out();
    fs::create_dir(rig.path("data")).unwrap();
    for name in ["andon.db", "andon.db-wal"] {
        fs::write(
            rig.path("data").join(name),
            unpacked(&format!("sqlite/{name}")),
        )
        .unwrap();
    }
    reads_back_and_goes_on(&rig, "sqlite").await;
}

#[tokio::test]
async fn a_released_postgres_store_reads_back_whole_and_what_waited_runs() {
    let store = SqlServer::postgres().store_url();
    restore(&store, "postgres/store.sql").await;
    let rig = Rig::setup().on(&store).lay_out();
    reads_back_and_goes_on(&rig, "postgres").await;
    assert_eq!(rig.state("worker", "inbox", "notes").await, "notes: inbox");
}

#[tokio::test]
async fn a_plugin_built_on_the_released_contract_can_use_all_of_it() {
    let db = SqlServer::postgres().database().await;
    db.run("CREATE TABLE parts (n INT)").await;
    let web = Web::start().await;
    let rig = Rig::setup()
        .config(&db.config("db", ""))
        .plugin(
            "worker",
            "released",
            &format!("allow_sql = [\"db\"]\n{}", web.grant()),
        )
        .plugin("channel", "released", "settings.role = \"channel\"")
        .start()
        .await;
    assert_eq!(rig.plugin("worker").await["label"], "released");

    let outside = format!("get {}/; insert 7; trespass", web.url);
    for (key, script, notes) in [
        ("state", "note a; forget; note b; note c", "b c"),
        (
            "timers",
            "timer one 0 note cancelled; cancel one; timer two 50 note rang",
            "rang",
        ),
        ("bus", "emit 65538 0 note emitted", "emitted"),
        (
            "alerts",
            "alarm hot; warning warm; clear warm; is-open hot; is-open warm",
            "open closed",
        ),
        ("outside", &outside, "200-hello inserted-1 no-mail no-redis"),
        ("host", "chores", "random paced"),
        (
            "event",
            "retry-once; note-event",
            "65537 event plant-1 event 1577934245678 2 day",
        ),
    ] {
        rig.publish([order(key, script).with("time", "2020-01-02T03:04:05.678Z")])
            .await;
        until_notes(&rig, "worker", key, notes).await;
    }
    assert_eq!(db.run("SELECT n FROM parts").await, ["7"]);
    until_sent(&rig, "hot").await;
    assert_eq!(
        rig.expect("dead", order("rejected", "reject-until-replayed"))
            .await,
        "no"
    );
    rig.expect("waiting", order("deferred", "defer")).await;
}

async fn reads_back_and_goes_on(rig: &Rig, kind: &str) {
    let db = SqlServer::postgres().database().await;
    restore(&db.url, &format!("{kind}/plugin-database.sql")).await;
    let config = format!(
        "{}\n{}",
        db.config("db", ""),
        read_source(&format!("{FOLDER}/andon.toml"))
    );
    rig.write_config(&config);
    // With broken files, the versions that serve must come from the store.
    for plugin in PLUGINS {
        rig.install(plugin, b"junk");
    }
    rig.start().await;

    everything_reads_back(rig, kind).await;
    the_recorded_call_is_not_repeated(rig, &db).await;
    what_waited_runs(rig).await;
    what_was_remembered_still_counts(rig).await;
    dead_letters_are_replayed(rig).await;
    the_outbox_is_relayed(rig, &config).await;
}

async fn everything_reads_back(rig: &Rig, kind: &str) {
    let answers = read_source(&format!("{FOLDER}/{kind}/answers.jsonl"));
    assert_eq!(answers.lines().count(), 28);
    for line in answers.lines() {
        let (path, then): (String, Value) = serde_json::from_str(line).unwrap();
        assert_keeps(&rig.get(&path).await.expect(200), &then, &path);
    }
    let worker =
        serde_json::from_str(&read_source(&format!("{FOLDER}/{kind}/worker.json"))).unwrap();
    assert_keeps(&rig.plugin("worker").await, &worker, "worker");
    assert_keeps(
        &rig.status().await,
        &json!({ "dead": 4, "outbox": 3, "duplicates": 1 }),
        "status",
    );
    assert_eq!(
        rig.state("clerk", "unfolded", "notes").await,
        "notes: unfolded"
    );
}

/// The call's SQL was committed, and the host was killed before the store had its outcome.
async fn the_recorded_call_is_not_repeated(rig: &Rig, db: &Db) {
    rig.until_plugin("clerk", "waiting", 0).await;
    assert_eq!(db.run("SELECT n FROM parts").await, ["7"]);
    let notes = rig.state("clerk", "in-doubt", "notes").await;
    let called_ms: i64 = notes
        .text()
        .strip_prefix("notes: inserted-1 ")
        .unwrap()
        .parse()
        .unwrap();
    assert!(
        called_ms < START_OF_2021_MS,
        "the state is from a new call, and not from andon_calls"
    );
}

async fn what_waited_runs(rig: &Rig) {
    for plugin in ["worker", "channel"] {
        rig.cli(&["plugins", "resume", plugin]).await.ok();
    }
    for (key, notes) in [
        (
            "waiting",
            "65537 waiting plant-1 waiting 1577934245678 1 day",
        ),
        ("retrying", "retried behind"),
        ("timers", "rang"),
        ("delayed", "delayed"),
        ("emitter", "emitted"),
        ("in-doubt", "announced"),
        // A schedule without a mark would have missed nothing.
        ("yearly", "tick"),
    ] {
        until_notes(rig, "worker", key, notes).await;
    }
    until_sent(rig, "later").await;
    rig.until_status("waiting", 0).await;
    // One timer and one delayed event are due a century later.
    rig.until_status("scheduled", 2).await;
}

async fn what_was_remembered_still_counts(rig: &Rig) {
    let cloud = order("cloud", "note again")
        .with("specversion", "1.0")
        .with("source", "/press");
    let repeats = [
        order("sealed", "note again"),
        order("unsealed", "note again"),
        cloud,
    ];
    assert_eq!(rig.publish(repeats).await["duplicates"], 3);

    rig.expect(
        "done",
        order("more-state", "note more").with("key", "sealed"),
    )
    .await;
    assert_eq!(
        rig.state("worker", "sealed", "notes").await,
        "notes: sealed more"
    );

    rig.expect("done", order("cancel", "cancel far").with("key", "timers"))
        .await;
    rig.until_status("scheduled", 1).await;

    rig.expect(
        "done",
        order("cooled", "is-open hot; clear hot").with("key", "alerts"),
    )
    .await;
    assert_eq!(rig.state("worker", "alerts", "notes").await, "notes: open");
    rig.until_alerts("cleared", 2).await;

    let switched_off = order("still-off", "note off").with("event_id", "1:9");
    assert!(rig.results(switched_off.clone()).await.is_empty());
    assert_eq!(rig.steps(&switched_off).await, ["received", "switched_off"]);

    // The stores were made with a lower `system.dead`, so the trouble that they remember has ended.
    until("the remembered trouble has ended", async || {
        rig.state("ear", "andon.dead_letters", "notes")
            .await
            .text()
            .contains(r#""resolved":true"#)
    })
    .await;
}

async fn dead_letters_are_replayed(rig: &Rig) {
    rig.post("/v1/dead/replay", json!({ "uid": "rejected" }))
        .await
        .expect(200);
    until_notes(rig, "worker", "rejected", "replayed").await;

    let unreadable = &rig.list("/v1/dead?cause=unreadable").await[0];
    let correction =
        json!({ "ids": [unreadable["id"]], "event": order("corrected", "note corrected") });
    rig.post("/v1/dead/replay", correction).await.expect(200);
    until_notes(rig, "worker", "corrected", "corrected").await;
    rig.until_status("dead", 2).await;
}

async fn the_outbox_is_relayed(rig: &Rig, config: &str) {
    let amqp = Amqp::shared().await;
    // Other tests use this broker's `amq.topic` too.
    let routing_key = amqp.queue("shipped");
    amqp.declare("shipped", json!({})).await;
    let (options, arguments) = Default::default();
    let name = || routing_key.as_str().into();
    amqp.channel
        .queue_bind(name(), "amq.topic".into(), name(), options, arguments)
        .await
        .unwrap();

    rig.stop().await;
    let broker = format!(
        "url = {:?}\nqueue_prefix = {:?}\nconsume = [\"equipment\", \"stock\"]",
        amqp.url, amqp.prefix
    );
    rig.write_config(&format!(
        "[broker]\n{broker}\n{}",
        config.replace("released.shipped", &routing_key)
    ));
    rig.start().await;
    rig.until_status("outbox", 0).await;
    for (queue, uid, data) in [
        ("orders", "for-queue", "to a queue"),
        ("shipped", "for-exchange", "to an exchange"),
    ] {
        let sent =
            json!({ "uid": uid, "tenant": "plant-1", "key": uid, "shift": "day", "data": data });
        assert_keeps(&amqp.take(queue, 1).await[0].body, &sent, queue);
    }
    assert_eq!(rig.status().await["dead"], 2);
}

/// Expects all that was answered `then` to be answered `now`. An object may have gained fields since.
#[track_caller]
fn assert_keeps(now: &Value, then: &Value, place: &str) {
    match (now, then) {
        (Value::Object(now), Value::Object(then)) => {
            for (field, value) in then {
                let kept = now
                    .get(field)
                    .unwrap_or_else(|| panic!("{place} has lost {field}"));
                assert_keeps(kept, value, &format!("{place}.{field}"));
            }
        }
        (Value::Array(now), Value::Array(then)) if now.len() == then.len() => {
            for (index, value) in then.iter().enumerate() {
                assert_keeps(&now[index], value, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(now, then, "{place}"),
    }
}

/// An event for the guest `released`, whose key is its uid.
fn order(uid: &str, script: &str) -> Value {
    json!({ "event_id": "1:1", "uid": uid, "tenant": "plant-1", "key": uid, "shift": "day", "data": script })
}

async fn until_notes(rig: &Rig, plugin: &str, key: &str, notes: &str) {
    rig.until_state(plugin, key, "notes", json!(format!("notes: {notes}")))
        .await;
}

async fn until_sent(rig: &Rig, alert: &str) {
    let open = rig.alerts("open").await;
    let id = &open.iter().find(|open| open["name"] == alert).unwrap()["id"];
    until(&format!("people are told of {alert}"), async || {
        rig.get(&format!("/v1/alerts/{id}")).await.expect(200)["sends"][0]["outcome"] == "sent"
    })
    .await;
}

fn unpacked(name: &str) -> Vec<u8> {
    let file = fs::File::open(repository().join(format!("{FOLDER}/{name}.gz"))).unwrap();
    let mut bytes = Vec::new();
    GzDecoder::new(file).read_to_end(&mut bytes).unwrap();
    bytes
}

/// On a connection of its own, since a dump empties the search path.
async fn restore(url: &str, dump: &str) {
    let statements = String::from_utf8(unpacked(dump)).unwrap();
    Db::connect(url.to_owned()).await.run(&statements).await;
}

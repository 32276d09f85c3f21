//! Has a released binary make a store of each kind, with every kind of row in it. See README.md.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::Command,
};

use flate2::{Compression, write::GzEncoder};
use rig::*;

const HOUR_MS: i64 = 3_600_000;
const CENTURY_MS: i64 = 100 * 365 * 24 * HOUR_MS;
/// A uid is sealed into a segment after a sixteenth of the window.
const SHORT_WINDOW: &str = "[retention]\ndedup = \"30s\"";
const PLUGINS: [&str; 4] = ["worker", "clerk", "channel", "ear"];
/// Events that nothing happens to while the plugins `worker` and `channel` are paused.
const TRACED: [&str; 11] = [
    "sealed",
    "unsealed",
    "retrying",
    "waiting",
    "rejected",
    "replayed",
    "discarded",
    "off",
    "dropped",
    "far",
    "for-queue",
];

#[tokio::main]
async fn main() {
    let folder = PathBuf::from(env::args().nth(1).expect("the folder that has andon.toml"));
    make(&folder, "sqlite", "data").await;
    make(&folder, "postgres", &SqlServer::postgres().store_url()).await;
}

async fn make(folder: &Path, kind: &str, store: &str) {
    let db = SqlServer::postgres().database().await;
    db.run("CREATE TABLE parts (n INT); CREATE TABLE outbox (id BIGINT, uid TEXT, event TEXT)")
        .await;
    let config = fs::read_to_string(folder.join("andon.toml")).unwrap();
    let config = format!(
        "[system]\ndead = 1\n{}\n{config}",
        db.config("db", "outbox = \"outbox\"")
    );
    let rig = Rig::setup()
        .on(store)
        .config(&config.replace("[retention]", SHORT_WINDOW))
        .lay_out();
    for plugin in PLUGINS {
        rig.install(plugin, &wasm::built("released"));
    }
    rig.start().await;
    rig.expect("done", order("sealed", "note sealed")).await;
    if kind == "sqlite" {
        let file = rusqlite::Connection::open(rig.path("data/andon.db")).unwrap();
        until("the uids are sealed", async || {
            !is_empty(&file, "uid_segments") && is_empty(&file, "uid_log")
        })
        .await;
    }
    rig.stop().await;
    // Nothing listens on the broker's port, so what is relayed stays in the outbox.
    let broker = format!(
        "url = \"amqp://127.0.0.1:{}\"\nconsume = [\"equipment\", \"stock\"]",
        free_port()
    );
    rig.write_config(&format!("[broker]\n{broker}\n{config}"));
    rig.start().await;

    add_what_has_run(&rig).await;
    add_dead_letters(&rig, &db).await;
    add_what_waits(&rig).await;

    let into = folder.join(kind);
    fs::create_dir_all(&into).unwrap();
    save_answers(&rig, &into).await;
    crash_between_commits(&rig, &db, &into).await;
    save(
        &into.join("plugin-database.sql.gz"),
        dump(&db.url).as_bytes(),
    );
}

/// An event for `worker`, whose key is its uid.
fn order(uid: &str, script: &str) -> Value {
    json!({ "event_id": "1:1", "uid": uid, "tenant": "plant-1", "key": uid, "shift": "day", "data": script })
}

async fn act(rig: &Rig, path: &str, request: Value) {
    rig.post(
        path,
        request.with("by", "ann").with("why", "for the record"),
    )
    .await
    .expect(200);
}

async fn add_what_has_run(rig: &Rig) {
    rig.replace("worker", &wasm::edition("released", 2)).await;
    rig.expect(
        "done",
        order("unsealed", "note 钥匙").with("key", "nul\0钥匙"),
    )
    .await;
    rig.publish([order("unsealed", "note twice")]).await;
    rig.publish([order("cloud", "note cloud")
        .with("specversion", "1.0")
        .with("source", "/press")])
        .await;
    rig.publish([order("dropped", "").with("event_id", "255:9")])
        .await;

    rig.expect(
        "done",
        order(
            "alerts",
            "alarm hot; warning later; notice said; warning over",
        ),
    )
    .await;
    for (level, notes) in [
        ("alarm", "notes: hot"),
        ("notice", "notes: said"),
        ("warning", "notes: over"),
    ] {
        rig.until_state("channel", level, "notes", json!(notes))
            .await;
    }
    rig.expect(
        "done",
        order("all-clear", "clear over").with("key", "alerts"),
    )
    .await;
    rig.until_state("channel", "warning", "notes", json!("notes: over over"))
        .await;

    act(
        rig,
        "/v1/switches",
        json!({ "on": false, "event_id": "1:9", "tenant": "plant-1" }),
    )
    .await;
    act(
        rig,
        "/v1/switches",
        json!({ "on": false, "alert": "muted" }),
    )
    .await;
    rig.publish([order("off", "note off").with("event_id", "1:9")])
        .await;
}

async fn add_dead_letters(rig: &Rig, db: &Db) {
    for uid in ["rejected", "replayed", "discarded"] {
        rig.expect("dead", order(uid, "reject-until-replayed; note replayed"))
            .await;
    }
    act(rig, "/v1/dead/replay", json!({ "uid": "replayed" })).await;
    act(rig, "/v1/dead/discard", json!({ "uid": "discarded" })).await;
    rig.until_state("worker", "replayed", "notes", json!("notes: replayed"))
        .await;

    rig.expect("dead", order("trapped", "trap").with("event_id", "2:1"))
        .await;
    rig.expect("dead", order("unhandled", "").with("event_id", "9:1"))
        .await;
    db.run("INSERT INTO outbox VALUES (1, 'unreadable', '{\"event_id\": ')")
        .await;
    rig.until_status("dead", 4).await;
    until("the host has told of its troubles", async || {
        let notes = rig.state("ear", "andon.dead_letters", "notes").await;
        notes.to_string().contains("have reached no plugin")
    })
    .await;
}

async fn add_what_waits(rig: &Rig) {
    let timers = format!("timer soon {HOUR_MS} note rang; timer far {CENTURY_MS} note never");
    rig.expect("done", order("timers", &timers)).await;
    rig.expect(
        "done",
        order("emitter", &format!("emit 65537 {HOUR_MS} note emitted")),
    )
    .await;
    rig.expect("waiting", order("retrying", "retry-once; note retried"))
        .await;
    rig.publish([
        order("behind", "note behind").with("key", "retrying"),
        order("delayed", "note delayed").with("deliver_at", now_ms() + HOUR_MS),
        order("far", "note never").with("deliver_at", now_ms() + CENTURY_MS),
        order("for-queue", "to a queue").with("event_id", "5:1"),
        order("for-exchange", "to an exchange").with("event_id", "6:1"),
    ])
    .await;

    act(rig, "/v1/plugins/worker/pause", json!({})).await;
    act(rig, "/v1/plugins/channel/pause", json!({})).await;
    rig.publish([order("waiting", "note-event").with("time", "2020-01-02T03:04:05.678Z")])
        .await;
    rig.until_plugin("worker", "waiting", 3).await;
    rig.until_status("outbox", 3).await;
    rig.until_status("scheduled", 6).await;
}

/// Saves what the API tells of all that stays as it is while `worker` and `channel` are paused.
async fn save_answers(rig: &Rig, into: &Path) {
    let lists = [
        "state?plugin=worker",
        "state?plugin=channel",
        "dead",
        "dead/groups",
        "alerts",
        "alerts?status=cleared",
        "alerts?status=notice",
        "switches",
        "audit",
    ];
    let mut paths: Vec<String> = lists.iter().map(|list| format!("/v1/{list}")).collect();
    paths.extend(TRACED.map(|uid| format!("/v1/events/{uid}")));
    paths.extend(
        rig.dead()
            .await
            .iter()
            .map(|letter| format!("/v1/dead/{}", letter["id"])),
    );
    for status in ["open", "cleared", "notice"] {
        paths.extend(
            rig.alerts(status)
                .await
                .iter()
                .map(|alert| format!("/v1/alerts/{}", alert["id"])),
        );
    }

    let mut lines = String::new();
    for path in paths {
        let answer = rig.get(&path).await.expect(200);
        lines += &format!("{}\n", json!([path, answer]));
    }
    let worker = rig.plugin("worker").await;
    let kept = [
        "version",
        "previous",
        "status",
        "done",
        "dead",
        "subscriptions",
    ];
    let worker: Value = kept
        .into_iter()
        .map(|field| (field, worker[field].clone()))
        .collect();
    fs::write(into.join("answers.jsonl"), lines).unwrap();
    fs::write(into.join("worker.json"), format!("{worker}\n")).unwrap();
}

/// Kills the host after a call has committed its SQL and before the store has its outcome, and saves the store.
async fn crash_between_commits(rig: &Rig, db: &Db, into: &Path) {
    db.run("BEGIN; LOCK parts").await;
    rig.publish([order(
        "in-doubt",
        "insert 7; note-time; emit 65537 0 note announced",
    )
    .with("event_id", "2:1")])
        .await;
    db.until("SELECT count(*) FROM pg_locks WHERE NOT granted", &["1"])
        .await;
    // This write is too recent for SQLite's state log to be folded.
    rig.expect(
        "done",
        order("unfolded", "note unfolded").with("event_id", "2:1"),
    )
    .await;
    let finish_call_and_kill = async || {
        db.run("COMMIT").await;
        db.until("SELECT count(*) FROM andon_calls", &["1"]).await;
        rig.kill();
    };

    match rig
        .store
        .clone()
        .filter(|store| store.starts_with("postgres"))
    {
        None => {
            let file = rusqlite::Connection::open(rig.path("data/andon.db")).unwrap();
            file.execute_batch("BEGIN IMMEDIATE").unwrap();
            finish_call_and_kill().await;
            let mut tables = file
                .prepare("SELECT name FROM sqlite_schema WHERE type = 'table'")
                .unwrap();
            for table in tables
                .query_map([], |row| row.get::<_, String>(0))
                .unwrap()
                .map(Result::unwrap)
            {
                assert!(!is_empty(&file, &table), "{table} is empty");
            }
            // While the connection is open, since closing it would move the write-ahead log into the database.
            for name in ["andon.db", "andon.db-wal"] {
                save(
                    &into.join(format!("{name}.gz")),
                    &fs::read(rig.path("data").join(name)).unwrap(),
                );
            }
        }
        Some(url) => {
            let store = Db::connect(url.clone()).await;
            store
                .run("SET search_path = andon_andon; BEGIN; LOCK waiting IN EXCLUSIVE MODE")
                .await;
            rig.publish([order("inbox", "note inbox")]).await;
            finish_call_and_kill().await;
            // The commit that waits for the lock has been sent whole, and would otherwise go through.
            let others = "FROM pg_stat_activity WHERE datname = current_database() AND pid != pg_backend_pid()";
            store
                .run(&format!("SELECT pg_stat_clear_snapshot(); SELECT pg_terminate_backend(pid, 9000) {others}"))
                .await;
            store
                .run("UPDATE hosts SET name = 'maker'; UPDATE plugins SET host = 'maker'; COMMIT")
                .await;
            // These two hold only what is of use for a few seconds.
            let lasting = "schemaname = 'andon_andon' AND tablename NOT IN ('answers', 'paces')";
            for table in store
                .run(&format!("SELECT tablename FROM pg_tables WHERE {lasting}"))
                .await
            {
                assert_ne!(
                    store.run(&format!("SELECT count(*) FROM {table}")).await,
                    ["0"],
                    "{table} is empty"
                );
            }
            save(&into.join("store.sql.gz"), dump(&url).as_bytes());
        }
    }
}

fn is_empty(file: &rusqlite::Connection, table: &str) -> bool {
    file.query_one(
        &format!("SELECT NOT EXISTS (SELECT 1 FROM {table})"),
        [],
        |row| row.get(0),
    )
    .unwrap()
}

/// Plain statements, without the comments, psql's commands and the settings that older servers lack.
fn dump(url: &str) -> String {
    let mut pg_dump = Command::new(provided("ANDON_TEST_SERVERS").join("bin/pg_dump"));
    let dumped = Output::from(
        pg_dump
            .args(["--inserts", "--no-owner", url])
            .output()
            .unwrap(),
    )
    .ok();
    let is_noise = |line: &str| {
        line.is_empty()
            || ["--", "\\", "SET "]
                .iter()
                .any(|start| line.starts_with(start))
    };
    dumped
        .lines()
        .filter(|line| !is_noise(line))
        .flat_map(|line| [line, "\n"])
        .collect()
}

fn save(path: &Path, bytes: &[u8]) {
    let mut file = GzEncoder::new(fs::File::create(path).unwrap(), Compression::best());
    file.write_all(bytes).unwrap();
    file.finish().unwrap();
}

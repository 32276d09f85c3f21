//! Events over HTTP: in bulk, and one at a time.

use std::{io::Write, time::Instant};

use axum::{Router, body::Bytes, routing::post, serve::ListenerExt};
use rig::*;

use crate::{
    client::load,
    table::{self, medians, ms, percentile},
    workload::{STANDARD, check},
};

/// A synced SQLite database, as Andon's is.
pub fn database(folder: &tempfile::TempDir, schema: &str) -> rusqlite::Connection {
    let db = rusqlite::Connection::open(folder.path().join("baseline.db")).unwrap();
    db.execute_batch(&format!(
        "PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; {schema}"
    ))
    .unwrap();
    db
}

fn insert_uids() -> f64 {
    let folder = tempfile::tempdir().unwrap();
    let mut db = database(
        &folder,
        "CREATE TABLE seen (uid TEXT PRIMARY KEY) WITHOUT ROWID",
    );
    let uids: Vec<_> = (0..100_000)
        .map(|_| uuid::Uuid::new_v4().to_string())
        .collect();
    let began = Instant::now();
    for batch in uids.chunks(512) {
        let transaction = db.transaction().unwrap();
        batch.iter().for_each(|uid| {
            _ = transaction
                .prepare_cached("INSERT INTO seen VALUES (?)")
                .unwrap()
                .execute([uid])
                .unwrap()
        });
        transaction.commit().unwrap();
    }
    uids.len() as f64 / began.elapsed().as_secs_f64()
}

pub async fn bulk() {
    let plugins = ["a", "b", "c"];
    let [one, three, bare] = medians(async || {
        let setup = plugins.iter().fold(Rig::setup(), |setup, name| {
            setup.plugin(name, "counter", "")
        });
        let one = STANDARD.bulk_rate().await;
        [
            one,
            STANDARD.bulk(&setup.start().await, &plugins).await,
            insert_uids(),
        ]
    })
    .await;
    let baseline = (
        "a bare loop that inserts 100,000 uids into SQLite, 512 a commit",
        bare,
    );
    table::ratio("HTTP in bulk", one, baseline, Some(1.5));
    table::ratio("HTTP in bulk, three plugins", three, baseline, Some(1.0));
}

/// Runs a load against a handler that parses the body and answers, on a runtime of its own.
async fn against_bare_axum(events: u64, rate: Option<f64>) -> (f64, Vec<f64>) {
    let (runtime, socket) = (
        tokio::runtime::Runtime::new().unwrap(),
        std::net::TcpListener::bind("127.0.0.1:0").unwrap(),
    );
    let port = socket.local_addr().unwrap().port();
    socket.set_nonblocking(true).unwrap();
    runtime.spawn(async move {
        let answer = async |body: Bytes| {
            axum::Json(json!({ "uid": serde_json::from_slice::<Value>(&body).unwrap()["uid"], "outcome": "done" }))
        };
        let listener =
            tokio::net::TcpListener::from_std(socket).unwrap().tap_io(|socket| socket.set_nodelay(true).unwrap());
        axum::serve(listener, Router::new().route("/v1/events", post(answer))).await
    });
    let result = load(port, "true", 256, events, rate).await;
    runtime.shutdown_background();
    result
}

async fn against_andon(events: u64, rate: Option<f64>) -> (f64, Vec<f64>) {
    let rig = Rig::with("counter", "").await;
    let result = load(rig.port, "true", 256, events, rate).await;
    check(&rig, "counter", events).await;
    result
}

pub async fn single() {
    let [andon, bare] = medians(async || {
        [
            against_andon(200_000, None).await.0,
            against_bare_axum(200_000, None).await.0,
        ]
    })
    .await;
    table::ratio(
        "HTTP, one event a request with `?wait=true`, 256 connections",
        andon,
        ("a bare axum handler", bare),
        Some(1.0 / 3.0),
    );
}

fn fsync_ms() -> f64 {
    let mut file = tempfile::tempfile().unwrap();
    let sync = |_| {
        let began = Instant::now();
        file.write_all(&[1; 8192])
            .and_then(|()| file.sync_all())
            .unwrap();
        ms(began.elapsed())
    };
    percentile((0..500).map(sync).collect(), 50)
}

pub async fn steady() {
    let (events, rate) = (50_000, Some(10_000.0));
    let [andon, bare, fsync] = medians(async || {
        [
            percentile(against_andon(events, rate).await.1, 99),
            percentile(against_bare_axum(events, rate).await.1, 99),
            fsync_ms(),
        ]
    })
    .await;
    let baseline = format!("{bare:.1} ms, the bare handler; {fsync:.2} ms, the median fsync");
    table::under(
        "The same at a steady 10,000/s, p99",
        andon,
        "ms",
        &baseline,
        bare + 2.0 + 2.0 * fsync,
    );
}

//! Other shapes of traffic, and every verb and endpoint on a small store and a large one.

use std::time::Instant;

use rig::*;

use crate::{
    table::{self, medians, ms},
    workload::{STANDARD, Workload, post_all, rate_until},
};

pub async fn shapes() {
    let shapes = [
        (
            "100 B events",
            Workload {
                bytes: 100,
                ..STANDARD
            },
        ),
        (
            "10 KiB events",
            Workload {
                bytes: 10 << 10,
                ..STANDARD.of(40_000)
            },
        ),
        (
            "1 MiB events",
            Workload {
                bytes: 1 << 20,
                ..STANDARD.of(400)
            },
        ),
        (
            "one hot key",
            Workload {
                keys: 1,
                ..STANDARD
            },
        ),
        (
            "no keys",
            Workload {
                keys: 0,
                ..STANDARD
            },
        ),
    ];
    let [standard, rates @ ..] = medians(async || {
        let mut rates = [STANDARD.bulk_rate().await; 6];
        for (rate, (_, workload)) in rates[1..].iter_mut().zip(&shapes) {
            *rate = workload.bulk_rate().await;
        }
        rates
    })
    .await;
    for ((shape, _), rate) in shapes.iter().zip(rates) {
        table::ratio(
            &format!("HTTP in bulk, {shape}"),
            rate,
            ("the standard workload", standard),
            None,
        );
    }
}

/// A host with this many dead letters, and as many values of state.
async fn host_with(letters: u64) -> Rig {
    let rig = Rig::setup()
        .plugin("counter", "counter", "")
        .plugin("puppet", "puppet", "settings.do = [\"reject\"]")
        .start()
        .await;
    post_all(
        &rig,
        Workload {
            keys: letters,
            tenants: 10,
            ..STANDARD.of(letters)
        }
        .requests(),
    )
    .await;
    rate_until(letters, async || rig.status().await["dead"].number()).await;
    rig.results(event("k", 1).with("uid", "last")).await;
    rig.until_status("waiting", 0).await;
    rig
}

pub async fn verbs() {
    let (small, large) = (host_with(1000).await, host_with(1_000_000).await);
    let cases = [
        "GET /healthz",
        "GET /readyz",
        "GET /v1/status",
        "GET /v1/plugins",
        "GET /",
        "GET /metrics",
        "GET /v1/alerts",
        "GET /v1/switches",
        "GET /v1/audit",
        "GET /v1/dead/groups",
        "GET /v1/events/last",
        "GET /v1/events/FIRST_UID",
        "GET /v1/state?plugin=counter",
        "GET /v1/state?plugin=counter&tenant=t9",
        "GET /v1/state?plugin=counter&key=m999",
        "GET /v1/dead",
        "GET /v1/dead?key=m999",
        "GET /v1/dead?plugin=puppet&cause=trap",
        "GET /v1/dead?plugin=puppet&tenant=nobody",
        "GET /v1/dead?tenant=t9&cause=trap",
        "GET /v1/dead?since=2200-01-01T00:00:00Z",
        "GET /v1/dead?plugin=puppet&until=1d",
        "andon status",
        "andon check",
        "andon send 1:1 --key k --wait",
        "andon plugins pause counter",
        "andon plugins resume counter",
        "andon switch off 1:9",
        "andon alerts",
        "andon audit",
        r#"andon try counter {"event_id":"1:1","key":"k"}"#,
        "andon trace last",
        "andon state counter --limit 1000",
        "andon dead list --limit 1000",
        "andon dead show FIRST_ID",
        "andon dead replay --key m999",
        "andon dead discard --cause trap",
        "andon dead replay --all --dry-run",
        "andon backup NEW_FOLDER",
    ];
    for case in cases
        .into_iter()
        .filter(|case| !(on_postgres() && case.contains("backup")))
    {
        let time = async |rig: &Rig| {
            let first = rig.get("/v1/dead?limit=1").await.expect(200)["items"][0].clone();
            let folder = tempfile::tempdir().unwrap();
            let line = case
                .replace("FIRST_UID", first["uid"].text())
                .replace("FIRST_ID", &first["id"].to_string());
            let line = line.replace("NEW_FOLDER", folder.path().to_str().unwrap());
            let (words, began) = (line.split(' ').collect::<Vec<_>>(), Instant::now());
            match words[0] {
                "GET" => assert_eq!(rig.get(words[1]).await.status, 200),
                _ => drop(rig.cli(&words[1..]).await.ok()),
            }
            ms(began.elapsed())
        };
        let [large_ms, small_ms] = medians(async || [time(&large).await, time(&small).await]).await;
        table::times(&format!("`{case}`"), large_ms, small_ms);
    }
}

//! Plugins that are behind, slow, faulty, replaced or large.

use std::{cell::Cell, time::Instant};

use futures_util::{StreamExt, stream};
use rig::*;

use crate::{
    client::{Connection, load},
    table::{self, medians, ms, percentile},
    workload::{STANDARD, Workload, check, post_all, until_done},
};

pub async fn resume() {
    let workload = STANDARD.of(1_000_000);
    let [resumed, bulk] = medians(async || {
        let rig = Rig::with("counter", "").await;
        rig.post("/v1/plugins/counter/pause", "").await.expect(200);
        post_all(&rig, workload.requests()).await;
        let began = Instant::now();
        rig.post("/v1/plugins/counter/resume", "").await.expect(200);
        until_done(&rig, "counter", workload.events).await;
        let rate = workload.events as f64 / began.elapsed().as_secs_f64();
        check(&rig, "counter", workload.events).await;
        [rate, STANDARD.bulk_rate().await]
    })
    .await;
    table::ratio(
        "Drain 1,000,000 waiting events after a resume",
        resumed,
        ("the bulk rate", bulk),
        Some(0.5),
    );
}

pub async fn slow() {
    let web = Web::start().await;
    let fields = format!(r#""call":"{}/after/20","#, web.url);
    let workload = Workload {
        fields: &fields,
        ..STANDARD.of(100_000)
    };
    let native = async || {
        let (client, url, began) = (
            reqwest::Client::builder().no_proxy().build().unwrap(),
            format!("{}/after/20", web.url),
            Instant::now(),
        );
        let call = async |_| {
            drop(
                client
                    .get(&url)
                    .send()
                    .await
                    .unwrap()
                    .bytes()
                    .await
                    .unwrap(),
            )
        };
        stream::iter(0..50_000).for_each_concurrent(256, call).await;
        50_000.0 / began.elapsed().as_secs_f64()
    };
    let [rate, native] = medians(async || {
        let rate = workload
            .bulk(
                &Rig::with("counter", &(web.grant() + "concurrency = 256")).await,
                &["counter"],
            )
            .await;
        [rate, native().await]
    })
    .await;
    table::ratio(
        "A plugin whose HTTP call takes 20 ms, concurrency 256",
        rate,
        ("the ideal", 12_800.0),
        Some(0.85),
    );
    table::ratio(
        "The same",
        rate,
        ("a native client that only makes the calls", native),
        None,
    );
}

pub async fn neighbours() {
    let web = Web::start().await;
    let hang = format!("{{ get = \"{}/silent\" }}", web.url);
    let crowded = async |open: bool, module: u16| {
        let policy = format!(
            "breaker = {}\nsettings.modules = [{module}]",
            u8::from(open)
        );
        let acts = [("spin", "\"spin\""), ("hog", "\"hog\""), ("hang", &hang)];
        let setup = acts.iter().fold(
            Rig::setup().plugin("counter", "counter", ""),
            |setup, (name, act)| {
                setup.plugin(
                    name,
                    "puppet",
                    &format!(
                        "{}{policy}\ntimeout = \"2s\"\nsettings.do = [{act}]",
                        web.grant()
                    ),
                )
            },
        );
        let rig = setup.start().await;
        let trouble = (0..if open { 1 } else { 1000 })
            .map(|key| event(&format!("k{key}"), 0).with("event_id", format!("{module}:1")));
        rig.publish(trouble).await;
        for (name, _) in acts.iter().filter(|_| open) {
            rig.until_plugin(name, "status", "breaker_open").await;
        }
        rig
    };
    for (open, module, case) in [
        (
            true,
            2,
            "Beside plugins that spin, take all memory and hang, breakers open",
        ),
        (false, 2, "The same, breakers closed"),
        (
            true,
            1,
            "The same, breakers open, with every event also waiting for all three",
        ),
    ] {
        let [rate, alone, p99] = medians(async || {
            let rig = crowded(open, module).await;
            let p99 = percentile(
                load(rig.port, "counter", 64, 3000, Some(1000.0)).await.1,
                99,
            );
            let rate = STANDARD.bulk(&rig, &["counter"]).await;
            drop(rig);
            [rate, STANDARD.bulk_rate().await, p99]
        })
        .await;
        table::ratio(case, rate, ("alone", alone), Some(0.4));
        table::under("The same at 1,000/s, p99", p99, "ms", "", 25.0);
    }
}

pub async fn replace() {
    let [serving_ms, gap_ms] = medians(async || {
        let rig = Rig::with("counter", "").await;
        let (serving_ms, mut gap_ms, mut sent) = (Cell::new(None), 0f64, 0);
        let swap = async {
            until_done(&rig, "counter", 5000).await;
            let (edition, began) = (wasm::edition("counter", 1), Instant::now());
            rig.replace("counter", &edition).await;
            serving_ms.set(Some(ms(began.elapsed())));
        };
        // One event after another, so that the longest wait is the longest gap in service.
        let probe = async {
            let mut connection = Connection::open(rig.port).await;
            while serving_ms.get().is_none() {
                let began = Instant::now();
                connection.send("true", sent).await;
                (gap_ms, sent) = (gap_ms.max(ms(began.elapsed())), sent + 1);
            }
        };
        tokio::join!(
            load(rig.port, "true", 64, 20_000, Some(10_000.0)),
            swap,
            probe
        );
        check(&rig, "counter", 20_000 + sent).await;
        [serving_ms.get().unwrap(), gap_ms]
    })
    .await;
    table::under(
        "Replace a Rust plugin at 10,000 events/s, from the rename until it serves",
        serving_ms,
        "ms",
        "",
        300.0,
    );
    table::under("The longest gap meanwhile", gap_ms, "ms", "", 20.0);
}

pub async fn python() {
    let rig = Rig::setup()
        .file("python", Desk::tour("python").await)
        .start()
        .await;
    let mut count = 0;
    let [ready_ms] = medians(async || {
        rig.stop().await;
        let began = Instant::now();
        rig.start().await;
        rig.expect("done", event("k", 1)).await;
        let ready_ms = ms(began.elapsed());
        count += 1;
        assert_eq!(rig.state("python", "k", "tally").await["count"], count);
        table::note_memory(&rig);
        [ready_ms]
    })
    .await;
    table::under(
        "Restart with a cached Python plugin, until its first event is done",
        ready_ms,
        "ms",
        "",
        1000.0,
    );
}

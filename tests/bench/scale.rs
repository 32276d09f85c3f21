//! Many uids, keys, tenants and plugins.

use rig::*;

use crate::{
    table::{self, medians},
    workload::{STANDARD, Workload, check, post_all, until_done},
};

/// Compares a workload on a host that has had `history` with a new host.
async fn aged(case: &str, history: Workload<'_>, times: u64, workload: Workload<'_>) {
    let rig = Rig::with("counter", "").await;
    for _ in 0..times {
        history.bulk(&rig, &["counter"]).await;
    }
    let [full, empty, standard] = medians(async || {
        let (full, empty) = (
            workload.bulk(&rig, &["counter"]).await,
            workload.bulk_rate().await,
        );
        [
            full,
            empty,
            if workload.keys == STANDARD.keys {
                empty
            } else {
                STANDARD.bulk_rate().await
            },
        ]
    })
    .await;
    table::ratio(
        case,
        full,
        ("the same events on an empty store", empty),
        Some(0.7),
    );
    if workload.keys != STANDARD.keys {
        table::ratio(case, full, ("1,000 keys on an empty store", standard), None);
    }
}

pub async fn uids() {
    aged(
        "10,000,000 uids in the window",
        Workload {
            bytes: 100,
            ..STANDARD.of(1_000_000)
        },
        10,
        STANDARD,
    )
    .await;
}

pub async fn keys() {
    let workload = Workload {
        keys: 1_000_000,
        ..STANDARD.of(1_000_000)
    };
    aged("1,000,000 keys, each in turn", workload, 1, workload).await;
}

pub async fn tenants() {
    let [many, one] = medians(async || {
        [
            Workload {
                tenants: 1000,
                ..STANDARD
            }
            .bulk_rate()
            .await,
            STANDARD.bulk_rate().await,
        ]
    })
    .await;
    table::ratio(
        "1,000 tenants, interleaved",
        many,
        ("one tenant", one),
        Some(0.4),
    );
}

pub async fn memory() {
    let [idle] = medians(async || [Rig::with("counter", "").await.memory_mib().0 as f64]).await;
    table::under(
        "Resident memory, idle with one plugin",
        idle,
        "MiB",
        "",
        50.0,
    );

    // Each has a module of its own, and sees every key.
    let (plugins, each) = (1..=200, STANDARD.of(2500));
    let [peak] = medians(async || {
        let setup = plugins.clone().fold(Rig::setup(), |setup, number| {
            let name = format!("p{number}");
            setup
                .file(&name, wasm::edition("counter", number))
                .config(&format!("plugins.{name}.settings.modules = [{number}]"))
        });
        let rig = setup.start().await;
        let requests = plugins.clone().map(|number| {
            each.requests()
                .concat()
                .replace(":65537,", &format!(":{},", number << 16))
        });
        post_all(&rig, requests.collect()).await;
        for name in plugins.clone().map(|number| format!("p{number}")) {
            until_done(&rig, &name, each.events).await;
            check(&rig, &name, each.events).await;
        }
        [rig.memory_mib().1 as f64]
    })
    .await;
    table::under(
        "Peak memory with 200 plugins, compiled and then given 2,500 events each",
        peak,
        "MiB",
        "",
        500.0,
    );
}

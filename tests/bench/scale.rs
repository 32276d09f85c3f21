//! Many uids, keys, tenants and plugins.

use rig::*;

use crate::{
    table::{self, medians},
    workload::{STANDARD, Workload},
};

/// Compares a workload on a host that has had `history` with the standard one on a new host.
async fn aged(case: &str, history: Workload<'_>, times: u64, workload: Workload<'_>) {
    let rig = Rig::with("counter", "").await;
    for _ in 0..times {
        history.bulk(&rig, &["counter"]).await;
    }
    let [full, empty] = medians(async || [workload.bulk(&rig, &["counter"]).await, STANDARD.bulk_rate().await]).await;
    table::ratio(case, full, ("an empty store", empty), Some(0.7));
}

pub async fn uids() {
    aged("10,000,000 uids in the window", Workload { bytes: 100, ..STANDARD.of(1_000_000) }, 10, STANDARD).await;
}

pub async fn keys() {
    let workload = Workload { keys: 1_000_000, ..STANDARD.of(1_000_000) };
    aged("1,000,000 keys, each in turn", workload, 1, workload).await;
}

pub async fn tenants() {
    let [many, one] =
        medians(async || [Workload { tenants: 1000, ..STANDARD }.bulk_rate().await, STANDARD.bulk_rate().await]).await;
    table::ratio("1,000 tenants, interleaved", many, ("one tenant", one), Some(0.4));
}

pub async fn memory() {
    let [idle] = medians(async || [Rig::with("counter", "").await.memory_mib().0 as f64]).await;
    table::under("Resident memory, idle with one plugin", idle, "MiB", "", 50.0);

    let names: Vec<_> = (0..200).map(|number| format!("p{number}")).collect();
    let names: Vec<_> = names.iter().map(String::as_str).collect();
    let [peak] = medians(async || {
        let rig = (0..)
            .zip(&names)
            .fold(Rig::setup(), |setup, (number, name)| setup.file(name, wasm::edition("counter", number)))
            .start()
            .await;
        STANDARD.of(3000).bulk(&rig, &names).await;
        [rig.memory_mib().1 as f64]
    })
    .await;
    table::under("Peak memory with 200 plugins, each given every event", peak, "MiB", "", 500.0);
}

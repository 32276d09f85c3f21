//! Andon's promises, one file each, tested on the real binary, store and broker.

mod alerts;
mod api;
mod authors;
mod breaker;
mod broker;
mod channels;
mod chaos;
mod cli;
mod clock;
mod config;
mod dashboard;
mod dead_letters;
mod effects;
mod envelope;
mod examples;
mod first_load;
mod foreign;
mod hosts;
mod isolation;
mod metrics;
mod openapi;
mod order;
mod redis;
mod released;
mod reload;
mod rollback;
mod runaway;
mod sandbox;
mod schedules;
mod sql;
mod sqlite;
mod stalls;
mod store;
mod switches;
mod system;
mod traces;

use rig::*;

/// `each` events for each of `keys` keys, with the keys taking turns and `n` rising from `first`.
fn rounds(keys: u64, first: u64, each: u64) -> impl Iterator<Item = Value> {
    (first..first + each).flat_map(move |n| (0..keys).map(move |key| event(&format!("k{key}"), n)))
}

/// The config of a puppet that keeps every event of the host's own.
const EAR: &str = "settings = { modules = [65535], do = [\"keep\"] }";

/// Runs `during` while rounds of events on 50 keys arrive over HTTP, and expects `counter` to have counted them all.
async fn under_load(rig: &Rig, during: impl Future<Output = ()>) {
    let (done, mut sent) = (std::cell::Cell::new(false), 0);
    let load = async {
        while !done.get() || sent == 0 {
            rig.publish(rounds(50, sent, 1)).await;
            sent += 1;
            tokio::time::sleep(std::time::Duration::from_millis(10)).await;
        }
    };
    tokio::join!(load, async {
        during.await;
        done.set(true);
    });
    rig.expect_counts("counter", 50, sent).await;
}

//! Measures the release binary against baselines from the same run, and prints a Markdown table.
//!
//! Run it with `scripts/bench [GROUP…]`. Every run checks the final state, so a wrong result cannot score.

mod broker;
mod client;
mod hosts;
mod http;
mod plugins;
mod scale;
mod sql;
mod table;
mod wide;
mod workload;

#[tokio::main]
async fn main() {
    let groups: Vec<_> = std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with('-'))
        .collect();
    let wanted = |group: &str| groups.is_empty() || groups.iter().any(|name| name == group);
    macro_rules! groups {
        ($($name:literal => $run:path),* $(,)?) => {
            let names = [$($name),*];
            assert!(groups.iter().all(|group| names.contains(&&**group)), "the groups are {names:?}");
            table::heading();
            $(if wanted($name) {
                // What one group has written must not slow the next one's disk.
                rustix::fs::sync();
                $run().await;
            })*
        };
    }
    groups! {
        "drain" => broker::drain,
        "peers" => broker::peers,
        "bulk" => http::bulk,
        "single" => http::single,
        "steady" => http::steady,
        "replace" => plugins::replace,
        "neighbours" => plugins::neighbours,
        "slow" => plugins::slow,
        "relay" => broker::relay,
        "sql" => sql::stock,
        "postgres" => hosts::postgres,
        "hosts" => hosts::several,
        "resume" => plugins::resume,
        "python" => plugins::python,
        "tenants" => scale::tenants,
        "memory" => scale::memory,
        "uids" => scale::uids,
        "keys" => scale::keys,
        "large" => broker::large,
        "shapes" => wide::shapes,
        "verbs" => wide::verbs,
    }
}

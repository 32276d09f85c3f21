//! Measures the release binary against baselines from the same run, and prints a Markdown table.
//!
//! Run it with `scripts/bench [GROUP…]`. Every run checks the final state, so a wrong result cannot score.

mod broker;
mod client;
mod http;
mod plugins;
mod scale;
mod table;
mod wide;
mod workload;

#[tokio::main]
async fn main() {
    let groups: Vec<_> = std::env::args().skip(1).filter(|argument| !argument.starts_with('-')).collect();
    let wanted = |group: &str| groups.is_empty() || groups.iter().any(|name| name == group);
    macro_rules! groups {
        ($($name:literal => $run:path),* $(,)?) => {
            let names = [$($name),*];
            assert!(groups.iter().all(|group| names.contains(&&**group)), "the groups are {names:?}");
            table::heading();
            $(if wanted($name) { $run().await })*
        };
    }
    groups! {
        "drain" => broker::drain,
        "peers" => broker::peers,
        "relay" => broker::relay,
        "large" => broker::large,
        "bulk" => http::bulk,
        "single" => http::single,
        "steady" => http::steady,
        "resume" => plugins::resume,
        "slow" => plugins::slow,
        "neighbours" => plugins::neighbours,
        "replace" => plugins::replace,
        "python" => plugins::python,
        "uids" => scale::uids,
        "keys" => scale::keys,
        "tenants" => scale::tenants,
        "memory" => scale::memory,
        "shapes" => wide::shapes,
        "verbs" => wide::verbs,
    }
}

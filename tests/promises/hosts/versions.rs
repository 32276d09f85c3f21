//! While hosts differ on a plugin, it misses no event that any of them subscribes it to.

use rig::*;

use super::{counter, hosts};
use crate::rounds;

#[tokio::test]
async fn a_subscription_that_one_host_has_gained_keeps_its_events_on_all() {
    let service = hosts(
        2,
        counter().plugin("late", "counter", "settings.modules = [2]"),
    )
    .await;
    service[0]
        .edit_config("modules = [2]", "modules = [1, 2]")
        .await;
    service[0]
        .until_plugin("late", "subscriptions", json!(["1:*", "2:*"]))
        .await;
    service[0].publish(rounds(100, 0, 10)).await;
    service[0].expect_counts("counter", 100, 10).await;

    until("every event is done or waits", async || {
        let late = service[0].plugin("late").await;
        late["done"].number() + late["waiting"].number() == 1000
    })
    .await;
    until("the status says why they wait", async || {
        let stalls = service[0].status().await["stalled"].to_string();
        stalls.contains("some events of the plugin late")
            && stalls.contains(&service[1].port.to_string())
    })
    .await;

    service[1].crash_and_restart().await;
    service.until_balanced().await;
    service[1].publish(rounds(100, 10, 1)).await;
    service[1]
        .edit_config("modules = [2]", "modules = [1, 2]")
        .await;
    service[0].expect_counts("late", 100, 11).await;
    service[0].until_status("stalled", json!([])).await;
    assert_eq!(service[0].status().await["dead"], 0);
}

#[tokio::test]
async fn a_new_plugin_misses_nothing_from_the_moment_that_one_host_has_loaded_it() {
    let service = hosts(2, counter()).await;
    for name in ["first", "second", "third"] {
        service[0].install(name, &wasm::built("counter"));
        until("it has loaded", async || {
            service[0].logged(&format!("plugin=\"{name}\"")) > 0
        })
        .await;
        service[0].publish(rounds(100, 0, 1)).await;
        service[0].until_status("scheduled", 0).await;
    }
    for (name, rounds) in [("first", 3), ("second", 2), ("third", 1)] {
        service[1].install(name, &wasm::built("counter"));
        service[0].expect_counts(name, 100, rounds).await;
    }
}

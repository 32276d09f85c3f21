//! A plugin that the config names, and whose very first file is refused, misses no event.

use std::fs;

use rig::*;

use crate::rounds;

async fn with_a_refused_plugin() -> Rig {
    let setup = Rig::setup().plugin("other", "counter", "settings.modules = [1, 2]");
    let rig = setup
        .file("late", b"half a file".to_vec())
        .config("[plugins.late]")
        .start()
        .await;
    rig.until_plugin("late", "status", "refused").await;
    rig
}

#[tokio::test]
async fn events_are_kept_until_it_loads_and_it_gets_only_those_that_it_wants() {
    let rig = with_a_refused_plugin().await;
    let unwanted = event("elsewhere", 1).with("event_id", "2:1");
    rig.expect("done", unwanted.clone()).await;
    rig.publish(rounds(50, 0, 10)).await;
    rig.crash_and_restart().await;
    rig.publish(rounds(50, 10, 10)).await;

    // Its file is taken away before the mended one comes.
    rig.stop().await;
    fs::remove_file(rig.plugin_path("late")).unwrap();
    rig.start().await;
    rig.publish(rounds(50, 20, 10)).await;
    rig.until_plugin("late", "waiting", 1501).await;

    rig.replace("late", &wasm::built("counter")).await;
    rig.expect_counts("late", 50, 30).await;
    rig.until_quiet().await;
    assert_eq!(rig.status().await["dead"], 0);
    assert_eq!(
        rig.steps(&unwanted).await,
        ["received", "done", "cancelled"]
    );
}

#[tokio::test]
async fn retiring_it_drops_what_was_kept() {
    let rig = with_a_refused_plugin().await;
    rig.publish(rounds(50, 0, 10)).await;
    rig.until_plugin("late", "waiting", 500).await;
    fs::remove_file(rig.plugin_path("late")).unwrap();
    rig.until_plugin("late", "status", "missing").await;

    rig.cli(&["plugins", "retire", "late"]).await.ok();
    rig.publish(rounds(50, 10, 1)).await;
    rig.expect_counts("other", 50, 11).await;
    rig.until_quiet().await;
    assert_eq!(rig.status().await["dead"], 0);
}

//! A plugin whose delayed events multiply is held, and it alone. A loop that does not multiply goes on.

use rig::*;

use crate::EAR;

fn emit(id: u32, delay_ms: u64) -> String {
    format!("{{ emit = {{ id = {id}, delay_ms = {delay_ms} }} }}")
}

/// The config of a puppet that does this for every event of the module, and for its timers.
fn doing(module: u16, acts: &[String]) -> String {
    format!(
        "settings = {{ modules = [{module}], do = [{}] }}",
        acts.join(", ")
    )
}

fn small_store() -> Setup {
    Rig::setup()
        .config("limits.store = \"12MiB\"\nretention = { dedup = \"1s\", history = \"1s\" }")
}

#[tokio::test]
async fn a_plugin_that_emits_its_event_twice_with_a_delay_is_held_until_it_is_mended() {
    let doubling = doing(2, &[emit(0x2_0001, 1), emit(0x2_0001, 1)]);
    let setup = small_store()
        .plugin("wild", "puppet", &doubling)
        .plugin("counter", "counter", "");
    let rig = setup.plugin("ear", "puppet", EAR).start().await;
    rig.publish((0..10).map(|n| event(&format!("k{n}"), n).with("event_id", "2:1")))
        .await;

    for round in 0..2 {
        rig.until_plugin("wild", "status", "runaway").await;
        rig.until_status("intake_stopped", Value::Null).await;
        rig.expect("done", event("k0", round)).await;
        assert!(
            rig.status().await["waiting"].number() + rig.status().await["scheduled"].number()
                < 40_000
        );
        until("it is named", async || {
            rig.state("ear", "andon.plugin_runaway", "65535:1").await[0]["subject"] == "wild"
        })
        .await;
        rig.crash_and_restart().await;
    }

    rig.replace("wild", &wasm::built("counter")).await;
    rig.until_quiet().await;
    assert_eq!(rig.plugin("wild").await["status"], "serving");
}

#[tokio::test]
async fn two_plugins_that_multiply_each_others_events_are_stopped_and_a_switch_drains_them() {
    let forking = doing(2, &[emit(0x3_0001, 0), emit(0x3_0002, 0)]);
    let returning = doing(3, &[emit(0x2_0001, 1)]);
    let rig = small_store()
        .plugin("forks", "puppet", &forking)
        .plugin("returns", "puppet", &returning)
        .start()
        .await;
    rig.publish([event("k", 0).with("event_id", "2:1")]).await;
    let is_held = |status: Value| {
        status["plugins"]
            .list()
            .iter()
            .any(|plugin| plugin["status"] == "runaway")
    };
    until("one of them is held", async || is_held(rig.status().await)).await;
    rig.until_status("scheduled", 0).await;

    rig.cli(&["switch", "off", "2:1"]).await.ok();
    until("all has drained away", async || {
        for plugin in ["forks", "returns"] {
            rig.post(&format!("/v1/plugins/{plugin}/resume"), "")
                .await
                .expect(200);
        }
        let status = rig.status().await;
        status["waiting"] == 0 && status["scheduled"] == 0
    })
    .await;
}

#[tokio::test]
async fn loops_that_do_not_multiply_go_on_beside_a_backlog_that_grows() {
    let timer =
        |name, delay_ms| format!("{{ timer = {{ name = {name:?}, delay_ms = {delay_ms} }} }}");
    let setup = small_store()
        .plugin(
            "echo",
            "puppet",
            &doing(2, &[emit(0x2_0001, 1), emit(0x1_0001, 0)]),
        )
        .plugin(
            "pulse",
            "puppet",
            &doing(
                3,
                &[timer("a", 1), timer("b", 3_600_000), emit(0x1_0001, 1)],
            ),
        )
        .plugin("counter", "counter", "");
    let rig = setup.start().await;
    rig.post("/v1/plugins/counter/pause", "").await.expect(200);
    let starts = ["2:1", "3:1"]
        .map(|id| (0..100).map(move |n| event(&format!("k{n}"), n).with("event_id", id)));
    rig.publish(starts.into_iter().flatten()).await;

    for plugin in ["echo", "pulse"] {
        until("it has gone round many times", async || {
            rig.plugin(plugin).await["done"].number() > 15_000
        })
        .await;
        assert_eq!(rig.plugin(plugin).await["status"], "serving");
    }
}

//! A bad release is taken back, and the events that it failed go to the version before.

use rig::*;

use crate::rounds;

/// The counter serves and has handled one round. The puppet, in its place, will do `fault` to every event.
async fn healthy(fault: &str) -> (Rig, Value) {
    let rig = Rig::with("counter", &format!("settings.do = [{fault:?}]")).await;
    rig.publish(rounds(30, 0, 1)).await;
    rig.expect_counts("counter", 30, 1).await;
    let version = rig.plugin("counter").await["version"].clone();
    (rig, version)
}

#[tokio::test]
async fn a_version_that_fails_or_rejects_everything_is_rolled_back_and_no_event_suffers() {
    for fault in ["panic", "reject"] {
        let (rig, good) = healthy(fault).await;
        let bad = rig.replace("counter", &wasm::built("puppet")).await;
        rig.publish(rounds(30, 1, 9)).await;
        rig.expect_counts("counter", 30, 10).await;

        rig.crash_and_restart().await;
        let plugin = rig.plugin("counter").await;
        assert_eq!(
            (
                &plugin["version"],
                plugin["dead"].number(),
                plugin["waiting"].number()
            ),
            (&good, 0, 0)
        );
        assert_has(
            plugin["error"].text(),
            &format!("version {bad} was rolled back"),
        );
    }
}

#[tokio::test]
async fn rejected_events_of_one_key_go_back_ahead_of_its_later_ones() {
    let (rig, _) = healthy("reject").await;
    rig.replace("counter", &wasm::built("puppet")).await;
    rig.publish(rounds(1, 1, 50)).await;
    rig.until_state(
        "counter",
        "k0",
        "tally",
        json!({ "count": 51, "last": 50, "out_of_order": 0, "retried": 0 }),
    )
    .await;
}

#[tokio::test]
async fn an_operator_can_roll_back_and_accept_and_a_changed_file_is_tried_again() {
    let (rig, good) = healthy("reject").await;
    assert_has(
        &rig.cli(&["plugins", "rollback", "counter"]).await.error(),
        "has no earlier version",
    );
    let bad = rig.replace("counter", &wasm::built("puppet")).await;
    assert_has(
        &rig.cli(&["plugins", "rollback", "counter"]).await.ok(),
        good.text(),
    );
    rig.expect("done", event("k0", 1)).await;

    assert_has(&rig.cli(&["plugins", "accept", "counter"]).await.ok(), &bad);
    rig.publish(rounds(30, 2, 1)).await;
    rig.until_plugin("counter", "dead", 30).await;
    assert_eq!(
        rig.plugin("counter").await["version"],
        bad,
        "an accepted version is not on probation"
    );

    rig.cli(&["plugins", "rollback", "counter"]).await.ok();
    rig.replace("counter", &wasm::edition("counter", 1)).await;
    assert_eq!(rig.plugin("counter").await["error"], Value::Null);
}

#[tokio::test]
async fn a_version_is_kept_if_the_one_before_never_worked() {
    let rig = Rig::with("puppet", "settings.do = [\"reject\"]").await;
    let newer = rig.replace("puppet", &wasm::edition("puppet", 1)).await;
    rig.publish(rounds(30, 0, 1)).await;
    rig.until_plugin("puppet", "dead", 30).await;
    assert_eq!(rig.plugin("puppet").await["version"], newer);
}

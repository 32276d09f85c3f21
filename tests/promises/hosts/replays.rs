//! A replay holds whichever hosts have the keys that it touches.

use rig::*;

use super::hosts;

#[tokio::test]
async fn under_strict_order_a_correction_that_changes_the_key_runs_and_so_does_all_that_follows() {
    const KEYS: u64 = 24;
    let service = hosts(
        2,
        Rig::setup().plugin("puppet", "puppet", "order = 'strict'"),
    )
    .await;
    let rig = &service[0];
    let note = |key: &str, n| scripted(key, n, json!(["note"]));
    rig.publish((0..KEYS).map(|n| scripted(&format!("old{n}"), n, json!(["reject"]))))
        .await;
    rig.until_status("dead", KEYS).await;
    rig.publish((0..KEYS).map(|n| note(&format!("old{n}"), 1)))
        .await;

    for (n, letter) in rig.dead().await.iter().enumerate() {
        let correction = json!({ "ids": [letter["id"]], "event": note(&format!("new{n}"), 1) });
        assert_eq!(
            rig.post("/v1/dead/replay", correction).await.expect(200)["replayed"],
            1
        );
    }
    rig.until_plugin("puppet", "done", 2 * KEYS).await;

    rig.publish((0..KEYS).flat_map(|n| [note(&format!("old{n}"), 2), note(&format!("new{n}"), 2)]))
        .await;
    rig.until_plugin("puppet", "done", 4 * KEYS).await;
    let state = rig.list("/v1/state?plugin=puppet").await;
    assert_eq!(
        state
            .iter()
            .filter(|item| item["value"] == json!([1, 2]))
            .count() as u64,
        2 * KEYS
    );
}

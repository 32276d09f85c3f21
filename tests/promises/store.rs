//! Either store forgets what it should, and no more.

use rig::*;

#[tokio::test]
async fn a_uid_is_forgotten_after_the_window_which_does_not_count_downtime() {
    let rig = Rig::setup().config("retention.dedup = \"3s\"").plugin("counter", "counter", "").start().await;
    let (event, sent_ms) = (event("k", 1), now_ms());
    rig.publish([event.clone()]).await;
    rig.kill();
    until("the window would have passed", async || now_ms() > sent_ms + 4000).await;

    rig.start().await;
    assert_eq!(rig.publish([event.clone()]).await["duplicates"], 1);
    until("it is taken again", async || rig.publish([event.clone()]).await["accepted"] == 1).await;
}

#[tokio::test]
async fn history_and_closed_alerts_are_pruned_and_dead_letters_and_open_alerts_are_not() {
    let rig = Rig::setup().config("retention.history = \"2s\"").plugin("puppet", "puppet", "").start().await;
    let (done, dead) =
        (scripted("k", 1, json!([{ "notice": "said" }, { "alarm": "hot" }])), scripted("k", 2, json!(["reject"])));
    rig.results(json!([done, dead])).await;
    until("the history is gone", async || rig.get(&format!("/v1/events/{}", done["uid"].text())).await.status == 404)
        .await;
    rig.until_alerts("notice", 0).await;
    assert_eq!((rig.alerts("open").await.len(), rig.trace(&dead).await["dead"].list().len()), (1, 1));
    assert_eq!(rig.publish([done]).await["duplicates"], 1);
}

#[tokio::test]
async fn names_may_hold_any_character_and_are_listed_in_the_order_of_their_bytes() {
    let rig = Rig::with("puppet", "").await;
    let names = ["\0", " ", "'; --", "B", "\\x00", "a", "é", "钥匙"];
    let write = |name: &str| {
        scripted(name, 1, json!([{ "set": [name, 1] }, { "alarm": name }])).with("tenant", name).with("uid", name)
    };
    rig.results(Value::from_iter(names.into_iter().rev().map(write))).await;
    let state = rig.list("/v1/state?plugin=puppet&limit=3").await;
    assert!(
        state
            .iter()
            .map(|item| ["tenant", "key", "name"].map(|field| item[field].text()))
            .eq(names.map(|name| [name; 3]))
    );
    assert_eq!(rig.list("/v1/alerts?tenant=%00").await[0]["name"], "\0");
}

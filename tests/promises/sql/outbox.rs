//! What a producer commits to its outbox table arrives once, and nothing else does.

use super::*;
use crate::rounds;

on_both!(a_late_commit_is_sent_and_a_rollback_is_not, kills_lose_and_repeat_no_row);

async fn host(db: &Db) -> Rig {
    create_outbox(db).await;
    Rig::setup().config(&db.config("db", "outbox = \"andon_outbox\"")).plugin("counter", "counter", "").start().await
}

async fn insert(db: &Db, events: impl IntoIterator<Item = Value>) {
    let rows: Vec<_> = events.into_iter().map(|event| format!("('{}')", event.with("uid", Value::Null))).collect();
    db.run(&format!("INSERT INTO andon_outbox (event) VALUES {}", rows.join(","))).await;
}

async fn a_late_commit_is_sent_and_a_rollback_is_not(db: Db) {
    let (rig, late, undone) = (host(&db).await, db.another().await, db.another().await);
    for (open, key) in [(&late, "late"), (&undone, "undone")] {
        open.run("BEGIN").await;
        insert(open, [event(key, 1)]).await;
    }
    for round in 1..=2 {
        insert(&db, [event("early", round), json!({ "no": "id" })]).await;
        rig.until_plugin("counter", "done", round).await;
    }
    undone.run("ROLLBACK").await;
    late.run("COMMIT").await;
    rig.until_plugin("counter", "done", 3).await;
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;

    let keys: Vec<_> = rig.list("/v1/state?plugin=counter").await.iter().map(|item| item["key"].clone()).collect();
    assert_eq!((json!(keys), rig.dead().await.len()), (json!(["early", "late"]), 2));
}

async fn kills_lose_and_repeat_no_row(db: Db) {
    let rig = host(&db).await;
    for round in 0..5 {
        let done = rig.plugin("counter").await["done"].clone();
        insert(&db, rounds(100, 40 * round, 40)).await;
        until("it is at work", async || rig.plugin("counter").await["done"] != done).await;
        rig.crash_and_restart().await;
    }
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
    rig.expect_counts("counter", 100, 200).await;
}

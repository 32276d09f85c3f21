//! What a producer commits to its outbox table arrives once, and nothing else does.

use super::*;
use crate::rounds;

on_both! {
    a_late_commit_is_sent_and_a_rollback_is_not,
    kills_lose_and_repeat_no_row,
    a_bad_row_is_a_dead_letter_and_the_rest_go_on,
    a_missing_right_shows_as_a_stall_until_it_is_granted,
}
on_old_mysql!(
    a_late_commit_is_sent_and_a_rollback_is_not,
    a_large_page_is_deleted_around_an_open_transaction
);

#[tokio::test]
async fn on_mariadb_a_large_page_is_deleted_around_an_open_transaction() {
    a_large_page_is_deleted_around_an_open_transaction(SqlServer::mariadb().database().await).await;
}

async fn host(db: &Db) -> Rig {
    create_outbox(db).await;
    Rig::setup()
        .config(&db.config("db", "outbox = \"andon_outbox\""))
        .plugin("counter", "counter", "")
        .start()
        .await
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

    let keys: Vec<_> = rig
        .list("/v1/state?plugin=counter")
        .await
        .iter()
        .map(|item| item["key"].clone())
        .collect();
    assert_eq!(
        (json!(keys), rig.dead().await.len()),
        (json!(["early", "late"]), 2)
    );
}

async fn kills_lose_and_repeat_no_row(db: Db) {
    let rig = host(&db).await;
    for round in 0..5 {
        let done = rig.plugin("counter").await["done"].clone();
        insert(&db, rounds(100, 40 * round, 40)).await;
        until("it is at work", async || {
            rig.plugin("counter").await["done"] != done
        })
        .await;
        rig.crash_and_restart().await;
    }
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
    rig.expect_counts("counter", 100, 200).await;
}

async fn a_large_page_is_deleted_around_an_open_transaction(db: Db) {
    create_outbox(&db).await;
    let open = db.another().await;
    insert(&db, rounds(100, 0, 12)).await;
    open.run("BEGIN").await;
    insert(&open, [event("never", 1)]).await;
    insert(&db, rounds(100, 12, 12)).await;

    let setup = Rig::setup().config(&db.config("db", "outbox = \"andon_outbox\""));
    let rig = setup.plugin("counter", "counter", "").start().await;
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
    rig.expect_counts("counter", 100, 24).await;
}

async fn a_bad_row_is_a_dead_letter_and_the_rest_go_on(db: Db) {
    db.run("CREATE TABLE box (id BIGINT PRIMARY KEY, uid VARCHAR(300), event TEXT)")
        .await;
    let no_uid = event("k", 0).with("uid", Value::Null);
    let own_uid = event("k", 1);
    db.run(&format!(
        "INSERT INTO box VALUES (1, 'a', '{no_uid}'), (2, NULL, '{no_uid}'), (3, 'c', NULL), (4, 'd', 'not JSON'),
         (5, NULL, '{own_uid}')"
    ))
    .await;
    let rig = Rig::setup()
        .config(&db.config("db", "outbox = \"box\""))
        .plugin("counter", "counter", "")
        .start()
        .await;

    db.until("SELECT count(*) FROM box", &["0"]).await;
    rig.expect_counts("counter", 1, 2).await;
    let dead = rig.dead().await;
    assert_eq!(dead.len(), 3);
    for (letter, words) in dead.iter().zip(["uid is NULL", "event is NULL", "JSON"]) {
        assert_eq!(letter["cause"], "unreadable");
        assert_has(letter["reason"].text(), words);
    }
}

async fn a_missing_right_shows_as_a_stall_until_it_is_granted(db: Db) {
    const WHAT: &str = "the outbox andon_outbox in db";
    create_outbox(&db).await;
    insert(&db, [event("k", 0), json!({ "no": "id" })]).await;
    let (user, url) = create_user(&db).await;
    db.run(&format!("GRANT SELECT ON andon_outbox TO {user}"))
        .await;
    let config = format!("sql.db = {{ url = {url:?}, outbox = \"andon_outbox\" }}");
    let rig = Rig::setup()
        .config(&config)
        .plugin("counter", "counter", "")
        .start()
        .await;
    until_stalled(&rig, WHAT, "cannot delete").await;

    db.run(&format!("GRANT DELETE ON andon_outbox TO {user}"))
        .await;
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
    until_nothing_is_stalled(&rig).await;

    db.run(&format!("REVOKE SELECT ON andon_outbox FROM {user}"))
        .await;
    insert(&db, [event("k", 1)]).await;
    until_stalled(&rig, WHAT, "cannot read").await;
    db.run(&format!("GRANT SELECT ON andon_outbox TO {user}"))
        .await;
    rig.expect_counts("counter", 1, 2).await;
    assert_eq!(rig.dead().await.len(), 1);
}

#[tokio::test]
async fn a_delete_that_silently_does_nothing_shows_as_a_stall_and_repeats_no_dead_letter() {
    let db = SqlServer::postgres().database().await;
    let rig = host(&db).await;
    db.run("CREATE RULE keep AS ON DELETE TO andon_outbox DO INSTEAD NOTHING")
        .await;
    insert(&db, [event("k", 0), json!({ "no": "id" })]).await;
    until_stalled(
        &rig,
        "the outbox andon_outbox in db",
        "DELETE leaves its rows in place",
    )
    .await;

    db.run("DROP RULE keep ON andon_outbox").await;
    db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
    rig.expect_counts("counter", 1, 1).await;
    assert_eq!(rig.dead().await.len(), 1);
}

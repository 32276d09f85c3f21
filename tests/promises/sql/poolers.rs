//! Through PgBouncer, statements do what they say, and leave nothing behind for its other clients.

use super::*;
use crate::rounds;

const LEFT_BEHIND: &str = "SELECT current_setting('statement_timeout'),
    current_setting('idle_in_transaction_session_timeout'), (SELECT count(*) FROM pg_prepared_statements)";

/// A database whose `url` leads through a pooler, while its own connection is direct.
async fn pooled(mode: &str, sessions: usize) -> (Db, PgBouncer) {
    let mut db = SqlServer::postgres().database().await;
    let pooler = PgBouncer::start(SqlServer::postgres(), mode, sessions);
    db.url = db.url_at(&pooler.address);
    (db, pooler)
}

fn inserts(table: &str) -> impl Iterator<Item = Value> {
    let statement = format!("INSERT INTO {table} VALUES (?)");
    (0..100).map(move |n| {
        scripted(
            &format!("k{n}"),
            0,
            json!([{ "sql": ["db", statement, [{ "int": n }]] }]),
        )
    })
}

async fn rows_land_in_their_own_table_across_a_restart(mode: &str, sessions: usize) {
    let (db, _pooler) = pooled(mode, sessions).await;
    db.run("CREATE TABLE a (n INT); CREATE TABLE b (n INT)")
        .await;
    let rig = clerk(&db, "", "retry = []").await;
    for table in ["a", "b"] {
        rig.publish(inserts(table)).await;
        rig.until_quiet().await;
        rig.crash_and_restart().await;
    }
    assert_eq!(
        db.run("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)")
            .await,
        ["100 100"]
    );
    assert_eq!(rig.plugin("clerk").await["done"], 200);
}

#[tokio::test]
async fn in_transaction_mode_rows_land_in_their_own_table_across_a_restart() {
    rows_land_in_their_own_table_across_a_restart("transaction", 3).await;
}

#[tokio::test]
async fn in_session_mode_rows_land_in_their_own_table_across_a_restart() {
    rows_land_in_their_own_table_across_a_restart("session", 20).await;
}

#[tokio::test]
async fn timeouts_hold_for_a_call_and_nothing_reaches_the_next_client() {
    let (db, _pooler) = pooled("transaction", 1).await;
    db.run("CREATE TYPE mood AS ENUM ('calm'); CREATE TYPE size AS ENUM ('small'); CREATE TABLE t (m mood)").await;
    let neighbour = db.another().await;
    let rig = clerk(&db, "", "retry = []").await;
    // The driver prepares statements of its own to look up each enum.
    let with_enum =
        json!({ "sql": ["db", "INSERT INTO t VALUES (?) RETURNING m", [{ "text": "calm" }]] });

    for (script, answer) in [
        (
            json!([sql("SELECT current_setting('statement_timeout') AS x")]),
            r#"[{"x":"5s"}]"#,
        ),
        (json!([with_enum]), r#"[{"m":"calm"}]"#),
        (
            json!([with_enum, sql("SELECT 'small'::size AS s")]),
            r#"[{"s":"small"}]"#,
        ),
    ] {
        rig.expect("done", scripted("k", 0, script)).await;
        assert_eq!(rig.state("clerk", "k", "answer").await, answer);
        assert_eq!(neighbour.run(LEFT_BEHIND).await, ["0 0 0"]);
    }
    for script in [
        json!([sql("SELECT 1 / 0")]),
        json!([with_enum, "retry"]),
        json!([with_enum, sql("SELECT nonsense")]),
    ] {
        rig.expect("dead", scripted("k", 0, script)).await;
        assert_eq!(neighbour.run(LEFT_BEHIND).await, ["0 0 0"]);
    }
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["2"]);
}

#[tokio::test]
async fn statements_that_another_client_has_left_behind_are_neither_run_nor_removed() {
    let (db, _pooler) = pooled("transaction", 1).await;
    db.run("CREATE TABLE a (n INT); CREATE TABLE b (n INT)")
        .await;
    let neighbour = db.another().await;
    let names = (0..500).map(|n| format!("PREPARE s{n} (int) AS INSERT INTO a VALUES ($1);"));
    neighbour.run(&names.collect::<String>()).await;

    let rig = clerk(&db, "", "retry = []").await;
    rig.publish(inserts("b")).await;
    rig.until_quiet().await;
    assert_eq!(
        db.run("SELECT (SELECT count(*) FROM a), (SELECT count(*) FROM b)")
            .await,
        ["0 100"]
    );
    assert_eq!(neighbour.run(LEFT_BEHIND).await, ["0 0 500"]);
}

#[tokio::test]
async fn an_outbox_is_read_in_every_mode() {
    for (mode, sessions) in [("session", 3), ("transaction", 1), ("statement", 1)] {
        let (db, _pooler) = pooled(mode, sessions).await;
        create_outbox(&db).await;
        let setup = Rig::setup().config(&db.config("db", "outbox = \"andon_outbox\""));
        let rig = setup.plugin("counter", "counter", "").start().await;
        for round in 0..2 {
            insert(&db, rounds(20, round, 1)).await;
            db.until("SELECT count(*) FROM andon_outbox", &["0"]).await;
            assert_eq!(
                db.another().await.run(LEFT_BEHIND).await,
                ["0 0 0"],
                "{mode}"
            );
            rig.crash_and_restart().await;
        }
        rig.expect_counts("counter", 20, 2).await;
    }
}

#[tokio::test]
async fn in_statement_mode_a_call_fails_with_the_reason_and_changes_nothing() {
    let (db, _pooler) = pooled("statement", 1).await;
    db.run("CREATE TABLE t (n INT)").await;
    let rig = clerk(&db, "", "retry = []").await;
    let reason = rig
        .expect(
            "dead",
            scripted("k", 0, json!([sql("INSERT INTO t VALUES (1)")])),
        )
        .await;
    assert_has(&reason, "statement pooling mode");
    assert_eq!(db.run("SELECT count(*) FROM t").await, ["0"]);
    assert_eq!(db.another().await.run(LEFT_BEHIND).await, ["0 0 0"]);
}

//! A call that can never commit becomes a dead letter, and calls never wait for each other for ever.

use super::*;

#[tokio::test]
async fn what_is_past_max_allowed_packet_is_a_dead_letter_that_names_it() {
    let db = SqlServer::mariadb().database().await;
    db.run("CREATE TABLE t (n INT)").await;
    let setup = Rig::setup()
        .config("limits.event = \"4MiB\"")
        .config(&db.config("db", ""));
    let rig = setup
        .plugin("clerk", "clerk", "allow_sql = \"db\"")
        .start()
        .await;
    let insert = sql("INSERT INTO t VALUES (1)");

    let large_effects = json!([insert, { "set_large": 3_000_000 }]);
    let large_parameter =
        json!([insert, { "sql": ["db", "SELECT length(?)", [{ "text": "x".repeat(2_000_000) }]] }]);
    for script in [large_effects, large_parameter] {
        assert_has(
            &rig.expect("dead", scripted("k", 0, script)).await,
            "max_allowed_packet is 1.0 MiB",
        );
    }
    // More than half of the limit, so that it would not fit in hex.
    rig.expect(
        "done",
        scripted("k", 0, json!([insert, { "set_large": 900_000 }])),
    )
    .await;
    assert_eq!(db.run("SELECT n FROM t").await, ["1"]);
}

#[tokio::test]
async fn a_commit_that_always_loses_its_connection_spends_attempts() {
    let db = SqlServer::postgres().database().await;
    db.run(
        "CREATE TABLE t (n INT);
         CREATE FUNCTION hang_up() RETURNS trigger LANGUAGE plpgsql AS
         $$ BEGIN PERFORM pg_terminate_backend(pg_backend_pid()), pg_sleep(1); RETURN NULL; END $$;
         CREATE CONSTRAINT TRIGGER hang_up AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW WHEN (NEW.n = 1)
         EXECUTE FUNCTION hang_up()",
    )
    .await;
    let rig = clerk(&db, "", "retry = [\"100ms\"]").await;
    rig.publish(
        [1, 2].map(|n| scripted("k", n, json!([sql(&format!("INSERT INTO t VALUES ({n})"))]))),
    )
    .await;

    rig.until_plugin("clerk", "done", 1).await;
    assert_has(
        rig.dead().await[0]["reason"].text(),
        "the connection to db was lost in the commit",
    );
    assert_eq!(db.run("SELECT n FROM t").await, ["2"]);
}

#[tokio::test]
async fn a_call_with_the_only_connection_and_one_with_the_last_memory_both_finish() {
    let db = SqlServer::postgres().database().await;
    let web = Web::start().await;
    let setup = Rig::setup()
        .config("limits.memory = \"32MiB\"")
        .config(&db.config("db", "pool = 1"));
    let plugin = format!(
        "allow_sql = \"db\"\nmemory = \"32MiB\"\nretry = []\ntimeout = \"30s\"\n{}",
        web.grant()
    );
    let rig = setup.plugin("clerk", "clerk", &plugin).start().await;

    // The plugin's share is half of the memory.
    let (connect, allocate, meet) = (
        sql("SELECT 1"),
        json!({ "allocate": 20 }),
        web.call("/gate"),
    );
    rig.publish([scripted("a", 0, json!([connect, meet, allocate]))])
        .await;
    until("one holds the connection", async || web.hits() == 1).await;
    rig.publish([scripted("b", 0, json!([allocate, meet, connect]))])
        .await;
    until("the other holds the memory", async || web.hits() == 2).await;
    web.open_gate();
    rig.until_plugin("clerk", "done", 2).await;
}

//! A call that committed in one of two databases and then died changes that one once, however it is replayed.

use super::*;

/// Refuses a commit while `ready` is empty, which is after the other database has committed.
const REFUSE: &str = "
    CREATE TABLE ready (n INT);
    CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
    $$ BEGIN IF NOT EXISTS (SELECT FROM ready) THEN RAISE 'not ready'; END IF; RETURN NULL; END $$;
    CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()";

#[tokio::test]
async fn the_first_database_is_changed_once() {
    changed_once(Rig::setup().on_sqlite(), "").await;
}

#[tokio::test]
async fn the_first_database_is_changed_once_in_strict_order() {
    changed_once(Rig::setup().on_sqlite(), "order = \"strict\"").await;
}

#[tokio::test]
async fn the_first_database_is_changed_once_with_a_shared_store() {
    changed_once(Rig::setup().on(&SqlServer::postgres().store_url()), "").await;
}

async fn changed_once(setup: Setup, order: &str) {
    let (first, second) = (
        SqlServer::postgres().database().await,
        SqlServer::postgres().database().await,
    );
    first.run("CREATE TABLE t (n INT)").await;
    second
        .run(&format!(
            "CREATE TABLE t (n INT); CREATE TABLE plain (n INT); {REFUSE}"
        ))
        .await;
    let plugin = format!("allow_sql = [\"db\", \"other\"]\nretry = []\nbreaker = 0\n{order}");
    let setup = setup
        .config(&first.config("db", ""))
        .config(&second.config("other", ""));
    let rig = setup.plugin("clerk", "clerk", &plugin).start().await;
    let call = |key: &str, n: u64, table: &str| {
        let in_second =
            json!({ "sql": ["other", format!("INSERT INTO {table} VALUES ({n})"), []] });
        scripted(
            key,
            0,
            json!([sql(&format!("INSERT INTO t VALUES ({n})")), in_second]),
        )
    };
    let replay = async || {
        assert_eq!(
            rig.post("/v1/dead/replay", json!({ "all": true }))
                .await
                .expect(200)["replayed"],
            1
        );
        rig.until_quiet().await;
    };
    // Makes every record days old, and waits until a sweep has left only so many.
    let sweep_to = async |count: &str| {
        first
            .run("UPDATE andon_calls SET at_ms = at_ms - 864000000")
            .await;
        first
            .until("SELECT count(*) FROM andon_calls", &[count])
            .await;
    };

    assert_has(
        &rig.expect("dead", call("k", 1, "t")).await,
        "other did not commit",
    );
    for _ in 0..3 {
        replay().await;
    }
    // The record of a call that succeeds shows when the sweep has run.
    rig.expect("done", call("fine", 2, "plain")).await;
    assert_eq!(first.run("SELECT n FROM t ORDER BY n").await, ["1", "2"]);
    sweep_to("1").await;

    second.run("INSERT INTO ready VALUES (1)").await;
    replay().await;
    assert_eq!(first.run("SELECT n FROM t ORDER BY n").await, ["1", "2"]);
    assert_eq!(second.run("SELECT n FROM t").await, ["1"]);
    assert_eq!(rig.state("clerk", "k", "calls").await, 1);
    sweep_to("0").await;
}

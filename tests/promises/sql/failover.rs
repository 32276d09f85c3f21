//! After a failover that leaves the old server up and read-only, calls and outboxes move to the new one.

use super::*;

#[tokio::test]
async fn calls_and_the_outbox_follow_on_postgres() {
    let demote = [
        "ALTER SYSTEM SET default_transaction_read_only = on",
        "SELECT pg_reload_conf()",
    ];
    calls_and_the_outbox_follow(&SqlServer::own_postgres(), SqlServer::postgres(), &demote).await;
}

#[tokio::test]
async fn calls_and_the_outbox_follow_on_mysql() {
    let demote = ["SET GLOBAL super_read_only = ON"];
    calls_and_the_outbox_follow(&SqlServer::own_old_mysql(), SqlServer::old_mysql(), &demote).await;
}

async fn calls_and_the_outbox_follow(
    old_server: &SqlServer,
    new_server: &SqlServer,
    demote: &[&str],
) {
    let old = old_server.database().await;
    let new = new_server.database_named(old.name()).await;
    for db in [&old, &new] {
        db.run("CREATE TABLE t (n INT)").await;
        create_outbox(db).await;
    }
    // One database has a name that is moved. The other lists a server that is down, and then both of these.
    let name = Forwarder::to(old_server.port).await;
    let list = format!(
        "127.0.0.1:{},127.0.0.1:{},127.0.0.1:{}",
        free_port(),
        old_server.port,
        new_server.port
    );
    let config = format!(
        "sql.db = {{ url = {:?}, outbox = \"andon_outbox\" }}",
        old.url_at(&name.address)
    );
    let setup =
        Rig::setup()
            .config(&config)
            .plugin("clerk", "clerk", "allow_sql = \"db\"\nretry = []");
    let moved = setup.start().await;
    // It reads first, so the refusal comes in the middle of its transaction.
    let script = || json!([sql("SELECT 1"), sql("INSERT INTO t VALUES (1)")]);
    moved
        .publish((0..16).map(|n| scripted(&format!("k{n}"), 0, script())))
        .await;
    moved.until_plugin("clerk", "done", 16).await;

    name.point_at(new_server.port);
    for statement in demote {
        old.run(statement).await;
    }
    let read_only = if old.is_postgres() {
        "SELECT current_setting('transaction_read_only')::bool::int"
    } else {
        "SELECT @@read_only"
    };
    old.until(read_only, &["1"]).await;
    // Only the call that finds out may fail, however many connections were idle.
    let first = moved.results(scripted("k", 0, script())).await;
    let first_rows = usize::from(first[0]["outcome"] == "done");
    for _ in 0..3 {
        moved.expect("done", scripted("k", 0, script())).await;
    }
    insert(&new, [scripted("k", 0, script())]).await;
    new.until("SELECT count(*) FROM t", &[&(first_rows + 4).to_string()])
        .await;
    until_nothing_is_stalled(&moved).await;

    let setup = Rig::setup().config(&format!("sql.db.url = {:?}", old.url_at(&list)));
    let listed = setup
        .plugin("clerk", "clerk", "allow_sql = \"db\"\nretry = []")
        .start()
        .await;
    listed.expect("done", scripted("k", 0, script())).await;
    assert_eq!(new.run("SELECT n FROM t").await.len(), first_rows + 5);
    assert_eq!(old.run("SELECT n FROM t").await.len(), 16);
}

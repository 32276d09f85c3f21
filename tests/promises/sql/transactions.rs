//! A call's statements take effect once if it succeeds, and not at all if it fails.

use std::any::Any;

use super::*;

on_both! {
    only_a_call_that_succeeds_commits,
    a_crash_between_the_two_commits_repeats_no_sql_and_loses_no_emit,
    a_deadlock_is_a_retry,
    rows_time_and_grants_are_capped,
}
on_old_mysql!(
    only_a_call_that_succeeds_commits,
    a_crash_between_the_two_commits_repeats_no_sql_and_loses_no_emit
);

async fn only_a_call_that_succeeds_commits(db: Db) {
    db.run("CREATE TABLE t (n INT PRIMARY KEY)").await;
    let rig = clerk(&db, "pool = 1", "retry = []").await;
    rig.expect(
        "done",
        scripted("k", 0, json!([sql("INSERT INTO t VALUES (1)")])),
    )
    .await;
    for (end, reason) in [
        (json!("retry"), "not now"),
        (json!("panic"), "the ledger is gone"),
        (sql("INSERT INTO t VALUES (1)"), "SQLSTATE 23"),
        (
            json!({ "careless": ["db", "SELECT nonsense"] }),
            "a statement failed, so nothing was committed",
        ),
        (sql("COMMIT"), "a statement begins with one of"),
        (sql("SELECT 1; COMMIT"), "SQLSTATE 42"),
    ] {
        assert_has(
            &rig.expect(
                "dead",
                scripted("k", 0, json!([sql("INSERT INTO t VALUES (2)"), end])),
            )
            .await,
            reason,
        );
    }
    rig.expect(
        "done",
        scripted("k", 0, json!([sql("INSERT INTO t VALUES (3)")])),
    )
    .await;
    assert_eq!(db.run("SELECT n FROM t ORDER BY n").await, ["1", "3"]);
    assert_eq!(rig.dead().await[2]["cause"], "reject");
}

/// Has the call commit its SQL while the store cannot be written, and then kills the host.
async fn crash_between_commits(rig: &Rig, web: &Web, script: Value, committed: impl AsyncFnOnce()) {
    rig.publish([scripted("k", 0, script)]).await;
    until("the call is at the gate", async || web.hits() == 1).await;
    let _lock: Box<dyn Any> = match &rig.store {
        Some(url) => {
            let store = Db::connect(url.clone()).await;
            store
                .run("BEGIN; LOCK andon_andon.progress IN EXCLUSIVE MODE")
                .await;
            Box::new(store)
        }
        None => {
            let store = rusqlite::Connection::open(rig.path("data/andon.db")).unwrap();
            store.execute_batch("BEGIN IMMEDIATE").unwrap();
            Box::new(store)
        }
    };
    web.open_gate();
    committed().await;
    assert_eq!(rig.plugin("clerk").await["done"], 0);
    rig.kill();
}

async fn a_crash_between_the_two_commits_repeats_no_sql_and_loses_no_emit(db: Db) {
    db.run("CREATE TABLE t (n INT)").await;
    let web = Web::start().await;
    let rig = clerk(&db, "", &web.grant()).await;
    let script = json!([sql("INSERT INTO t VALUES (1)"), web.call("/gate"), "emit"]);
    crash_between_commits(&rig, &web, script, async || {
        db.until("SELECT n FROM t", &["1"]).await
    })
    .await;

    rig.start().await;
    rig.until_state("clerk", "k", "calls", json!(2)).await;
    assert_eq!((db.run("SELECT n FROM t").await.len(), web.hits()), (1, 1));
    // Beside a shared store it is kept for ten minutes.
    db.until(
        "SELECT count(*) FROM andon_calls",
        &[if on_postgres() { "1" } else { "0" }],
    )
    .await;
}

#[tokio::test]
async fn with_two_databases_each_takes_the_call_once() {
    let (first, second) = (
        SqlServer::mysql().database().await,
        SqlServer::postgres().database().await,
    );
    first.run("CREATE TABLE t (n INT)").await;
    // Checked only at the commit, which is after the first database's.
    second
        .run("CREATE TABLE t (n INT); CREATE TABLE ready (n INT)")
        .await;
    second
        .run(
            "CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
             $$ BEGIN IF NOT EXISTS (SELECT FROM ready) THEN RAISE 'not ready'; END IF; RETURN NULL; END $$;
             CREATE CONSTRAINT TRIGGER refuse AFTER INSERT ON t INITIALLY DEFERRED FOR EACH ROW EXECUTE FUNCTION refuse()",
        )
        .await;
    let setup = Rig::setup()
        .config(&first.config("db", ""))
        .config(&second.config("other", ""));
    let rig = setup
        .plugin(
            "clerk",
            "clerk",
            "allow_sql = [\"db\", \"other\"]\nretry = [\"1s\", \"1s\", \"1s\"]",
        )
        .start()
        .await;

    let script = json!([sql("INSERT INTO t VALUES (1)"), { "sql": ["other", "INSERT INTO t VALUES (2)", []] }, "emit"]);
    assert_has(
        &rig.expect("waiting", scripted("k", 0, script)).await,
        "other did not commit: not ready",
    );
    second.run("INSERT INTO ready VALUES (1)").await;
    rig.until_state("clerk", "k", "calls", json!(2)).await;
    assert_eq!(
        [
            first.run("SELECT n FROM t").await,
            second.run("SELECT n FROM t").await
        ],
        [["1"], ["2"]]
    );
}

async fn a_deadlock_is_a_retry(db: Db) {
    db.run("CREATE TABLE t (id INT PRIMARY KEY, n INT); INSERT INTO t VALUES (1, 0), (2, 0)")
        .await;
    let web = Web::start().await;
    let rig = clerk(&db, "", &web.grant()).await;
    let add = |id| sql(&format!("UPDATE t SET n = n + 1 WHERE id = {id}"));
    rig.publish([(1, 2), (2, 1)].map(|(one, other)| {
        scripted(
            &format!("k{one}"),
            0,
            json!([add(one), web.call("/gate"), add(other)]),
        )
    }))
    .await;
    until("each holds a row", async || web.hits() == 2).await;
    web.open_gate();
    rig.until_plugin("clerk", "done", 2).await;
    assert_eq!(
        (db.run("SELECT n FROM t").await, rig.logged("eadlock")),
        (vec!["2".to_owned(); 2], 1)
    );
}

#[tokio::test]
async fn a_lost_connection_is_a_retry_and_a_restart_in_between_calls_costs_nothing() {
    let (server, web) = (SqlServer::own_postgres(), Web::start().await);
    let db = server.database().await;
    db.run("CREATE TABLE t (n INT)").await;
    let rig = clerk(
        &db,
        "",
        &format!("{}retry = [\"1s\", \"1s\", \"1s\", \"1s\"]", web.grant()),
    )
    .await;
    let cut_off = "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE application_name = 'andon'";
    let insert = sql("INSERT INTO t VALUES (1)");

    rig.publish([scripted("k", 0, json!([insert, web.call("/gate"), insert]))])
        .await;
    until("the call is at the gate", async || web.hits() == 1).await;
    db.run(cut_off).await;
    web.open_gate();
    rig.until_plugin("clerk", "done", 1).await;

    server.kill();
    assert_has(
        &rig.expect("waiting", scripted("k", 0, json!([insert])))
            .await,
        "cannot connect to 127.0.0.1",
    );
    server.start();
    rig.until_plugin("clerk", "done", 2).await;
    let db = db.another().await;
    db.run(cut_off).await;
    rig.expect("done", scripted("k", 0, json!([insert]))).await;
    assert_eq!(
        (db.run("SELECT n FROM t").await.len(), rig.logged(PASSWORD)),
        (4, 0)
    );
}

async fn rows_time_and_grants_are_capped(db: Db) {
    db.run("CREATE TABLE t (n INT); INSERT INTO t VALUES (1), (2), (3)")
        .await;
    let rig = clerk(
        &db,
        "max_rows = 2\npool = 1",
        "timeout = \"1s\"\nretry = []",
    )
    .await;
    let sleep = if db.is_postgres() {
        "SELECT pg_sleep(50)"
    } else {
        "SELECT sleep(50), sleep(50)"
    };
    for (act, reason) in [
        (sql("SELECT n FROM t"), "more than 2 rows"),
        (
            sql("SELECT repeat('x', 5000000) FROM t LIMIT 2"),
            "larger than 8.0 MiB",
        ),
        (sql(sleep), "time"),
        (sql("SELECT ?"), "1 placeholders, and 0 parameters"),
        (
            json!({ "sql": ["other", "SELECT 1", []] }),
            "other is not in this plugin's allow_sql",
        ),
    ] {
        assert_has(
            &rig.expect(
                "dead",
                scripted("k", 0, json!([sql("DELETE FROM t WHERE n = 0"), act])),
            )
            .await,
            reason,
        );
    }
    rig.expect("done", scripted("k", 0, json!([sql("UPDATE t SET n = 0")])))
        .await;
}

#[tokio::test]
async fn tls_verifies_the_server() {
    for server in [SqlServer::postgres(), SqlServer::mysql()] {
        let mut db = server.database().await;
        db.url += "?sslmode=require";
        let rig = clerk(&db, "", "retry = []").await;
        assert_has(
            &rig.expect("dead", scripted("k", 0, json!([sql("SELECT 1")])))
                .await,
            "UnknownIssuer",
        );
        rig.edit_config(
            "require",
            &format!("require&sslrootcert={}", server.ca_file().display()),
        )
        .await;
        until("it connects", async || {
            rig.results(scripted("k", 0, json!([sql("SELECT 1")])))
                .await[0]["outcome"]
                == "done"
        })
        .await;
    }
}

#[tokio::test]
async fn a_remote_host_needs_tls_wherever_the_url_names_it() {
    let server = SqlServer::postgres();
    let db = server.database().await;
    // In capitals the name still leads to loopback, and is not one that Andon knows to be local.
    let url = format!(
        "postgres:///{}?host=LOCALHOST&port={}&user=root&password={PASSWORD}",
        db.name(),
        server.port
    );
    let trusted = format!("{url}&sslrootcert={}", server.ca_file().display());
    let config = format!("sql.db.url = {trusted:?}\nsql.unknown.url = {url:?}");
    let setup = Rig::setup().config(&config).plugin(
        "clerk",
        "clerk",
        "allow_sql = [\"db\", \"unknown\"]\nretry = []",
    );
    let rig = setup.start().await;

    rig.expect(
        "done",
        scripted(
            "k",
            0,
            json!([sql(
                "SELECT ssl FROM pg_stat_ssl WHERE pid = pg_backend_pid()"
            )]),
        ),
    )
    .await;
    assert_eq!(rig.state("clerk", "k", "answer").await, r#"[{"ssl":true}]"#);
    let unverified = scripted("k", 0, json!([{ "sql": ["unknown", "SELECT 1", []] }]));
    assert_has(&rig.expect("dead", unverified).await, "UnknownIssuer");
}

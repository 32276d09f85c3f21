//! `andon_calls` is swept whatever the host's clock says, and a sweep that cannot be done shows.

use super::*;

on_both!(a_sweep_that_may_not_delete_shows_as_a_stall_until_it_may);

async fn a_sweep_that_may_not_delete_shows_as_a_stall_until_it_may(db: Db) {
    let blob = if db.is_postgres() {
        "BYTEA"
    } else {
        "LONGBLOB"
    };
    let page = read_source("docs/databases.md");
    let columns = page
        .split_once("CREATE TABLE andon_calls")
        .unwrap()
        .1
        .split_once(';')
        .unwrap()
        .0;
    db.run(&format!(
        "CREATE TABLE t (n INT); CREATE TABLE andon_calls {}",
        columns.replace("BYTEA", blob)
    ))
    .await;
    let (user, url) = create_user(&db).await;
    db.run(&format!(
        "GRANT INSERT ON t TO {user}; GRANT SELECT, INSERT ON andon_calls TO {user}"
    ))
    .await;
    let setup = Rig::setup().config(&format!("sql.db.url = {url:?}"));
    let rig = setup
        .plugin("clerk", "clerk", "allow_sql = \"db\"")
        .start()
        .await;

    rig.expect(
        "done",
        scripted("k", 0, json!([sql("INSERT INTO t VALUES (1)")])),
    )
    .await;
    db.run("UPDATE andon_calls SET at_ms = 0").await;
    until_stalled(&rig, "the sweep of andon_calls in db", "denied").await;
    db.run(&format!("GRANT DELETE ON andon_calls TO {user}"))
        .await;
    db.until("SELECT count(*) FROM andon_calls", &["0"]).await;
    until_nothing_is_stalled(&rig).await;
}

/// With a shared store a record must outlast any transaction that a frozen host has open.
#[tokio::test]
async fn a_record_is_kept_for_its_time_though_the_hosts_clock_jumps_a_day_ahead() {
    let db = SqlServer::postgres().database().await;
    db.run("CREATE TABLE t (n INT)").await;
    let clock = format!(
        "export LD_PRELOAD={} FAKETIME_TIMESTAMP_FILE=$PWD/clock FAKETIME_NO_CACHE=1 DONT_FAKE_MONOTONIC=1",
        provided("ANDON_TEST_FAKETIME").display()
    );
    let setup = Rig::setup()
        .on(&SqlServer::postgres().store_url())
        .under(&clock)
        .config(&db.config("db", ""));
    let rig = setup
        .plugin("clerk", "clerk", "allow_sql = \"db\"")
        .lay_out();
    let set_clock = |offset: &str| {
        std::fs::write(rig.path("clock.new"), offset).unwrap();
        std::fs::rename(rig.path("clock.new"), rig.path("clock")).unwrap();
    };
    set_clock("+0");
    rig.start().await;
    for _ in 0..2 {
        rig.expect(
            "done",
            scripted("k", 0, json!([sql("INSERT INTO t VALUES (1)")])),
        )
        .await;
    }

    set_clock("+1d");
    // One record really is old, and shows when the sweep has run.
    db.run("UPDATE andon_calls SET at_ms = 0 WHERE seq = (SELECT min(seq) FROM andon_calls)")
        .await;
    db.until("SELECT count(*) FROM andon_calls WHERE at_ms = 0", &["0"])
        .await;
    assert_eq!(db.run("SELECT count(*) FROM andon_calls").await, ["1"]);
}

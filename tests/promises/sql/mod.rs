//! SQL in plugins and producers' outboxes, on real PostgreSQL and MySQL servers.

use rig::*;

/// Runs each of these functions as a test on a new database of either kind.
macro_rules! on_both {
    ($($test:ident),* $(,)?) => {$(
        mod $test {
            #[tokio::test]
            async fn postgres() {
                super::$test(rig::SqlServer::postgres().database().await).await;
            }

            #[tokio::test]
            async fn mysql() {
                super::$test(rig::SqlServer::mysql().database().await).await;
            }
        }
    )*};
}

/// The same on MySQL 5.7.
macro_rules! on_old_mysql {
    ($($test:ident),* $(,)?) => {
        mod on_mysql_5_7 {$(
            #[tokio::test]
            async fn $test() {
                super::$test(rig::SqlServer::old_mysql().database().await).await;
            }
        )*}
    };
}

mod examples;
mod failover;
mod limits;
mod outbox;
mod poolers;
mod replays;
mod sweep;
mod transactions;
mod values;

/// A host whose clerk may use `db`, with these further lines for the database and the plugin.
async fn clerk(db: &Db, database: &str, plugin: &str) -> Rig {
    let plugin = format!("allow_sql = \"db\"\n{plugin}");
    Rig::setup()
        .config(&db.config("db", database))
        .plugin("clerk", "clerk", &plugin)
        .start()
        .await
}

fn sql(statement: &str) -> Value {
    json!({ "sql": ["db", statement, []] })
}

/// Creates the outbox as the manual has it.
async fn create_outbox(db: &Db) {
    let heading = match db.run("SELECT version()").await.concat() {
        _ if db.is_postgres() => "-- PostgreSQL",
        version if version.starts_with("5.7") => "-- MySQL 5.7",
        _ => "-- MySQL",
    };
    let page = read_source("docs/databases.md");
    let below_heading = page
        .split_once(heading)
        .unwrap()
        .1
        .split_once('\n')
        .unwrap()
        .1;
    let end = below_heading.find(";\n\n").unwrap();
    db.run(&below_heading[..end]).await;
}

/// Inserts rows that leave their uid to the table.
async fn insert(db: &Db, events: impl IntoIterator<Item = Value>) {
    let rows: Vec<_> = events
        .into_iter()
        .map(|event| format!("('{}')", event.with("uid", Value::Null)))
        .collect();
    db.run(&format!(
        "INSERT INTO andon_outbox (event) VALUES {}",
        rows.join(",")
    ))
    .await;
}

/// Creates a user with no rights, and returns it with the database's URL for it.
async fn create_user(db: &Db) -> (String, String) {
    let user = format!("u{}", db.name());
    let identified = if db.is_postgres() {
        "PASSWORD"
    } else {
        "IDENTIFIED BY"
    };
    db.run(&format!("CREATE USER {user} {identified} '{PASSWORD}'"))
        .await;
    let url = db.url.replace("root:", &format!("{user}:"));
    (user, url)
}

/// Waits until this work is stalled for a reason that has these words.
async fn until_stalled(rig: &Rig, what: &str, words: &str) {
    let matches = |stall: &Value| stall["what"] == what && stall["reason"].text().contains(words);
    until(&format!("{what} is stalled by {words:?}"), async || {
        rig.status().await["stalled"]
            .as_array()
            .is_some_and(|stalls| stalls.iter().any(matches))
    })
    .await;
}

async fn until_nothing_is_stalled(rig: &Rig) {
    until("nothing is stalled", async || {
        rig.status().await["stalled"]
            .as_array()
            .is_none_or(Vec::is_empty)
    })
    .await;
}

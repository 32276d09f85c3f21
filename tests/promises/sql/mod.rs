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

mod examples;
mod outbox;
mod transactions;
mod values;

/// A host whose clerk may use `db`, with these further lines for the database and the plugin.
async fn clerk(db: &Db, database: &str, plugin: &str) -> Rig {
    let plugin = format!("allow_sql = \"db\"\n{plugin}");
    Rig::setup().config(&db.config("db", database)).plugin("clerk", "clerk", &plugin).start().await
}

fn sql(statement: &str) -> Value {
    json!({ "sql": ["db", statement, []] })
}

/// Creates the outbox as the manual has it.
async fn create_outbox(db: &Db) {
    let (page, kind) = (read_source("docs/databases.md"), if db.is_postgres() { "-- PostgreSQL" } else { "-- MySQL" });
    db.run(page.split_once(kind).unwrap().1.split_once('\n').unwrap().1.split_once(';').unwrap().0).await;
}

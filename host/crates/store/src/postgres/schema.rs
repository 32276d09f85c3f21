//! Creates a service's schema, and brings it up to this version.

use anyhow::{Context, Result, ensure};
use tokio_postgres::Client;

/// A store's version is the number of these that it has been through. A released one is never
/// edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/001_initial.sql")];

/// Must be called within a transaction. The lock that it takes keeps other hosts out until that
/// ends.
pub(super) async fn lock_and_migrate(client: &Client, schema: &str) -> Result<()> {
    client
        .execute("SELECT pg_advisory_xact_lock(hashtext($1))", &[&schema])
        .await?;
    let exists = "SELECT to_regnamespace($1) IS NOT NULL, to_regclass('version') IS NOT NULL";
    let exists = client.query_one(exists, &[&schema]).await?;
    let has_schema: bool = exists.get(0);
    let has_version: bool = exists.get(1);
    // Asked first, since a user who owns the schema may not be allowed to create one.
    if !has_schema {
        client
            .batch_execute(&format!("CREATE SCHEMA {schema}"))
            .await?;
    }
    if !has_version {
        client
            .batch_execute("CREATE TABLE version AS SELECT 0 AS number")
            .await?;
    }
    let found: i32 = client.query_one("TABLE version", &[]).await?.get(0);
    let latest = MIGRATIONS.len();
    ensure!(
        found as usize <= latest,
        "it has schema version {found}, and this Andon knows only {latest}: upgrade Andon"
    );
    for (version, sql) in (1..).zip(MIGRATIONS).skip(found as usize) {
        let step = client
            .batch_execute(&format!("{sql}; UPDATE version SET number = {version}"))
            .await;
        step.with_context(|| format!("cannot migrate to schema version {version}"))?;
    }
    Ok(())
}

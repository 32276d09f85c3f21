//! Brings a store of any earlier version up to this one.

use anyhow::{Context, Result, ensure};
use rusqlite::Connection;

/// A store's version is the number of these that it has been through. A released one is never
/// edited.
const MIGRATIONS: &[&str] = &[include_str!("migrations/001_initial.sql")];

pub(super) fn migrate(db: &mut Connection) -> Result<()> {
    apply(db, MIGRATIONS)
}

fn apply(db: &mut Connection, migrations: &[&str]) -> Result<()> {
    let found = db.pragma_query_value(None, "user_version", |row| row.get::<_, u32>(0))?;
    let latest = migrations.len();
    ensure!(
        found as usize <= latest,
        "it has schema version {found}, and this Andon knows only {latest}: upgrade Andon"
    );
    for (version, sql) in (1u32..).zip(migrations).skip(found as usize) {
        let transaction = db.transaction()?;
        transaction
            .execute_batch(sql)
            .with_context(|| format!("cannot migrate to schema version {version}"))?;
        transaction.pragma_update(None, "user_version", version)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST: &str = "CREATE TABLE t (a); INSERT INTO t VALUES (1);";

    #[test]
    fn a_failed_migration_changes_nothing_and_a_mended_one_keeps_the_rows() {
        let mut db = Connection::open_in_memory().unwrap();
        apply(&mut db, &[FIRST]).unwrap();

        let error = apply(&mut db, &[FIRST, "DELETE FROM t; NONSENSE"]).unwrap_err();
        assert_eq!(error.to_string(), "cannot migrate to schema version 2");

        apply(&mut db, &[FIRST, "UPDATE t SET a = a + 1"]).unwrap();
        assert_eq!(
            db.query_one("SELECT a FROM t", [], |row| row.get::<_, i64>(0))
                .unwrap(),
            2
        );
    }
}

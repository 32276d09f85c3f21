//! Builds the parts that many queries share, and reads their columns.

use andon_engine::PAGE_BYTES;
use andon_model::Name;
use anyhow::Result;
use serde::de::DeserializeOwned;
use tokio_postgres::{Row, types::ToSql};

/// The condition that chooses the rows of this host's partitions. `$1` must be their mask.
pub(super) const OWN: &str = "$1::bigint >> part::int & 1 = 1";

/// Ends the rows of a query early once those of its column `large` add up to a page.
pub(super) fn paged(query: &str, large: &str) -> String {
    let before = format!(
        "sum(octet_length({large})) OVER (ROWS BETWEEN UNBOUNDED PRECEDING AND 1 PRECEDING)"
    );
    format!(
        "SELECT * FROM (SELECT *, {before} AS before FROM ({query}) AS found) AS sized
         WHERE coalesce(before, 0) < {PAGE_BYTES}"
    )
}

/// Adds a condition on each column that has a value, and the value to `params`.
pub(super) fn matching<'a>(
    params: &mut Vec<&'a (dyn ToSql + Sync)>,
    columns: &'a [(&str, Option<&[u8]>)],
) -> String {
    let mut conditions = String::new();
    for (column, value) in columns.iter().filter(|(_, value)| value.is_some()) {
        params.push(value);
        conditions += &format!(" AND {column} = ${}", params.len());
    }
    conditions
}

pub(super) fn bytes(name: &Option<Name>) -> Option<&[u8]> {
    name.as_ref().map(|name| name.as_bytes())
}

pub(super) fn unpack<T: DeserializeOwned>(row: &Row, column: usize) -> Result<T> {
    Ok(postcard::from_bytes(row.try_get(column)?)?)
}

pub(super) fn name(row: &Row, column: usize) -> Result<Name> {
    Ok(Name::from_utf8(row.try_get::<_, &[u8]>(column)?)?)
}

pub(super) fn number(row: &Row, column: usize) -> Result<u64> {
    Ok(row.try_get::<_, i64>(column)?.cast_unsigned())
}

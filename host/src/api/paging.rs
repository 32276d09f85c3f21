//! Reads one page of a list from the store.

use anyhow::Result;

use super::types::List;

const DEFAULT_ROWS: usize = 1000;
const MAX_ROWS: usize = 10_000;

/// Returns up to `limit` items, and a cursor if more follow.
///
/// `read` is given the row to go on from, if it is not to begin where the request says, and a
/// number of rows. It may return fewer though there are more, since the store also bounds a page's
/// bytes. So only another read can tell whether this page is the last.
pub(super) fn read_page<Row, Item>(
    limit: Option<usize>,
    read: impl Fn(Option<&Row>, usize) -> Result<Vec<Row>>,
    cursor_of: impl Fn(&Row) -> String,
    to_item: impl Fn(Row) -> Item,
) -> Result<List<Item>> {
    let rows = read(None, limit.unwrap_or(DEFAULT_ROWS).clamp(1, MAX_ROWS))?;
    let next = match rows.last() {
        Some(last) if !read(Some(last), 1)?.is_empty() => Some(cursor_of(last)),
        _ => None,
    };
    let items = rows.into_iter().map(to_item).collect();
    Ok(List { items, next })
}

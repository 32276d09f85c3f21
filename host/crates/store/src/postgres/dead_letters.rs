//! Finds dead letters.

use andon_model::{DeadFilter, DeadLetter, DeadSearch, Page, Seq};
use anyhow::Result;
use tokio_postgres::{Row, types::ToSql};

use super::{
    Postgres,
    query::{bytes, matching, name, number, paged},
};
use crate::encoding::unpack_dead_letter;

const LETTERS: &str = "SELECT id, plugin, at_ms, details, payload FROM dead";

/// The highest id of each epoch, which is the high half of an id. It hops down the index from one
/// epoch to the next.
const LAST_OF_EPOCHS: &str = "
    WITH RECURSIVE hop(last) AS (
        SELECT max(id) FROM dead UNION ALL
        SELECT (SELECT max(id) FROM dead WHERE id < last >> 32 << 32) FROM hop
        WHERE last IS NOT NULL)
    SELECT last FROM hop WHERE last IS NOT NULL";

impl Postgres {
    pub(super) async fn bound_dead_search(&self, filter: DeadFilter) -> Result<DeadSearch> {
        let mut first = 0;
        let mut last = i64::MAX.cast_unsigned();
        if filter.since_ms.is_some() || filter.until_ms.is_some() {
            let sql = "SELECT coalesce(min(id + 0), 0), coalesce(max(id + 0), 0) FROM dead
                WHERE at_ms >= $1 AND at_ms < $2";
            let since_ms = filter.since_ms.unwrap_or(i64::MIN);
            let until_ms = filter.until_ms.unwrap_or(i64::MAX);
            let bounds = |row: &Row| Ok((number(row, 0)?, number(row, 1)?));
            (first, last) = self
                .readers
                .first(sql, &[&since_ms, &until_ms], bounds)
                .await?
                .unwrap_or_default();
        }
        // This keeps out the letters that a replay of these leads to, which it would otherwise
        // replay in turn.
        let last_of_epochs = self
            .readers
            .all(LAST_OF_EPOCHS, &[], |row| Ok(row.get::<_, i64>(0)))
            .await?;
        Ok(DeadSearch {
            filter,
            first,
            last,
            last_of_epochs,
        })
    }

    pub(super) async fn read_dead_letters(
        &self,
        search: &DeadSearch,
        page: Page,
    ) -> Result<Vec<DeadLetter>> {
        let DeadFilter {
            ids,
            plugin,
            cause,
            tenant,
            key,
            uid,
            since_ms,
            until_ms,
        } = &search.filter;
        let first =
            i64::try_from(search.first.max(page.after.saturating_add(1))).unwrap_or(i64::MAX);
        let last = search.last.cast_signed();
        let rows = page.rows as i64;
        let since_ms = since_ms.unwrap_or(i64::MIN);
        let until_ms = until_ms.unwrap_or(i64::MAX);
        let mut params: Vec<&(dyn ToSql + Sync)> = vec![
            &first,
            &last,
            &rows,
            &since_ms,
            &until_ms,
            &search.last_of_epochs,
        ];
        let columns = [
            ("plugin", bytes(plugin)),
            ("tenant", bytes(tenant)),
            ("key", bytes(key)),
            ("uid", bytes(uid)),
        ];
        let mut scope = matching(&mut params, &columns);
        scope.extend(cause.map(|cause| format!(" AND cause = '{cause}'")));
        let ids = ids
            .as_ref()
            .map(|ids| ids.iter().map(|id| id.cast_signed()).collect::<Vec<_>>());
        if let Some(ids) = &ids {
            params.push(ids);
            scope += &format!(" AND id = ANY (${})", params.len());
        }
        let sql = format!(
            "{LETTERS} WHERE id BETWEEN $1 AND $2 AND at_ms + 0 >= $4 AND at_ms + 0 < $5 {scope}
             AND id + 0 <= (SELECT last FROM unnest($6::bigint[]) AS last
             WHERE last >> 32 = id >> 32)
             ORDER BY id LIMIT $3"
        );
        self.readers
            .all(&paged(&sql, "payload"), &params, letter)
            .await
    }

    pub(super) async fn read_dead_letter(&self, id: Seq) -> Result<Option<DeadLetter>> {
        self.readers
            .first(
                &format!("{LETTERS} WHERE id = $1"),
                &[&id.cast_signed()],
                letter,
            )
            .await
    }
}

fn letter(row: &Row) -> Result<DeadLetter> {
    unpack_dead_letter(
        number(row, 0)?,
        &name(row, 1)?,
        row.get(2),
        row.get(3),
        row.get(4),
    )
}

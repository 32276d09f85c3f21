//! `/v1/audit`: who has replayed, discarded, rolled back, cleared and switched what.

use andon_model::{AuditEntry, Page, now_ms};
use axum::{Json, extract::State};

use super::{
    error::{ApiError, JsonResult},
    extract::{NodeState, Query},
    paging::read_page,
    types::{AuditItem, AuditQuery, Deeds, List, Note, PageQuery},
};

/// `by` and `why` are bounded, since they are also recorded with every dead letter that a request
/// touches.
const MAX_NOTE_BYTES: usize = 1000;

/// The entry that records a request.
pub(super) fn entry(
    note: &Note,
    action: &str,
    subject: impl ToString,
) -> Result<AuditEntry, ApiError> {
    let by = note.by.as_deref().unwrap_or("the API");
    if by.len() + note.why.len() > MAX_NOTE_BYTES {
        return Err(ApiError::bad_request(format!(
            "by and why may be {MAX_NOTE_BYTES} bytes together"
        )));
    }
    Ok(AuditEntry::new(by, &note.why, action, subject, now_ms()))
}

#[utoipa::path(
    get,
    path = "/v1/audit",
    summary = "What operators have done, newest first",
    params(PageQuery),
    responses((status = 200, description = "A page", body = Deeds)),
)]
pub(super) async fn list(
    State(node): NodeState,
    Query(query): Query<AuditQuery>,
) -> JsonResult<List<AuditItem>> {
    let list = node.engine.services.read(move |store| {
        let read = |last: Option<&(u64, AuditEntry)>, rows| {
            let after = last.map_or(query.after, |(id, _)| *id);
            store.audit(Page { after, rows })
        };
        read_page(query.limit, read, |(id, _)| id.to_string(), AuditItem::from)
    });
    Ok(Json(list.await?))
}

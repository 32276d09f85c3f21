//! `/v1/audit`: who has replayed, discarded, rolled back, cleared and switched what.

use andon_model::{AuditEntry, Page, now_ms, rfc3339};
use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    error::{ApiError, JsonResult},
    extract::{NodeState, Query},
    paging::read_page,
    types::{List, Note},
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

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditQuery {
    after: u64,
    limit: Option<usize>,
}

pub(super) async fn list(
    State(node): NodeState,
    Query(query): Query<AuditQuery>,
) -> JsonResult<List<Value>> {
    let list = node.engine.services.read(move |store| {
        let read = |last: Option<&(u64, AuditEntry)>, rows| {
            let after = last.map_or(query.after, |(id, _)| *id);
            store.audit(Page { after, rows })
        };
        read_page(query.limit, read, |(id, _)| id.to_string(), audit_item)
    });
    Ok(Json(list.await?))
}

fn audit_item((id, entry): (u64, AuditEntry)) -> Value {
    json!({
        "id": id,
        "at": rfc3339(entry.at_ms),
        "by": entry.by,
        "why": entry.why,
        "action": entry.action,
        "subject": entry.subject,
        "count": entry.count,
    })
}

//! `/v1/audit`: who has replayed, discarded, rolled back, cleared and switched what.

use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    App, Refusal,
    reply::{Answer, List, Query, page},
};
use crate::{
    event::rfc3339,
    store::{Deed, Page},
};

/// They are also recorded with every dead letter that a request touches.
const MAX_NOTE_BYTES: usize = 1000;

/// Who asks, and why.
#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct Note {
    pub by: Option<String>,
    pub why: String,
}

impl Note {
    pub(super) fn deed(&self, action: &str, subject: impl ToString) -> Result<Deed, Refusal> {
        let by = self.by.as_deref().unwrap_or("the API");
        if by.len() + self.why.len() > MAX_NOTE_BYTES {
            return Err(Refusal::bad(format!(
                "by and why may be {MAX_NOTE_BYTES} bytes together"
            )));
        }
        Ok(Deed::new(by, &self.why, action, subject))
    }
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub(super) struct AuditQuery {
    after: u64,
    limit: Option<usize>,
}

pub(super) async fn list(State(host): App, Query(query): Query<AuditQuery>) -> Answer<List<Value>> {
    let item = |(
        id,
        Deed {
            at_ms,
            by,
            why,
            action,
            subject,
            count,
            ..
        },
    )| json!({ "id": id, "at": rfc3339(at_ms), "by": by, "why": why, "action": action, "subject": subject, "count": count });
    let list = host.pipeline.store.blocking(move |store| {
        let read = |last: Option<&(u64, _)>, rows| {
            store.audit(Page {
                after: last.map_or(query.after, |(id, _)| *id),
                rows,
            })
        };
        page(query.limit, read, |(id, _)| id.to_string(), item)
    });
    Ok(Json(list.await?))
}

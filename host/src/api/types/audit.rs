//! The audit list, and what a request says for it.

use andon_model::{AuditEntry, rfc3339};
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::list::list_schema;

/// Who asks and why, for the audit list.
#[derive(Default, clap::Args, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Note {
    /// Who asks, for the record
    #[arg(long, global = true, env = "USER")]
    pub by: Option<String>,
    /// Why, for the record
    #[arg(long, global = true, default_value = "", hide_default_value = true)]
    pub why: String,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct AuditQuery {
    #[serde(skip_serializing)]
    pub after: u64,
    #[serde(skip_serializing)]
    pub limit: Option<usize>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct AuditItem {
    pub action: String,
    #[schema(format = DateTime)]
    pub at: String,
    pub by: String,
    /// How many dead letters it has touched.
    pub count: Option<u64>,
    pub id: u64,
    pub subject: String,
    pub why: String,
}

// Generated clients know the audit list by this name.
list_schema!(Deeds of #[schema(inline)] AuditItem);

impl From<(u64, AuditEntry)> for AuditItem {
    fn from((id, entry): (u64, AuditEntry)) -> Self {
        Self {
            action: entry.action,
            at: rfc3339(entry.at_ms),
            by: entry.by,
            count: entry.count,
            id,
            subject: entry.subject,
            why: entry.why,
        }
    }
}

//! Publishing events.

use andon_model::{CallResult, Name, WaitStatus};
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::{event::Envelope, fields::is_default, schema::variants_of};

#[derive(Default, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct EventsQuery {
    /// `true`, or plugin names with commas between.
    pub wait: Option<String>,
    #[serde(default, skip_serializing_if = "is_default")]
    pub dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SystemQuery {
    pub uid: Option<String>,
    pub tenant: Option<String>,
    /// `true`, or plugin names with commas between.
    pub wait: Option<String>,
}

/// One event, or an array of them.
#[derive(Serialize, ToSchema)]
#[serde(untagged)]
#[expect(dead_code, reason = "only its schema is used")]
pub enum Envelopes {
    One(Box<Envelope>),
    Many(Vec<Envelope>),
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub struct Published {
    pub accepted: usize,
    pub duplicates: usize,
    #[schema(value_type = Vec<String>)]
    pub uids: Vec<Name>,
    /// Only for a caller that waits.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline, nullable = false)]
    pub results: Option<Vec<ResultItem>>,
}

/// What came of one event in one plugin.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct ResultItem {
    #[schema(value_type = String)]
    pub uid: Name,
    #[schema(value_type = Option<String>)]
    pub plugin: Option<Name>,
    #[schema(schema_with = variants_of::<WaitStatus>)]
    pub outcome: WaitStatus,
    pub reason: Option<String>,
}

impl From<CallResult> for ResultItem {
    fn from(result: CallResult) -> Self {
        Self {
            uid: result.uid,
            plugin: result.plugin,
            outcome: result.outcome,
            reason: result.reason,
        }
    }
}

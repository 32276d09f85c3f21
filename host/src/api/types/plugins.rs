//! What each plugin is doing.

use std::collections::BTreeMap;

use andon_engine::Stats;
use andon_model::{CallLimits, PluginStatus};
use serde::{Deserialize, Serialize};
use utoipa::{PartialSchema, ToSchema, openapi::ObjectBuilder};

use super::{list::list_schema, schema::variants_of};

#[derive(Serialize, Deserialize, ToSchema)]
#[schema(as = Plugin)]
pub struct PluginItem {
    pub name: String,
    #[schema(required)]
    pub version: Option<String>,
    pub label: Option<String>,
    #[schema(schema_with = variants_of::<PluginStatus>)]
    pub status: PluginStatus,
    pub done: i64,
    pub waiting: i64,
    pub dead: i64,
    pub subscriptions: Vec<String>,
    pub previous: Option<String>,
    pub error: Option<String>,
    #[schema(inline)]
    pub limits: Option<Limits>,
    #[schema(inline)]
    pub used: Usage,
    #[schema(schema_with = calls_by_outcome)]
    pub calls: BTreeMap<String, u64>,
}

list_schema!(Plugins of PluginItem);

fn calls_by_outcome() -> ObjectBuilder {
    let mut object = ObjectBuilder::new();
    for outcome in Stats::OUTCOMES {
        object = object.property(outcome, u64::schema());
    }
    object
}

#[derive(Serialize, Deserialize, ToSchema)]
pub struct Limits {
    pub timeout_ms: i64,
    pub memory_bytes: u64,
    pub concurrency: usize,
}

impl From<CallLimits> for Limits {
    fn from(limits: CallLimits) -> Self {
        Self {
            timeout_ms: limits.timeout_ms,
            memory_bytes: limits.memory_bytes,
            concurrency: limits.concurrency,
        }
    }
}

/// What the plugin has used of its limits, since the host started.
#[derive(Serialize, Deserialize, ToSchema)]
pub struct Usage {
    pub largest_instance_bytes: usize,
    pub longest_call_ms: f64,
    pub running: usize,
}

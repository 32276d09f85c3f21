//! `/v1/plugins`: what each plugin is doing, and an operator's commands to it.

use std::collections::BTreeMap;

use andon_engine::Stats;
use andon_model::{CallLimits, Count, Counts, Name, PluginCommand, PluginStatus};
use axum::{
    Json,
    extract::{Path, State},
};
use serde::Serialize;
use serde_json::json;

use super::{
    audit,
    error::{ApiError, JsonResult},
    extract::{JsonBody, NodeState, PathResult},
    types::{List, Note},
};
use crate::{node::Node, report::HostReport};

#[derive(Serialize)]
pub(super) struct PluginItem {
    name: Name,
    version: Option<String>,
    label: Option<String>,
    status: PluginStatus,
    done: i64,
    waiting: i64,
    dead: i64,
    subscriptions: Vec<String>,
    previous: Option<String>,
    error: Option<String>,
    limits: Option<CallLimits>,
    used: Usage,
    calls: BTreeMap<&'static str, u64>,
}

/// What the plugin has used of its limits, since the host started.
#[derive(Serialize)]
struct Usage {
    largest_instance_bytes: usize,
    longest_call_ms: f64,
    running: usize,
}

pub(super) fn items(report: HostReport, counts: &Counts) -> Vec<PluginItem> {
    let items = report
        .plugins
        .into_iter()
        .map(|(name, (view, stats))| PluginItem {
            version: view.version.map(|version| version.to_string()),
            label: view.label,
            status: view.status,
            done: counts.of(&name, Count::Done),
            waiting: counts.of(&name, Count::Waiting),
            dead: counts.dead(&name),
            subscriptions: view.subscriptions.iter().map(ToString::to_string).collect(),
            previous: view.previous.map(|version| version.to_string()),
            error: view.error,
            limits: view.limits,
            used: Usage {
                largest_instance_bytes: stats.largest_instance_bytes,
                longest_call_ms: stats.longest_call_us as f64 / 1000.0,
                running: stats.running,
            },
            calls: Stats::OUTCOMES.into_iter().zip(stats.calls).collect(),
            name,
        });
    items.collect()
}

async fn current_items(node: &Node) -> Result<Vec<PluginItem>, ApiError> {
    let counts = node.engine.services.read(|store| store.counts()).await?;
    Ok(items(node.service_report(), &counts))
}

pub(super) async fn list(State(node): NodeState) -> JsonResult<List<PluginItem>> {
    Ok(Json(List::whole(current_items(&node).await?)))
}

pub(super) async fn command(
    State(node): NodeState,
    path: PathResult<(Name, PluginCommand)>,
    JsonBody(note): JsonBody<Note>,
) -> JsonResult<PluginItem> {
    let Path((name, command)) = path?;
    if node.engine.plugins.exists(&name) {
        let audit = audit::entry(&note, json!(command).as_str().unwrap_or_default(), &name)?;
        node.command(&name, command, audit)
            .await
            .map_err(ApiError::conflict)?;
    }
    let item = current_items(&node)
        .await?
        .into_iter()
        .find(|item| item.name == name);
    item.map(Json).ok_or_else(|| ApiError::no_plugin(&name))
}

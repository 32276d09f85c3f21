//! `/v1/plugins`: what each plugin is doing, and an operator's commands to it.

use andon_engine::Stats;
use andon_model::{Count, Counts, Name, PluginCommand};
use axum::{
    Json,
    extract::{Path, State},
};
use serde_json::json;

use super::{
    audit,
    error::{ApiError, JsonResult},
    extract::{JsonBody, NodeState, PathResult},
    types::{Limits, List, Note, PluginCommandSchema, PluginItem, Plugins, Usage},
};
use crate::{node::Node, report::HostReport};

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
            limits: view.limits.map(Limits::from),
            used: Usage {
                largest_instance_bytes: stats.largest_instance_bytes,
                longest_call_ms: stats.longest_call_us as f64 / 1000.0,
                running: stats.running,
            },
            calls: Stats::OUTCOMES
                .map(String::from)
                .into_iter()
                .zip(stats.calls)
                .collect(),
            name: name.into(),
        });
    items.collect()
}

async fn current_items(node: &Node) -> Result<Vec<PluginItem>, ApiError> {
    let counts = node.engine.services.read(|store| store.counts()).await?;
    Ok(items(node.service_report(), &counts))
}

#[utoipa::path(
    get,
    path = "/v1/plugins",
    summary = "The plugins",
    responses((status = 200, description = "All of them", body = Plugins)),
)]
pub(super) async fn list(State(node): NodeState) -> JsonResult<List<PluginItem>> {
    Ok(Json(List::whole(current_items(&node).await?)))
}

#[utoipa::path(
    post,
    path = "/v1/plugins/{name}/{order}",
    summary = "Give a plugin an order",
    params(("name" = String, Path), ("order" = inline(PluginCommandSchema), Path)),
    request_body = Option<Note>,
    responses((status = 200, description = "The plugin", body = PluginItem)),
)]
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

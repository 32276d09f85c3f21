//! `/v1/plugins`: what each plugin is doing, and an operator's orders to it.

use std::collections::BTreeMap;

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use serde::Serialize;
use serde_json::{Value, json};

use super::{
    App, Refusal,
    audit::Note,
    reply::{Answer, Ask, List},
};
use crate::{
    dispatch::Stats,
    event::Name,
    reload::{CallLimits, PluginOrder, Status},
    report::HostReport,
    store::{Count, Counts},
};

#[derive(Serialize)]
pub(super) struct PluginItem {
    name: Name,
    version: Option<String>,
    label: Option<String>,
    status: Status,
    done: i64,
    waiting: i64,
    dead: i64,
    subscriptions: Vec<String>,
    previous: Option<String>,
    error: Option<String>,
    limits: Option<CallLimits>,
    /// Against those limits, since the host started.
    used: Value,
    calls: BTreeMap<&'static str, u64>,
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
            used: json!({
                "longest_call_ms": stats.longest_call_us as f64 / 1000.0,
                "largest_instance_bytes": stats.largest_instance_bytes,
                "running": stats.running,
            }),
            calls: Stats::OUTCOMES.into_iter().zip(stats.calls).collect(),
            name,
        });
    items.collect()
}

pub(super) async fn list(State(host): App) -> Answer<List<PluginItem>> {
    let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
    Ok(Json(List {
        items: items(host.service_report(), &counts),
        next: None,
    }))
}

pub(super) async fn order(
    State(host): App,
    path: Result<Path<(Name, PluginOrder)>, PathRejection>,
    Ask(note): Ask<Note>,
) -> Answer<PluginItem> {
    let Path((name, order)) = path?;
    if host.plugins.exists(&name) {
        let deed = note.deed(json!(order).as_str().unwrap_or_default(), &name)?;
        host.order(&name, order, deed)
            .await
            .map_err(|error| Refusal::new(StatusCode::CONFLICT, error))?;
    }
    let Json(all) = list(State(host)).await?;
    all.items
        .into_iter()
        .find(|item| item.name == name)
        .map(Json)
        .ok_or_else(|| Refusal::no_plugin(&name))
}

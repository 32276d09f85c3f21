//! `/v1/plugins`: what each plugin is doing, and an operator's orders to it.

use axum::{
    Json,
    extract::{Path, State, rejection::PathRejection},
    http::StatusCode,
};
use serde::Serialize;

use super::{
    App, Refusal,
    audit::Note,
    reply::{Answer, Ask, List},
};
use crate::{
    event::Name,
    host::Host,
    reload::{PluginOrder, Status},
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
}

pub(super) fn items(host: &Host, counts: &Counts) -> Vec<PluginItem> {
    let items = host.plugins.views().into_iter().map(|(name, view)| PluginItem {
        version: view.version.map(|version| version.to_string()),
        label: view.label,
        status: view.status,
        done: counts.of(&name, Count::Done),
        waiting: counts.of(&name, Count::Waiting),
        dead: counts.of(&name, Count::Dead),
        subscriptions: view.subscriptions.iter().map(ToString::to_string).collect(),
        previous: view.previous.map(|version| version.to_string()),
        error: view.error,
        name,
    });
    items.collect()
}

pub(super) async fn list(State(host): App) -> Answer<List<PluginItem>> {
    let counts = host.pipeline.store.blocking(|store| store.counts()).await?;
    Ok(Json(List { items: items(&host, &counts), next: None }))
}

pub(super) async fn order(
    State(host): App,
    path: Result<Path<(Name, PluginOrder)>, PathRejection>,
    Ask(note): Ask<Note>,
) -> Answer<PluginItem> {
    let Path((name, order)) = path?;
    if host.plugins.exists(&name) {
        let deed = note.deed(serde_json::json!(order).as_str().unwrap_or_default(), &name)?;
        host.plugins.order(&name, order, deed).await.map_err(|error| Refusal::new(StatusCode::CONFLICT, error))?;
    }
    let Json(all) = list(State(host)).await?;
    all.items.into_iter().find(|item| item.name == name).map(Json).ok_or_else(|| Refusal::no_plugin(&name))
}

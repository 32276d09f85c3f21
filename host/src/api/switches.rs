//! `/v1/switches`: turns an event ID off, or mutes an alert name, for one tenant or for all.

use andon_model::{MAX_NAME_BYTES, Name, Switch};
use axum::{Json, extract::State};
use serde_json::Value;

use super::{
    audit,
    error::{ApiError, JsonResult},
    extract::{JsonBody, NodeState},
    types::{Flip, List, Note, SwitchItem, Switches},
};

/// Lists the switches that are off.
#[utoipa::path(
    get,
    path = "/v1/switches",
    summary = "What is off",
    responses((status = 200, description = "All that is off", body = Switches)),
)]
pub(super) async fn list(State(node): NodeState) -> JsonResult<List<SwitchItem>> {
    let switches = node.engine.switches.current();
    let items = switches
        .0
        .iter()
        .cloned()
        .filter_map(|switch| match switch {
            Switch::Event { tenant, id } => Some(SwitchItem {
                alert: None,
                event_id: Some(id.0),
                tenant,
            }),
            Switch::Alert { tenant, name } => Some(SwitchItem {
                alert: Some(name),
                event_id: None,
                tenant,
            }),
            // These show in the plugin's status.
            Switch::Plugin(_) | Switch::Runaway { .. } => None,
        });
    Ok(Json(List::whole(items.collect())))
}

#[utoipa::path(
    post,
    path = "/v1/switches",
    summary = "Turn an event ID or an alert name off or on",
    request_body = Flip,
    responses((status = 200, description = "All that is off", body = Switches)),
)]
pub(super) async fn set(
    State(node): NodeState,
    JsonBody(flip): JsonBody<Flip>,
) -> JsonResult<List<SwitchItem>> {
    let Flip {
        on,
        tenant,
        event_id,
        alert,
        by,
        why,
    } = flip;
    let tenant = tenant.map(as_name);
    if tenant
        .iter()
        .chain(&alert)
        .any(|name| name.len() > MAX_NAME_BYTES)
    {
        return Err(ApiError::bad_request(format!(
            "a tenant or an alert's name may have {MAX_NAME_BYTES} bytes"
        )));
    }
    let whom = match &tenant {
        Some(tenant) => format!("tenant {tenant:?}"),
        None => "every tenant".to_owned(),
    };
    let (subject, switch) = match (event_id, alert) {
        (Some(id), None) => {
            let id = node
                .config()
                .catalogue()
                .resolve(&as_name(id))
                .map_err(ApiError::bad_request)?;
            (
                format!("event {id} for {whom}"),
                Switch::Event { tenant, id },
            )
        }
        (None, Some(name)) => (
            format!("alert {name} for {whom}"),
            Switch::Alert { tenant, name },
        ),
        _ => return Err(ApiError::bad_request("give either event_id or alert")),
    };
    let action = if on { "switch on" } else { "switch off" };
    let audit = audit::entry(&Note { by, why }, action, subject)?;
    node.engine.switches.set(switch, !on, Some(audit)).await?;
    list(State(node)).await
}

/// A tenant or an event ID may be given as a number or as a string.
fn as_name(value: Value) -> Name {
    match value {
        Value::String(text) => text.into(),
        other => other.to_string().into(),
    }
}

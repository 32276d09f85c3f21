//! `/v1/switches`: turns an event ID off, or mutes an alert name, for one tenant or for all.

use axum::{Json, extract::State};
use serde::Deserialize;
use serde_json::{Value, json};

use super::{
    App, Refusal,
    audit::Note,
    reply::{Answer, Ask, List},
};
use crate::{
    event::{MAX_NAME_BYTES, Name},
    store::Switch,
};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Flip {
    on: bool,
    tenant: Option<Value>,
    event_id: Option<Value>,
    alert: Option<Name>,
    by: Option<String>,
    #[serde(default)]
    why: String,
}

/// Those that are off.
pub(super) async fn list(State(host): App) -> Answer<List<Value>> {
    let switches = host.pipeline.switches().borrow().clone();
    let items = switches.0.iter().filter_map(|switch| match switch {
        Switch::Event { tenant, id } => {
            Some(json!({ "tenant": tenant, "event_id": id.0, "alert": null }))
        }
        Switch::Alert { tenant, name } => {
            Some(json!({ "tenant": tenant, "event_id": null, "alert": name }))
        }
        Switch::Plugin(_) | Switch::Runaway { .. } => None,
    });
    Ok(Json(List {
        items: items.collect(),
        next: None,
    }))
}

pub(super) async fn flip(State(host): App, Ask(flip): Ask<Flip>) -> Answer<List<Value>> {
    let Flip {
        on,
        tenant,
        event_id,
        alert,
        by,
        why,
    } = flip;
    let text = |value: Value| {
        value
            .as_str()
            .map_or_else(|| value.to_string().into(), Name::from)
    };
    let tenant = tenant.map(text);
    if tenant
        .iter()
        .chain(&alert)
        .any(|name| name.len() > MAX_NAME_BYTES)
    {
        return Err(Refusal::bad(format!(
            "a tenant or an alert's name may have {MAX_NAME_BYTES} bytes"
        )));
    }
    let whom = tenant.as_ref().map_or("every tenant".to_owned(), |tenant| {
        format!("tenant {tenant:?}")
    });
    let (subject, switch) = match (event_id, alert) {
        (Some(id), None) => {
            let id = host
                .config()
                .catalogue()
                .resolve(&text(id))
                .map_err(Refusal::bad)?;
            (
                format!("event {id} for {whom}"),
                Switch::Event { tenant, id },
            )
        }
        (None, Some(name)) => (
            format!("alert {name} for {whom}"),
            Switch::Alert { tenant, name },
        ),
        _ => return Err(Refusal::bad("give either event_id or alert")),
    };
    let deed = Note { by, why }.deed(if on { "switch on" } else { "switch off" }, subject)?;
    host.pipeline.switch(switch, !on, Some(deed)).await?;
    list(State(host)).await
}

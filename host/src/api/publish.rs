//! `POST /v1/events` and `/v1/system`. All of a request's events are committed before it is
//! answered, or none is taken.

use andon_engine::Incoming;
use andon_model::{Decoded, Misread, Name, Source};
use axum::{
    Json,
    extract::{Path, Request, State},
    http::StatusCode,
};

use super::{
    body::{self, LargePermit},
    error::ApiError,
    extract::{NodeState, PathResult, Query},
    types::{Envelopes, EventsQuery, Published, ResultItem, SystemQuery},
};
use crate::node::Node;

/// Whose outcomes the caller waits for.
enum WaitFor {
    Nobody,
    EveryPlugin,
    Plugins(Vec<Name>),
}

type Reply = Result<(StatusCode, Json<Published>), ApiError>;

#[utoipa::path(
    post,
    path = "/v1/events",
    summary = "Publish one event, an array, or JSON Lines; all or none",
    params(EventsQuery, ("traceparent" = Option<String>, Header, nullable = false)),
    request_body(content(
        (inline(Envelopes) = "application/json"),
        (String = "application/x-ndjson"),
    )),
    responses(
        (status = 200, description = "Tried or only checked", body = Published),
        (status = 202, description = "On disk", body = Published),
    ),
)]
pub(super) async fn events(
    State(node): NodeState,
    Query(query): Query<EventsQuery>,
    request: Request,
) -> Reply {
    let max_bytes = node.config().limits.request.0 as usize;
    let (body, permit) = body::read(request, max_bytes).await?;
    let incoming = node.engine.intake.begin(Source::Http);
    let decode = || {
        incoming
            .envelope
            .decode_many(&body, max_bytes, incoming.arrived_ms)
    };
    let events = match permit {
        // A large request takes long enough to decode that it would hold up this thread's other
        // tasks.
        Some(_) => tokio::task::block_in_place(decode)?,
        None => decode()?,
    };
    drop(body);
    if query.dry_run {
        return Ok((StatusCode::OK, Json(Published::default())));
    }
    submit(&node, incoming, events, query.wait.as_deref(), permit).await
}

#[utoipa::path(
    post,
    path = "/v1/system/{routing_key}",
    summary = "Publish any JSON as a system event",
    params(
        ("routing_key" = String, Path),
        SystemQuery,
        ("traceparent" = Option<String>, Header, nullable = false),
    ),
    request_body(content = Value, content_type = "application/json"),
    responses(
        (status = 200, description = "Tried or only checked", body = Published),
        (status = 202, description = "On disk", body = Published),
    ),
)]
pub(super) async fn system(
    State(node): NodeState,
    routing_key: PathResult<Name>,
    Query(query): Query<SystemQuery>,
    request: Request,
) -> Reply {
    let Path(routing_key) = routing_key?;
    let max_bytes = node.config().limits.request.0 as usize;
    let (mut body, permit) = body::read(request, max_bytes).await?;
    body.routing_key = routing_key;
    body.message_id = query.uid;
    body.headers
        .extend(query.tenant.map(|tenant| ("tenant".into(), tenant)));

    let incoming = node.engine.intake.begin(Source::Http);
    let decoded = incoming.envelope.decode_system(&body, incoming.arrived_ms);
    let event = decoded.map_err(|cause| Misread {
        index_and_line: None,
        cause,
    })?;
    submit(&node, incoming, vec![event], query.wait.as_deref(), permit).await
}

async fn submit(
    node: &Node,
    mut incoming: Incoming,
    events: Vec<Decoded>,
    wait: Option<&str>,
    permit: LargePermit,
) -> Reply {
    until_taking_events(node).await?;
    let waits = &node.engine.waits;
    let waiter = match parse_wait(node, wait)? {
        WaitFor::Nobody => None,
        WaitFor::EveryPlugin => Some(waits.watch(&mut incoming, None)),
        WaitFor::Plugins(plugins) => Some(waits.watch(&mut incoming, Some(plugins))),
    };
    let uids: Vec<_> = events
        .iter()
        .map(|decoded| decoded.event.uid.clone())
        .collect();
    incoming.reserve(events.len());
    for decoded in events {
        incoming.add_event(decoded);
    }

    let receipt = node
        .engine
        .intake
        .submit_or_refuse(incoming)
        .await
        .map_err(ApiError::unavailable)?;
    drop(permit);

    let duplicates = receipt.duplicates;
    let accepted = uids.len() - duplicates;
    let (status, results) = match waiter {
        Some(waiter) => {
            let results = waiter.results(receipt, &uids).await;
            let items = results.into_iter().map(ResultItem::from).collect();
            (StatusCode::OK, Some(items))
        }
        None => (StatusCode::ACCEPTED, None),
    };
    Ok((
        status,
        Json(Published {
            accepted,
            duplicates,
            uids,
            results,
        }),
    ))
}

/// Waits for the plugins to load, since an event that came before would miss its subscribers.
async fn until_taking_events(node: &Node) -> Result<(), ApiError> {
    if !node.loaded.is_cancelled() {
        let loaded = node
            .stopping
            .run_until_cancelled(node.loaded.cancelled())
            .await;
        loaded.ok_or_else(|| ApiError::unavailable("the host is stopping"))?;
    }
    match node.engine.pipeline.intake_stopped() {
        Some(reason) => Err(ApiError::unavailable(reason)),
        None => Ok(()),
    }
}

fn parse_wait(node: &Node, wait: Option<&str>) -> Result<WaitFor, ApiError> {
    let plugins: Vec<Name> = match wait {
        None | Some("false") => return Ok(WaitFor::Nobody),
        Some("true" | "") => return Ok(WaitFor::EveryPlugin),
        Some(names) => names.split(',').map(Name::from).collect(),
    };
    if let Some(unknown) = plugins
        .iter()
        .find(|name| !node.engine.plugins.exists(name))
    {
        return Err(ApiError::bad_request(format!(
            "wait takes true or plugin names, and there is no plugin named {unknown}"
        )));
    }
    Ok(WaitFor::Plugins(plugins))
}

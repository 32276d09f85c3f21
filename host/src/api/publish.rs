//! `POST /v1/events` and `/v1/system`: all of a request's events are committed before it is answered, or none is taken.

use std::time::Duration;

use axum::{
    Json,
    extract::{Path, Request, State, rejection::PathRejection},
    http::{
        HeaderMap, StatusCode,
        header::{CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT},
    },
};
use futures_util::StreamExt;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::{App, Refusal, reply::Query};
use crate::{
    event::{Body, Decoded, Misread, Name, TRACE_PARENT, TRACE_STATE, TooLarge, now_ms},
    host::Host,
    pipeline::{Arrival, Batch, CallResult, Gate, Route},
    store::Source,
};

/// A larger request, or a compressed one, waits for one of a few turns. That bounds their memory.
const SMALL_BYTES: usize = 64 << 10;
static LARGE_TURNS: Semaphore = Semaphore::const_new(4);
const READ_WITHIN: Duration = Duration::from_secs(60);

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Options {
    /// `true`, `false`, or plugin names with commas between.
    wait: Option<String>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Serialize)]
pub(super) struct Published {
    accepted: usize,
    duplicates: usize,
    uids: Vec<Name>,
    #[serde(skip_serializing_if = "Option::is_none")]
    results: Option<Vec<CallResult>>,
}

type Reply = Result<(StatusCode, Json<Published>), Refusal>;

pub(super) async fn publish(
    State(host): App,
    Query(options): Query<Options>,
    request: Request,
) -> Reply {
    let config = host.config();
    let max_bytes = config.limits.request.0 as usize;
    let (body, turn) = read(request, max_bytes).await?;
    let decode = || config.envelope.decode_many(&body, max_bytes, now_ms());
    let events = if turn.is_some() {
        tokio::task::block_in_place(decode)
    } else {
        decode()
    }?;
    drop(body);
    take(&host, events, &options, turn).await
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct SystemOptions {
    uid: Option<String>,
    tenant: Option<String>,
    wait: Option<String>,
}

pub(super) async fn system(
    State(host): App,
    routing_key: Result<Path<Name>, PathRejection>,
    Query(SystemOptions { uid, tenant, wait }): Query<SystemOptions>,
    request: Request,
) -> Reply {
    let (config, Path(routing_key)) = (host.config(), routing_key?);
    let (mut body, turn) = read(request, config.limits.request.0 as usize).await?;
    (body.routing_key, body.message_id) = (routing_key, uid);
    body.headers
        .extend(tenant.map(|tenant| ("tenant".into(), tenant)));
    let event = config
        .envelope
        .decode_system(&body, now_ms())
        .map_err(|cause| Misread {
            index_and_line: None,
            cause,
        })?;
    take(
        &host,
        vec![event],
        &Options {
            wait,
            dry_run: false,
        },
        turn,
    )
    .await
}

async fn take(
    host: &Host,
    events: Vec<Decoded>,
    options: &Options,
    turn: Option<SemaphorePermit<'_>>,
) -> Reply {
    if options.dry_run {
        return Ok((
            StatusCode::OK,
            Json(Published {
                accepted: 0,
                duplicates: 0,
                uids: Vec::new(),
                results: None,
            }),
        ));
    }

    if !host.loaded.is_cancelled() {
        host.stopping
            .run_until_cancelled(host.loaded.cancelled())
            .await
            .ok_or(Refusal::unavailable("the host is stopping"))?;
    }
    let mut gate = host.pipeline.gate();
    if let Some(reason) = host.pipeline.intake_stopped() {
        return Err(Refusal::unavailable(reason));
    }
    let (watch, waiter) = awaited(host, options.wait.as_deref())?
        .map(|plugins| host.pipeline.watch(plugins))
        .unzip();
    let uids: Vec<_> = events
        .iter()
        .map(|decoded| decoded.event.uid.clone())
        .collect();
    let arrivals = events
        .into_iter()
        .map(|decoded| Arrival::from_outside(decoded, Source::Http, Route::ByModule))
        .collect();

    let receipt = tokio::select! {
        biased;
        receipt = host.pipeline.submit(Batch { arrivals, watch, ..Batch::default() }) => receipt?,
        Ok(gate) = gate.wait_for(|gate| matches!(gate, Gate::Failing(_))) => {
            let reason = gate.reason().unwrap_or_default();
            return Err(Refusal::unavailable(format!("{reason}; these events may yet be stored, so send them again with the same uids")));
        }
    };
    drop(turn);

    let (accepted, duplicates) = (uids.len() - receipt.duplicates, receipt.duplicates);
    let (status, results) = match waiter {
        Some(waiter) => (StatusCode::OK, Some(waiter.results(receipt, &uids).await)),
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

/// `None` if the caller does not wait, and `Some(None)` if for every plugin.
fn awaited(host: &Host, wait: Option<&str>) -> Result<Option<Option<Vec<Name>>>, Refusal> {
    let plugins = match wait {
        None | Some("false") => return Ok(None),
        Some("true" | "") => None,
        Some(names) => Some(names.split(',').map(Name::from).collect::<Vec<_>>()),
    };
    if let Some(unknown) = plugins
        .iter()
        .flatten()
        .find(|name| !host.plugins.exists(name))
    {
        return Err(Refusal::bad(format!(
            "wait takes true or plugin names, and there is no plugin named {unknown}"
        )));
    }
    Ok(Some(plugins))
}

async fn read(
    request: Request,
    max_bytes: usize,
) -> Result<(Body, Option<SemaphorePermit<'static>>), Refusal> {
    let (head, body) = request.into_parts();
    let read = timeout(READ_WITHIN, read_body(&head.headers, body, max_bytes)).await;
    read.map_err(|_| {
        Refusal::new(
            StatusCode::REQUEST_TIMEOUT,
            "the request took too long to arrive",
        )
    })?
}

async fn read_body(
    headers: &HeaderMap,
    body: axum::body::Body,
    max_bytes: usize,
) -> Result<(Body, Option<SemaphorePermit<'static>>), Refusal> {
    let header = |name| headers.get(name).and_then(|value| value.to_str().ok());
    let declared: usize = header(CONTENT_LENGTH)
        .and_then(|length| length.parse().ok())
        .unwrap_or_default();
    let content_encoding = header(CONTENT_ENCODING).map(str::to_owned);
    let (mut chunks, mut bytes, mut turn) = (body.into_data_stream(), Vec::new(), None);
    loop {
        let size = declared.max(bytes.len());
        if let Err(too_large) = TooLarge::check("request", size, max_bytes) {
            // Many clients read no answer until they have sent everything.
            if header(EXPECT).is_none() {
                let _ = timeout(
                    Duration::from_secs(1),
                    chunks
                        .take_while(|chunk| std::future::ready(chunk.is_ok()))
                        .count(),
                )
                .await;
            }
            return Err(Refusal::new(StatusCode::PAYLOAD_TOO_LARGE, too_large));
        }
        if turn.is_none() && (size > SMALL_BYTES || content_encoding.is_some()) {
            turn = LARGE_TURNS.acquire().await.ok();
        }
        let Some(chunk) = chunks.next().await else {
            break;
        };
        bytes.reserve(declared.saturating_sub(bytes.len()));
        bytes.extend_from_slice(
            &chunk.map_err(|error| Refusal::bad(format!("the request was cut short: {error}")))?,
        );
    }
    let content_type = header(CONTENT_TYPE).map(str::to_owned);
    let trace = [TRACE_PARENT, TRACE_STATE].into_iter();
    let headers = trace
        .filter_map(|name| Some((name.into(), headers.get(name)?.to_str().ok()?.to_owned())))
        .collect();
    Ok((
        Body {
            bytes: bytes.into(),
            content_type,
            content_encoding,
            headers,
            ..Body::default()
        },
        turn,
    ))
}

//! Reads the body of a request that publishes, within bounds on its size, time and memory.

use std::{future::ready, time::Duration};

use andon_model::{Body, TRACE_PARENT, TRACE_STATE, TooLarge};
use axum::{
    body::BodyDataStream,
    extract::Request,
    http::{
        HeaderMap, StatusCode,
        header::{AsHeaderName, CONTENT_ENCODING, CONTENT_LENGTH, CONTENT_TYPE, EXPECT},
    },
};
use futures_util::StreamExt;
use tokio::{
    sync::{Semaphore, SemaphorePermit},
    time::timeout,
};

use super::error::ApiError;

/// A larger request, or a compressed one, waits for one of a few permits. That bounds their memory.
const SMALL_BYTES: usize = 64 << 10;
static LARGE_REQUESTS: Semaphore = Semaphore::const_new(4);

const READ_WITHIN: Duration = Duration::from_secs(60);
const DRAIN_WITHIN: Duration = Duration::from_secs(1);

/// `Some` for a large request. Hold it for as long as the request's events are in memory.
pub(super) type LargePermit = Option<SemaphorePermit<'static>>;

pub(super) async fn read(
    request: Request,
    max_bytes: usize,
) -> Result<(Body, LargePermit), ApiError> {
    let (head, body) = request.into_parts();
    let read = read_bytes(&head.headers, body.into_data_stream(), max_bytes);
    let (bytes, permit) = timeout(READ_WITHIN, read).await.map_err(|_| {
        ApiError::new(
            StatusCode::REQUEST_TIMEOUT,
            "the request took too long to arrive",
        )
    })??;

    let trace_header = |name: &str| Some((name.into(), header(&head.headers, name)?.to_owned()));
    let body = Body {
        bytes: bytes.into(),
        content_type: header(&head.headers, CONTENT_TYPE).map(str::to_owned),
        content_encoding: header(&head.headers, CONTENT_ENCODING).map(str::to_owned),
        headers: [TRACE_PARENT, TRACE_STATE]
            .into_iter()
            .filter_map(trace_header)
            .collect(),
        ..Body::default()
    };
    Ok((body, permit))
}

async fn read_bytes(
    headers: &HeaderMap,
    mut chunks: BodyDataStream,
    max_bytes: usize,
) -> Result<(Vec<u8>, LargePermit), ApiError> {
    let declared_bytes: usize = header(headers, CONTENT_LENGTH)
        .and_then(|length| length.parse().ok())
        .unwrap_or_default();
    let is_compressed = header(headers, CONTENT_ENCODING).is_some();
    let mut bytes = Vec::new();
    let mut permit = None;
    loop {
        let size = declared_bytes.max(bytes.len());
        if let Err(too_large) = TooLarge::check("request", size, max_bytes) {
            // Many clients read no answer until they have sent everything. One that has sent
            // `Expect` is waiting for an answer before it sends the body.
            if header(headers, EXPECT).is_none() {
                let drain = chunks.take_while(|chunk| ready(chunk.is_ok())).count();
                let _ = timeout(DRAIN_WITHIN, drain).await;
            }
            return Err(ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, too_large));
        }
        if permit.is_none() && (size > SMALL_BYTES || is_compressed) {
            permit = LARGE_REQUESTS.acquire().await.ok();
        }
        let Some(chunk) = chunks.next().await else {
            return Ok((bytes, permit));
        };
        let chunk = chunk.map_err(|error| {
            ApiError::bad_request(format!("the request was cut short: {error}"))
        })?;
        bytes.reserve(declared_bytes.saturating_sub(bytes.len()));
        bytes.extend_from_slice(&chunk);
    }
}

fn header(headers: &HeaderMap, name: impl AsHeaderName) -> Option<&str> {
    headers.get(name)?.to_str().ok()
}

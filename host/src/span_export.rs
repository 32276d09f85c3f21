//! Sends the spans of calls to a collector, over OTLP as JSON.
//!
//! A slow collector costs spans, never events.

use std::time::{Duration, SystemTime};

use andon_engine::StallWatch;
use andon_sandbox::spans::{FinishedSpan, start_recording};
use anyhow::{Result, anyhow, ensure};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::{Value, json};

use crate::config::Telemetry;

const SPANS_A_REQUEST: usize = 1024;
const GATHER_FOR: Duration = Duration::from_millis(100);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

/// OTLP's numbers for a span's kind and status.
const KIND_CONSUMER: u8 = 5;
const STATUS_ERROR: u8 = 2;

/// Does nothing unless the config names a collector.
pub fn start(telemetry: &Telemetry, service: &str, mut stall: StallWatch) -> Result<()> {
    let Some(url) = telemetry.traces_url()? else {
        return Ok(());
    };
    // Any other redirect turns the POST into a GET, whose answer would pass for the collector's.
    let redirects = redirect::Policy::custom(|attempt| match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            redirect::Policy::default().redirect(attempt)
        }
        _ => attempt.stop(),
    });
    let client = Client::builder()
        .default_headers(telemetry.headers()?)
        .redirect(redirects)
        .referer(false)
        .timeout(ANSWER_WITHIN)
        .build()?;
    let mut finished = start_recording(telemetry.sample);

    let resource = json!({ "attributes": [text("service.name", service)] });
    let scope = json!({ "name": "andon", "version": env!("CARGO_PKG_VERSION") });
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while finished.recv_many(&mut batch, SPANS_A_REQUEST).await > 0 {
            let spans: Vec<_> = batch.drain(..).map(span_json).collect();
            let body = json!({
                "resourceSpans": [{
                    "resource": resource,
                    "scopeSpans": [{ "scope": scope, "spans": spans }],
                }],
            });
            let sent = post(&client, &url, &body).await;
            stall.check(sent.map_err(|error| {
                anyhow!("the collector did not take spans: {error:#}; they are dropped")
            }));
            if finished.len() < SPANS_A_REQUEST {
                tokio::time::sleep(GATHER_FOR).await;
            }
        }
    });
    Ok(())
}

/// The URL may hold a key, so no error gives it.
async fn post(client: &Client, url: &Url, body: &Value) -> Result<()> {
    let response = client
        .post(url.clone())
        .json(body)
        .send()
        .await
        .map_err(reqwest::Error::without_url)?;
    ensure!(
        response.status().is_success(),
        "it answered {}",
        response.status()
    );
    Ok(())
}

fn text(key: &str, value: &str) -> Value {
    json!({ "key": key, "value": { "stringValue": value } })
}

fn nanos(time: SystemTime) -> String {
    time.duration_since(SystemTime::UNIX_EPOCH)
        .unwrap_or_default()
        .as_nanos()
        .to_string()
}

fn span_json(span: FinishedSpan) -> Value {
    let status = match span.error {
        Some(message) => json!({ "code": STATUS_ERROR, "message": message }),
        None => json!({}),
    };
    json!({
        "traceId": span.context.trace_id(),
        "spanId": format!("{:016x}", span.context.span),
        "parentSpanId": span.parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
        "name": format!("{} {}", span.plugin, span.event_id),
        "kind": KIND_CONSUMER,
        "startTimeUnixNano": nanos(span.began),
        "endTimeUnixNano": nanos(span.ended),
        "attributes": [
            text("messaging.message.id", &span.uid),
            text("andon.plugin", &span.plugin),
            text("andon.tenant", &span.tenant),
            text("andon.key", &span.key),
            { "key": "andon.attempt", "value": { "intValue": span.attempt.to_string() } },
        ],
        "status": status,
    })
}

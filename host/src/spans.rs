//! A span for each call, exported over OTLP as JSON. With no collector, trace context passes through unchanged.
//!
//! A slow collector costs spans, never events.

use std::{
    sync::{Arc, OnceLock},
    time::{Duration, SystemTime},
};

use anyhow::{Result, anyhow, ensure};
use reqwest::{Client, StatusCode, Url, redirect};
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::{
    config::Telemetry,
    event::{Event, EventId, Name, TraceParent},
    stalls::StallWatch,
};

const QUEUED_SPANS: usize = 8192;
const SPANS_A_REQUEST: usize = 1024;
const GATHER_FOR: Duration = Duration::from_millis(100);
const ANSWER_WITHIN: Duration = Duration::from_secs(10);

static EXPORTER: OnceLock<Exporter> = OnceLock::new();

struct Exporter {
    sample: f64,
    spans: mpsc::Sender<Ended>,
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub struct Span {
    /// What the call passes on.
    pub context: TraceParent,
    parent: Option<u64>,
    began: SystemTime,
}

struct Ended {
    span: Span,
    at: SystemTime,
    id: EventId,
    attempt: u32,
    /// The plugin, and the event's uid, tenant and key.
    names: [Name; 4],
    error: Option<String>,
}

impl Span {
    /// `None` if the event is in no trace.
    pub fn begin(event: &Event) -> Option<Self> {
        let given = event.trace_parent();
        let Some(exporter) = EXPORTER.get() else {
            return given.map(|context| Self {
                context,
                parent: None,
                began: SystemTime::UNIX_EPOCH,
            });
        };
        let context = given.or_else(|| {
            // From the event, so that all its plugins and attempts come to one trace.
            let print = event.fingerprint();
            let trace = u128::from(print.uid) << 64 | u128::from(print.rest);
            (print.rest as f64 <= exporter.sample * u64::MAX as f64).then_some(TraceParent {
                trace,
                span: 0,
                sampled: true,
            })
        })?;
        let span = if context.sampled {
            fastrand::u64(1..)
        } else {
            context.span
        };
        let parent = given.map(|given| given.span);
        Some(Self {
            context: TraceParent { span, ..context },
            parent,
            began: SystemTime::now(),
        })
    }

    pub fn end(self, plugin: &Name, event: &Arc<Event>, attempt: u32, error: Option<&str>) {
        if let Some(exporter) = EXPORTER.get().filter(|_| self.context.sampled)
            && let Ok(room) = exporter.spans.try_reserve()
        {
            let names = [
                plugin.clone(),
                event.uid.clone(),
                event.tenant.clone(),
                event.key.clone().unwrap_or_default(),
            ];
            let error = error.map(|error| format!("{error:.500}"));
            room.send(Ended {
                span: self,
                at: SystemTime::now(),
                id: event.id,
                attempt,
                names,
                error,
            });
        }
    }
}

/// Does nothing unless the config names a collector.
pub fn export(telemetry: &Telemetry, service: &str, mut stall: StallWatch) -> Result<()> {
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
    let (spans, mut ended) = mpsc::channel(QUEUED_SPANS);
    EXPORTER.get_or_init(|| Exporter {
        sample: telemetry.sample,
        spans,
    });

    let resource = json!({ "attributes": [text("service.name", service)] });
    let scope = json!({ "name": "andon", "version": env!("CARGO_PKG_VERSION") });
    tokio::spawn(async move {
        let mut batch = Vec::new();
        while ended.recv_many(&mut batch, SPANS_A_REQUEST).await > 0 {
            let spans: Vec<_> = batch.drain(..).map(Ended::into_json).collect();
            let body = json!({ "resourceSpans": [{ "resource": resource, "scopeSpans": [{ "scope": scope, "spans": spans }] }] });
            let sent = post(&client, &url, &body).await;
            stall.check(sent.map_err(|error| {
                anyhow!("the collector did not take spans: {error:#}; they are dropped")
            }));
            if ended.len() < SPANS_A_REQUEST {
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

impl Ended {
    fn into_json(self) -> Value {
        const CONSUMER: u8 = 5;
        const FAILED: u8 = 2;
        let Self {
            span:
                Span {
                    context,
                    parent,
                    began,
                },
            at,
            id,
            attempt,
            names: [plugin, uid, tenant, key],
            error,
        } = self;
        let nanos = |time: SystemTime| {
            time.duration_since(SystemTime::UNIX_EPOCH)
                .unwrap_or_default()
                .as_nanos()
                .to_string()
        };
        json!({
            "traceId": context.trace_id(),
            "spanId": format!("{:016x}", context.span),
            "parentSpanId": parent.map(|parent| format!("{parent:016x}")).unwrap_or_default(),
            "name": format!("{plugin} {id}"),
            "kind": CONSUMER,
            "startTimeUnixNano": nanos(began),
            "endTimeUnixNano": nanos(at),
            "attributes": [
                text("messaging.message.id", &uid),
                text("andon.plugin", &plugin),
                text("andon.tenant", &tenant),
                text("andon.key", &key),
                { "key": "andon.attempt", "value": { "intValue": attempt.to_string() } },
            ],
            "status": error.map_or_else(|| json!({}), |message| json!({ "code": FAILED, "message": message })),
        })
    }
}

//! Records a span for each call, and queues the finished ones for an exporter.
//!
//! With no exporter, trace context passes through a call unchanged. A slow exporter costs spans,
//! never events.

use std::{sync::OnceLock, time::SystemTime};

use andon_model::{Event, EventId, Name, TraceParent};
use tokio::sync::mpsc;

const QUEUED_SPANS: usize = 8192;

static RECORDER: OnceLock<Recorder> = OnceLock::new();

struct Recorder {
    sample: f64,
    queue: mpsc::Sender<FinishedSpan>,
}

/// A call that has ended.
pub struct FinishedSpan {
    /// Its trace, and its own span id.
    pub context: TraceParent,
    /// The span id that its event came with.
    pub parent: Option<u64>,
    pub began: SystemTime,
    pub ended: SystemTime,
    pub plugin: Name,
    pub event_id: EventId,
    pub uid: Name,
    pub tenant: Name,
    /// Empty if the event has none.
    pub key: Name,
    pub attempt: u32,
    pub error: Option<String>,
}

/// Starts recording the spans of all calls in this process. `sample` is the share that is traced of
/// the events that come with no trace context. Only the first caller's queue is ever filled.
pub fn start_recording(sample: f64) -> mpsc::Receiver<FinishedSpan> {
    let (queue, finished) = mpsc::channel(QUEUED_SPANS);
    RECORDER.get_or_init(|| Recorder { sample, queue });
    finished
}

impl Recorder {
    /// A trace for an event that came with none, if it is sampled. Both are derived from the event,
    /// so that all its plugins and attempts come to one trace.
    fn start_trace(&self, event: &Event) -> Option<TraceParent> {
        let fingerprint = event.fingerprint();
        let trace = u128::from(fingerprint.uid) << 64 | u128::from(fingerprint.rest);
        let is_sampled = fingerprint.rest as f64 <= self.sample * u64::MAX as f64;
        is_sampled.then_some(TraceParent {
            trace,
            span: 0,
            sampled: true,
        })
    }
}

/// A call that is under way.
#[derive(Clone, Copy)]
pub(crate) struct OpenSpan {
    /// What the call passes on.
    pub context: TraceParent,
    parent: Option<u64>,
    began: SystemTime,
}

impl OpenSpan {
    /// `None` if the event is in no trace.
    pub(crate) fn begin(event: &Event) -> Option<Self> {
        let given = event.trace_parent();
        let Some(recorder) = RECORDER.get() else {
            return given.map(|context| Self {
                context,
                parent: None,
                began: SystemTime::UNIX_EPOCH,
            });
        };
        let mut context = given.or_else(|| recorder.start_trace(event))?;
        if context.sampled {
            context.span = fastrand::u64(1..);
        }
        Some(Self {
            context,
            parent: given.map(|given| given.span),
            began: SystemTime::now(),
        })
    }

    pub(crate) fn end(self, plugin: &Name, event: &Event, attempt: u32, error: Option<&str>) {
        if self.context.sampled
            && let Some(recorder) = RECORDER.get()
            && let Ok(slot) = recorder.queue.try_reserve()
        {
            slot.send(FinishedSpan {
                context: self.context,
                parent: self.parent,
                began: self.began,
                ended: SystemTime::now(),
                plugin: plugin.clone(),
                event_id: event.id,
                uid: event.uid.clone(),
                tenant: event.tenant.clone(),
                key: event.key.clone().unwrap_or_default(),
                attempt,
                error: error.map(|error| format!("{error:.500}")),
            });
        }
    }
}

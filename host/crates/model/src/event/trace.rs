//! W3C trace context, which travels in an event's `meta`.

use std::fmt;

use super::{Body, Event};

pub const TRACE_PARENT: &str = "traceparent";
pub const TRACE_STATE: &str = "tracestate";
const MAX_STATE_BYTES: usize = 512;

#[derive(Clone, Copy)]
pub struct TraceParent {
    pub trace: u128,
    pub span: u64,
    pub sampled: bool,
}

impl TraceParent {
    fn parse(text: &str) -> Option<Self> {
        let mut parts = text.trim().split('-');
        let mut hex = |digits: usize| {
            let part = parts
                .next()
                .filter(|part| part.len() == digits && part.bytes().all(|b| b.is_ascii_hexdigit()));
            u128::from_str_radix(part?, 16).ok()
        };
        let version = hex(2)?;
        let trace = hex(32)?;
        let span = hex(16)? as u64;
        let flags = hex(2)?;
        (version != 0xFF && trace != 0 && span != 0).then_some(Self {
            trace,
            span,
            sampled: flags & 1 == 1,
        })
    }

    pub fn trace_id(self) -> String {
        format!("{:032x}", self.trace)
    }

    /// The headers, or the meta, that pass it on from the handling of `cause`.
    pub fn headers(self, cause: &Event) -> impl Iterator<Item = (String, String)> + use<> {
        let fits = |state: &&str| {
            state.len() <= MAX_STATE_BYTES && state.bytes().all(|b| matches!(b, b' '..=b'~'))
        };
        let state = cause
            .meta(TRACE_STATE)
            .filter(fits)
            .map(|state| (TRACE_STATE.to_owned(), state.to_owned()));
        [(TRACE_PARENT.to_owned(), self.to_string())]
            .into_iter()
            .chain(state)
    }
}

impl fmt::Display for TraceParent {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "00-{:032x}-{:016x}-{:02x}",
            self.trace,
            self.span,
            u8::from(self.sampled)
        )
    }
}

impl Event {
    /// An invalid `traceparent` is ignored, as the standard requires.
    pub fn trace_parent(&self) -> Option<TraceParent> {
        TraceParent::parse(self.meta(TRACE_PARENT)?)
    }

    /// Takes the context from its message's headers, unless the envelope has its own.
    pub(super) fn adopt_trace(&mut self, body: &Body) {
        if let Some(parent) = body.header(TRACE_PARENT).and_then(TraceParent::parse)
            && self.meta(TRACE_PARENT).is_none()
        {
            self.set_meta(TRACE_PARENT, parent.to_string());
            if let Some(state) = body
                .header(TRACE_STATE)
                .filter(|state| state.len() <= MAX_STATE_BYTES)
            {
                self.set_meta(TRACE_STATE, state.to_owned());
            }
        }
    }
}

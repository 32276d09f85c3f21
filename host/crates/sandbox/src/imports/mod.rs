//! What a guest can reach: one file for each import in `plugin.wit`, and a WASI with nothing in it.

mod alerts;
mod bus;
mod host;
mod http;
mod mail;
mod redis;
mod sql;
mod state;
mod timers;
mod wasi;

use std::sync::Arc;

use andon_engine::StateCache;
use andon_model::{
    Effects, Event, MAX_NAME_BYTES, Name, StateKey, StateKind, TRACE_PARENT, TraceParent,
    check_data, clock::now_ms,
};
use anyhow::Result;
use bytes::Bytes;
use bytesize::ByteSize;
use foldhash::HashMap;
use parking_lot::Mutex;
use wasmtime::{
    Engine,
    component::{HasSelf, Linker},
};

use self::wasi::Wasi;
use crate::{
    bindings as wit,
    grants::Grants,
    log::Log,
    memory::Memory,
    meter::Meter,
    stop::{MAX_CALL_BYTES, Stop},
    transactions::Transactions,
};

/// Charged for each state write, emit, timer and alert, so that many small ones cannot slip under
/// the limit.
const OVERHEAD_BYTES: usize = 256;

/// The host's side of one instance.
pub(crate) struct Guest {
    pub grants: Arc<Grants>,
    pub state: Arc<StateCache>,
    pub memory: Memory,
    pub log: Arc<Mutex<Log>>,
    /// The event being handled.
    pub event: Option<Arc<Event>>,
    pub trace: Option<TraceParent>,
    pub transactions: Transactions,
    meter: Arc<Meter>,
    /// What the call has asked for, held back until it succeeds.
    effects: Effects,
    /// They join the effects when the call ends.
    writes: HashMap<StateKey, Option<Bytes>>,
    /// The alerts that the call has opened or cleared.
    opened: HashMap<Name, bool>,
    /// Made on first use: most guests import none of it.
    wasi: Option<Box<Wasi>>,
}

pub(crate) fn linker(engine: &Engine) -> Result<Linker<Guest>> {
    let mut linker = Linker::new(engine);
    wit::Plugin::add_to_linker::<_, HasSelf<_>>(&mut linker, |guest| guest)?;
    wasmtime_wasi::p2::add_to_linker_async(&mut linker)?;
    Ok(linker)
}

impl wit::types::Host for Guest {}

impl Guest {
    pub(crate) fn new(grants: Arc<Grants>, state: Arc<StateCache>, meter: Arc<Meter>) -> Self {
        let memory = Memory::new(
            grants.account.clone(),
            meter.clone(),
            grants.config.memory.0 as usize,
        );
        let log = Arc::new(Mutex::new(Log::new(grants.name.clone())));
        Self {
            grants,
            state,
            memory,
            log,
            event: None,
            trace: None,
            transactions: Transactions::default(),
            meter,
            effects: Effects::default(),
            writes: HashMap::default(),
            opened: HashMap::default(),
            wasi: None,
        }
    }

    /// Takes what the call has asked for, and leaves a clean slate.
    pub(crate) fn take_effects(&mut self) -> Effects {
        let mut effects = std::mem::take(&mut self.effects);
        effects.state.reserve_exact(self.writes.len());
        effects.state.extend(self.writes.drain());
        self.writes.shrink_to(16);
        self.opened = HashMap::default();
        effects
    }

    fn event(&self) -> Result<&Event, Stop> {
        self.event
            .as_deref()
            .ok_or_else(|| Stop::Host("a guest ran outside a call".to_owned()))
    }

    /// Adds the call's trace context to the headers of a request or the meta of an emit, unless
    /// they have one.
    fn pass_trace(&self, to: &mut Vec<(String, String)>) {
        if let (Some(trace), Some(event)) = (self.trace, &self.event)
            && !to
                .iter()
                .any(|(name, _)| name.eq_ignore_ascii_case(TRACE_PARENT))
        {
            to.extend(trace.headers(event));
        }
    }

    /// The state key of this name for the event's tenant and key.
    fn state_key(&self, kind: StateKind, name: String) -> Result<StateKey, Stop> {
        Ok(StateKey::of(
            self.event()?,
            kind,
            checked_name("a name", name)?,
        ))
    }

    /// Reads a value as this call has left it.
    fn read(&self, key: &StateKey) -> Result<Option<Bytes>, Stop> {
        match self.writes.get(key) {
            Some(written) => Ok(written.clone()),
            None => self
                .state
                .get(key)
                .map_err(|error| Stop::Host(format!("{error:#}"))),
        }
    }

    fn write(&mut self, key: StateKey, value: Option<Bytes>) -> Result<(), Stop> {
        self.charge(value.as_ref().map_or(0, Bytes::len))?;
        self.writes.insert(key, value);
        Ok(())
    }

    /// Counts one effect against the limit on what a call may hand the host.
    fn charge(&mut self, bytes: usize) -> Result<(), Stop> {
        self.effects.bytes += OVERHEAD_BYTES + bytes;
        if self.effects.bytes > MAX_CALL_BYTES {
            let limit = ByteSize(MAX_CALL_BYTES as u64);
            return Err(Stop::Limit(format!(
                "the call handed the host more than {limit} of state, emits, timers and alerts"
            )));
        }
        Ok(())
    }

    /// Accepts the data of a new event, and charges the call for it and for `other_bytes` beside
    /// it.
    fn accept_data(
        &mut self,
        what: &str,
        data: Vec<u8>,
        other_bytes: usize,
    ) -> Result<String, Stop> {
        let bytes = data.len() + other_bytes;
        let limit = self.grants.envelope.max_event_bytes;
        if bytes > limit {
            return Err(Stop::Limit(format!(
                "{what} is larger than {} (limits.event)",
                ByteSize(limit as u64)
            )));
        }
        self.charge(bytes)?;
        let text = if data.is_empty() {
            Ok("null".to_owned())
        } else {
            String::from_utf8(data)
        };
        let checked = text
            .map_err(Into::into)
            .and_then(|text| check_data(&text).map(|()| text));
        checked.map_err(|error| Stop::Misuse(format!("the data of {what} is refused: {error}")))
    }
}

fn checked_name(what: &str, name: String) -> Result<Name, Stop> {
    if name.len() > MAX_NAME_BYTES {
        return Err(Stop::Misuse(format!(
            "{what} is longer than {MAX_NAME_BYTES} bytes: {name:.40}…"
        )));
    }
    Ok(name.as_str().into())
}

fn due_ms(delay_ms: u64) -> i64 {
    // Rounded up, so that nothing falls due early.
    now_ms().saturating_add_unsigned(delay_ms.saturating_add(1))
}

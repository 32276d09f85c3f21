//! One instance of a plugin, and a call into it.

use std::{pin::pin, sync::Arc};

use andon_engine::StateCache;
use andon_model::{Event, EventId, Failure, Name, Verdict};
use anyhow::Result;
use parking_lot::Mutex;
use wasmtime::Store;

use crate::{
    bindings as wit,
    compile::Code,
    config::InstanceUse,
    grants::Grants,
    imports::Guest,
    log::Log,
    meter::Meter,
    spans::OpenSpan,
    stop::{MAX_CALL_BYTES, Stop},
    transactions::Transactions,
    verdict::{failure_of_trap, verdict_of_trap},
};

/// Serves one tenant, one call at a time.
pub(crate) struct Instance {
    store: Store<Guest>,
    code: Code,
    meter: Arc<Meter>,
    /// `None` until the first call, whose time limit covers instantiation, and after a trap.
    exports: Option<wit::Plugin>,
    tenant: Name,
}

/// How a run of guest code ended.
struct Exit<T> {
    result: wasmtime::Result<T>,
    /// What it last logged as errors, which is where a panic leaves its message.
    error_log: String,
}

impl Instance {
    pub(crate) fn new(
        code: Code,
        grants: Arc<Grants>,
        state: Arc<StateCache>,
        tenant: Name,
    ) -> Self {
        let meter = Arc::new(Meter::default());
        let mut store = Store::new(code.pre.engine(), Guest::new(grants, state, meter.clone()));
        store.limiter_async(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_CALL_BYTES);
        let ticked = meter.clone();
        store.epoch_deadline_callback(move |_| ticked.on_tick());
        Self {
            store,
            code,
            meter,
            exports: None,
            tenant,
        }
    }

    fn grants(&self) -> &Grants {
        &self.store.data().grants
    }

    pub(crate) fn take_transactions(&mut self) -> Transactions {
        std::mem::take(&mut self.store.data_mut().transactions)
    }

    /// What its memories and tables hold.
    pub(crate) fn memory_bytes(&self) -> usize {
        self.store.data().memory.used_bytes
    }

    pub(crate) fn log(&self) -> &Mutex<Log> {
        &self.store.data().log
    }

    pub(crate) fn tenant(&self) -> &Name {
        &self.tenant
    }

    pub(crate) fn is_reusable(&self) -> bool {
        self.exports.is_some() && self.grants().config.instance == InstanceUse::Reuse
    }

    /// Asks for the manifest, on an instance that has no state and is then dropped.
    pub(crate) async fn describe(
        code: Code,
        grants: Arc<Grants>,
    ) -> Result<Result<wit::types::Manifest, Failure>> {
        let mut instance = Self::new(code, grants, Arc::default(), Name::default());
        let no_event = Arc::new(Event::new(EventId(0), Name::default(), None, String::new()));
        let exit = instance
            .enter(no_event, async |exports, store| {
                exports.andon_plugin_handler().call_describe(store).await
            })
            .await;
        Ok(match exit.result {
            Ok(manifest) => Ok(manifest),
            Err(trap) => Err(failure_of_trap(
                &trap,
                &instance.grants().config,
                &exit.error_log,
            )?),
        })
    }

    /// Calls the guest with the event, and `data` in place of the event's own. The transactions
    /// that it leaves open must then be ended: see [`Self::take_transactions`].
    pub(crate) async fn handle(
        &mut self,
        event: &Arc<Event>,
        data: String,
        attempt: u32,
    ) -> Result<Verdict> {
        let span = OpenSpan::begin(event);
        let argument = &wit::types::Event {
            event_id: event.id.0,
            uid: event.uid.to_string(),
            tenant: event.tenant.to_string(),
            key: event.key.as_ref().map(Name::to_string),
            time_ms: event.time_ms,
            attempt,
            meta: event.meta.clone(),
            data: data.into_bytes(),
        };
        let verdict = loop {
            let is_reused = self.exports.is_some();
            self.store.data_mut().trace = span.map(|span| span.context);
            let exit = self
                .enter(event.clone(), async move |exports, store| {
                    exports
                        .andon_plugin_handler()
                        .call_handle(store, argument)
                        .await
                })
                .await;
            let effects = self.store.data_mut().take_effects();
            match exit.result {
                Ok(Ok(())) => break Ok(Verdict::Done(effects)),
                Ok(Err(failure)) => break Ok(failure.into()),
                // What earlier calls leaked is not this event's fault, so it gets a new instance.
                Err(trap)
                    if is_reused && matches!(trap.downcast_ref(), Some(Stop::OutOfMemory)) =>
                {
                    self.renew()
                }
                Err(trap) => break verdict_of_trap(&trap, &self.grants().config, &exit.error_log),
            }
        };
        if let Some(span) = span {
            let error = match &verdict {
                Ok(Verdict::Retry(failure) | Verdict::Reject(failure)) => {
                    Some(failure.reason.as_str())
                }
                _ => None,
            };
            span.end(&self.grants().name, event, attempt, error);
        }
        verdict
    }

    fn renew(&mut self) {
        let guest = self.store.data();
        *self = Self::new(
            self.code.clone(),
            guest.grants.clone(),
            guest.state.clone(),
            self.tenant.clone(),
        );
    }

    /// Runs guest code under the limits.
    async fn enter<T>(
        &mut self,
        event: Arc<Event>,
        call: impl AsyncFnOnce(&wit::Plugin, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> Exit<T> {
        let Self {
            store,
            code,
            meter,
            exports,
            ..
        } = self;
        let guest = store.data_mut();
        guest.log.lock().begin(event.clone(), guest.trace);
        guest.event = Some(event);
        let limit = guest.grants.config.timeout.0;
        store.set_epoch_deadline(1);

        let result = {
            let run = pin!(async {
                let exports = match exports {
                    Some(exports) => exports,
                    None => {
                        // Boxed, so that its size is not carried through every call.
                        let instantiate = Box::pin(code.pre.instantiate_async(&mut *store));
                        exports.insert(instantiate.await?)
                    }
                };
                call(exports, store).await
            });
            meter.run(limit, run).await
        };

        let guest = store.data_mut();
        guest.event = None;
        let is_small_enough = guest.memory.end_call();
        if !is_small_enough || result.is_err() {
            *exports = None;
        }
        let error_log = guest.log.lock().end();
        Exit { result, error_log }
    }
}

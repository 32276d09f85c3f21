//! One instance of a plugin, and a call into it.

use std::{pin::pin, sync::Arc};

use anyhow::Result;
use parking_lot::Mutex;
use wasmtime::Store;

use super::{
    Cells, Grants, Transactions, Verdict,
    effects::MAX_CALL_BYTES,
    imports::Guest,
    log::Log,
    meter::Meter,
    verdict::{Stop, judge},
    wit,
};
use crate::{
    config::InstanceUse,
    event::{Event, EventId, Name, Subscription},
    spans::Span,
    store::{Cause, Failure},
};

/// Serves one tenant, one call at a time.
pub struct Instance {
    store: Store<Guest>,
    meter: Arc<Meter>,
    /// `None` until the first call, whose time limit covers instantiation, and after a trap.
    exports: Option<wit::Plugin>,
    tenant: Name,
}

impl Instance {
    pub(super) fn new(grants: Arc<Grants>, cells: Arc<Cells>, tenant: Name) -> Box<Self> {
        let meter = Arc::new(Meter::default());
        let engine = grants.code.pre.engine().clone();
        let mut store = Store::new(&engine, Guest::new(grants, cells, meter.clone()));
        store.limiter_async(|guest| &mut guest.memory);
        store.set_hostcall_fuel(MAX_CALL_BYTES);
        let ticked = meter.clone();
        store.epoch_deadline_callback(move |_| ticked.on_tick());
        Box::new(Self {
            store,
            meter,
            exports: None,
            tenant,
        })
    }

    pub fn grants(&self) -> &Arc<Grants> {
        &self.store.data().grants
    }

    pub fn take_transactions(&mut self) -> Transactions {
        std::mem::take(&mut self.store.data_mut().transactions)
    }

    /// What its memories and tables hold.
    pub fn memory_bytes(&self) -> usize {
        self.store.data().memory.used_bytes
    }

    pub(super) fn log(&self) -> &Mutex<Log> {
        &self.store.data().log
    }

    pub(super) fn tenant(&self) -> &Name {
        &self.tenant
    }

    pub(super) fn is_reusable(&self) -> bool {
        self.exports.is_some() && self.grants().config.instance == InstanceUse::Reuse
    }

    pub(super) async fn describe(
        grants: Arc<Grants>,
    ) -> Result<Result<wit::types::Manifest, Failure>> {
        let mut instance = Self::new(grants, Arc::default(), Name::default());
        let nothing = Arc::new(Event::new(EventId(0), Name::default(), None, String::new()));
        let described = instance.enter(nothing, async |exports, store| {
            exports.andon_plugin_handler().call_describe(store).await
        });
        Ok(match described.await {
            (Ok(manifest), _) => Ok(manifest),
            (Err(error), last_words) => Err(
                match judge(&error, &instance.grants().config, &last_words)? {
                    Verdict::Retry(failure) | Verdict::Reject(failure) => failure,
                    _ => Failure::new(Cause::Trap, error.to_string()),
                },
            ),
        })
    }

    /// What it leaves open must then be ended: see [`Self::take_transactions`] and [`Cells::settle_alerts`].
    pub async fn handle(
        self: Box<Self>,
        event: Arc<Event>,
        attempt: u32,
    ) -> (Box<Self>, Result<Verdict>) {
        match self.data_of(&event) {
            Ok(Some(data)) => self.handle_with(event, data, attempt).await,
            stale => (self, stale.map(|_| Verdict::Cancelled)),
        }
    }

    pub(super) async fn handle_with(
        mut self: Box<Self>,
        event: Arc<Event>,
        data: String,
        attempt: u32,
    ) -> (Box<Self>, Result<Verdict>) {
        let span = Span::begin(&event);
        let argument = wit::types::Event {
            event_id: event.id.0,
            uid: event.uid.to_string(),
            tenant: event.tenant.to_string(),
            key: event.key.as_ref().map(Name::to_string),
            time_ms: event.time_ms,
            attempt,
            meta: event.meta.clone(),
            data: data.into_bytes(),
        };
        loop {
            let reused = self.exports.is_some();
            let argument = &argument;
            self.store.data_mut().trace = span.map(|span| span.context);
            let call = self.enter(event.clone(), async move |exports, store| {
                exports
                    .andon_plugin_handler()
                    .call_handle(store, argument)
                    .await
            });
            let (result, last_words) = call.await;
            let guest = self.store.data_mut();
            let effects = guest.take_effects();
            let verdict = match result {
                Ok(Ok(())) => guest.spend_timer(&event, effects).map(Verdict::Done),
                Ok(Err(failure)) => Ok(failure.into()),
                // What earlier calls leaked is not this event's fault.
                Err(error) if reused && matches!(error.downcast_ref(), Some(Stop::OutOfMemory)) => {
                    self = Self::new(
                        guest.grants.clone(),
                        guest.cells.clone(),
                        event.tenant.clone(),
                    );
                    continue;
                }
                Err(error) => judge(&error, &guest.grants.config, &last_words),
            };
            if let Some(span) = span {
                let failure = match &verdict {
                    Ok(Verdict::Retry(failure) | Verdict::Reject(failure)) => {
                        Some(failure.reason.as_str())
                    }
                    _ => None,
                };
                span.end(&guest.grants.name, &event, attempt, failure);
            }
            return (self, verdict);
        }
    }

    /// A recheck gets its alert as it is now. `None` if there is nothing left to call the guest for.
    fn data_of(&self, event: &Event) -> Result<Option<String>> {
        let guest = self.store.data();
        Ok(match event.id {
            EventId::RECHECK => guest
                .cells
                .alert_named_by(event)?
                .map(|alert| alert.event(event.id).data),
            _ => (!guest.is_stale_timer(event)?).then(|| event.data.clone()),
        })
    }

    /// Runs guest code under the limits. Also returns the guest's last words.
    async fn enter<T>(
        &mut self,
        event: Arc<Event>,
        call: impl AsyncFnOnce(&wit::Plugin, &mut Store<Guest>) -> wasmtime::Result<T>,
    ) -> (wasmtime::Result<T>, String) {
        let Self {
            store,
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
                    // Boxed, so that its size is not carried through every call.
                    None => {
                        let pre = store.data().grants.code.pre.clone();
                        exports.insert(Box::pin(pre.instantiate_async(&mut *store)).await?)
                    }
                };
                call(exports, store).await
            });
            meter.run(limit, run).await
        };

        let guest = store.data_mut();
        guest.event = None;
        if !guest.memory.settle() || result.is_err() {
            *exports = None;
        }
        (result, guest.log.lock().end())
    }
}

impl From<wit::types::Subscription> for Subscription {
    fn from(subscription: wit::types::Subscription) -> Self {
        match subscription {
            wit::types::Subscription::Event(id) => Self::Event(EventId(id)),
            wit::types::Subscription::Module(module) => Self::Module(module),
        }
    }
}

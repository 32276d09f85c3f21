//! The handles on the outside world that every part of the engine is given.

use std::sync::Arc;

use andon_model::{Now, StateKey};
use anyhow::Result;
use serde::de::DeserializeOwned;

use crate::{coordinator::Coordinator, runtime::Runtime, stalls::Stalls, store::Store};

#[derive(Clone)]
pub struct Services {
    pub runtime: Arc<dyn Runtime>,
    pub store: Arc<dyn Store>,
    pub coordinator: Arc<dyn Coordinator>,
    pub stalls: Stalls,
}

impl Services {
    pub fn new(
        runtime: Arc<dyn Runtime>,
        store: Arc<dyn Store>,
        coordinator: Arc<dyn Coordinator>,
    ) -> Self {
        let stalls = Stalls::new(runtime.clone(), coordinator.host_name().map(str::to_owned));
        Self {
            runtime,
            store,
            coordinator,
            stalls,
        }
    }

    pub fn now(&self) -> Now {
        self.runtime.now()
    }

    /// Reads the store from async code.
    pub async fn read<T: Send + 'static>(
        &self,
        read: impl FnOnce(&dyn Store) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let store = self.store.clone();
        self.runtime.blocking(move || read(&*store)).await
    }

    /// Reads one of the host's own values, which `Change::remember` has set.
    pub async fn remembered<T: DeserializeOwned>(&self, key: StateKey) -> Result<Option<T>> {
        let bytes = self.read(move |store| store.value("", &key)).await?;
        Ok(bytes
            .map(|bytes| postcard::from_bytes(&bytes))
            .transpose()?)
    }
}

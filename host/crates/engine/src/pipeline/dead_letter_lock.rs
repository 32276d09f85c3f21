//! The right to change dead letters, which one task of one host has at a time.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use tokio::sync::{Mutex, OwnedMutexGuard};

use crate::services::Services;

const LOCK_AGAIN_AFTER: Duration = Duration::from_millis(20);
const UNLOCK_AGAIN_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct DeadLetterLock {
    services: Services,
    on_this_host: Arc<Mutex<()>>,
}

pub struct DeadLetterGuard {
    services: Services,
    on_this_host: Option<OwnedMutexGuard<()>>,
}

impl DeadLetterLock {
    pub(crate) fn new(services: Services) -> Self {
        Self {
            services,
            on_this_host: Arc::default(),
        }
    }

    /// Hold the guard from reading dead letters until the change to them is committed, so that
    /// none is used twice.
    pub async fn lock(&self) -> Result<DeadLetterGuard> {
        // The guard comes first, so that the lock is given back even if its answer is lost.
        let guard = DeadLetterGuard {
            services: self.services.clone(),
            on_this_host: Some(self.on_this_host.clone().lock_owned().await),
        };
        while !self.services.coordinator.try_lock_dead_letters().await? {
            self.services.runtime.sleep(LOCK_AGAIN_AFTER).await;
        }
        Ok(guard)
    }
}

impl Drop for DeadLetterGuard {
    fn drop(&mut self) {
        let services = self.services.clone();
        let on_this_host = self.on_this_host.take();
        self.services.runtime.spawn(Box::pin(async move {
            let mut stall = services.stalls.watch("replays and discards");
            while stall
                .check(services.coordinator.unlock_dead_letters().await)
                .is_none()
            {
                services.runtime.sleep(UNLOCK_AGAIN_AFTER).await;
            }
            drop(stall);
            drop(on_this_host);
        }));
    }
}

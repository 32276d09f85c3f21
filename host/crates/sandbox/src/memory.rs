//! Holds each instance to its limit, and all of them to the host's budget.
//!
//! A plugin may fill half the budget. Past that its calls wait, and go on one at a time, each up to
//! the instance's own limit. So no plugin takes it all.
//!
//! The call that goes on may then wait for a SQL connection, and the calls that hold those may need
//! memory. So calls take turns only with those that hold as many connections as they do, and
//! waiting never ends in deadlock.

use std::sync::{
    Arc,
    atomic::{AtomicUsize, Ordering::Relaxed},
};

use tokio::sync::{Mutex, OwnedMutexGuard};
use wasmtime::{ResourceLimiterAsync, Result};

use crate::{meter::Meter, stop::Stop};

/// What a plugin may use whatever the others have taken.
const FLOOR_BYTES: usize = 8 << 20;
/// Each memory reserves gigabytes of address space, however small it is.
const MAX_MEMORIES: usize = 4;

pub(crate) struct Budget {
    total_bytes: usize,
    used_bytes: AtomicUsize,
}

impl Budget {
    pub(crate) fn new(total_bytes: usize) -> Self {
        Self {
            total_bytes,
            used_bytes: AtomicUsize::new(0),
        }
    }
}

/// One plugin's use of the budget.
pub(crate) struct Account {
    budget: Arc<Budget>,
    used_bytes: AtomicUsize,
    /// The right to go past the plugin's share: one for each number of SQL connections that a call
    /// may hold.
    overdrafts: parking_lot::Mutex<Vec<Arc<Mutex<()>>>>,
}

impl Account {
    pub(crate) fn new(budget: Arc<Budget>) -> Self {
        Self {
            budget,
            used_bytes: AtomicUsize::new(0),
            overdrafts: Default::default(),
        }
    }

    fn overdraft(&self, connections_held: usize) -> Arc<Mutex<()>> {
        let mut overdrafts = self.overdrafts.lock();
        if overdrafts.len() <= connections_held {
            overdrafts.resize_with(connections_held + 1, Arc::default);
        }
        overdrafts[connections_held].clone()
    }

    fn has_room_for(&self, bytes: usize) -> bool {
        let Budget {
            total_bytes,
            used_bytes,
        } = &*self.budget;
        let own = self.used_bytes.load(Relaxed) + bytes;
        own <= FLOOR_BYTES
            || (own <= total_bytes / 2 && used_bytes.load(Relaxed) + bytes <= *total_bytes)
    }

    /// Whether idle instances should make way for running ones.
    pub(crate) fn is_tight(&self) -> bool {
        !self.has_room_for(self.used_bytes.load(Relaxed) / 8)
    }
}

/// One instance's memories and tables.
pub(crate) struct Memory {
    account: Arc<Account>,
    meter: Arc<Meter>,
    limit_bytes: usize,
    pub used_bytes: usize,
    /// The SQL connections of the call that is running.
    pub connections_held: usize,
    overdraft: Option<OwnedMutexGuard<()>>,
}

impl Memory {
    pub(crate) fn new(account: Arc<Account>, meter: Arc<Meter>, limit_bytes: usize) -> Self {
        Self {
            account,
            meter,
            limit_bytes,
            used_bytes: 0,
            connections_held: 0,
            overdraft: None,
        }
    }

    /// Ends a call. Returns whether the instance is small enough to keep.
    pub(crate) fn end_call(&mut self) -> bool {
        self.connections_held = 0;
        let was_overdrawn = self.overdraft.take().is_some();
        !was_overdrawn && self.used_bytes <= self.limit_bytes / 4 * 3
    }

    async fn grow(&mut self, bytes: usize) -> Result<bool> {
        if self.used_bytes.saturating_add(bytes) > self.limit_bytes {
            return Err(Stop::OutOfMemory.into());
        }
        if self.overdraft.is_none() && !self.account.has_room_for(bytes) {
            let overdraft = self.account.overdraft(self.connections_held);
            let guard = self.meter.wait_uncharged(overdraft.lock_owned()).await;
            // Others may have freed enough during the wait.
            self.overdraft = (!self.account.has_room_for(bytes)).then_some(guard);
        }
        self.used_bytes += bytes;
        self.account.used_bytes.fetch_add(bytes, Relaxed);
        self.account.budget.used_bytes.fetch_add(bytes, Relaxed);
        Ok(true)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        self.account.used_bytes.fetch_sub(self.used_bytes, Relaxed);
        self.account
            .budget
            .used_bytes
            .fetch_sub(self.used_bytes, Relaxed);
    }
}

#[async_trait::async_trait]
impl ResourceLimiterAsync for Memory {
    async fn memory_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow(desired - current).await
    }

    /// The system's refusal is no fault of the guest's, which would take it for its own limit.
    fn memory_grow_failed(&mut self, error: wasmtime::Error) -> Result<()> {
        if error.is::<rustix::io::Errno>() {
            Err(error)
        } else {
            Ok(())
        }
    }

    async fn table_growing(
        &mut self,
        current: usize,
        desired: usize,
        _maximum: Option<usize>,
    ) -> Result<bool> {
        self.grow((desired - current).saturating_mul(size_of::<usize>()))
            .await
    }

    fn instances(&self) -> usize {
        100
    }

    fn tables(&self) -> usize {
        100
    }

    fn memories(&self) -> usize {
        MAX_MEMORIES
    }
}

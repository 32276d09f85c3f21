//! The host's loops that are failing at this moment.
//!
//! A loop that tries again for ever must not fail in silence. It keeps a [`StallWatch`], and
//! whatever it tells that shows in the log, the status, the metrics and a system event, until the
//! loop recovers or ends.

use std::{collections::BTreeMap, sync::Arc};

use andon_model::{Printable, Stall, rfc3339};
use parking_lot::Mutex;

use crate::runtime::Runtime;

/// All of one host's stalls, by the work that has stopped.
#[derive(Clone)]
pub struct Stalls {
    runtime: Arc<dyn Runtime>,
    host: Option<String>,
    current: Arc<Mutex<BTreeMap<String, Stall>>>,
}

impl Stalls {
    pub(crate) fn new(runtime: Arc<dyn Runtime>, host: Option<String>) -> Self {
        Self {
            runtime,
            host,
            current: Arc::default(),
        }
    }

    /// `what` names the work, as in "the schedule shift". No two watches may have the same name.
    pub fn watch(&self, what: impl Into<String>) -> StallWatch {
        StallWatch {
            stalls: self.clone(),
            what: what.into(),
            is_stalled: false,
        }
    }

    pub fn all(&self) -> Vec<Stall> {
        self.current.lock().values().cloned().collect()
    }

    /// Why this work has stopped, if it has.
    pub fn reason(&self, what: &str) -> Option<String> {
        self.current
            .lock()
            .get(what)
            .map(|stall| stall.reason.clone())
    }
}

/// One loop's entry in [`Stalls`]. Dropping it takes the entry out.
pub struct StallWatch {
    stalls: Stalls,
    what: String,
    is_stalled: bool,
}

impl StallWatch {
    /// Logs the failure only if its reason is new, so that a loop can call this on every try.
    pub fn failed(&mut self, error: &anyhow::Error) {
        let reason = format!("{error:#}");
        let mut current = self.stalls.current.lock();
        let stall = current.entry(self.what.clone()).or_insert_with(|| Stall {
            host: self.stalls.host.clone(),
            what: self.what.clone(),
            reason: String::new(),
            since: rfc3339(self.stalls.runtime.now().wall_ms),
        });
        let is_new = stall.reason != reason;
        stall.reason.clone_from(&reason);
        drop(current);

        self.is_stalled = true;
        if is_new {
            tracing::error!("stalled: {}: {}", self.what, Printable(&reason));
        }
    }

    pub fn recovered(&mut self) {
        if self.is_stalled {
            self.remove();
            tracing::info!("no longer stalled: {}", self.what);
        }
    }

    /// Notes how one try has ended, and returns its value if it succeeded.
    pub fn check<T>(&mut self, result: anyhow::Result<T>) -> Option<T> {
        match &result {
            Ok(_) => self.recovered(),
            Err(error) => self.failed(error),
        }
        result.ok()
    }

    fn remove(&mut self) {
        self.is_stalled = false;
        self.stalls.current.lock().remove(&self.what);
    }
}

impl Drop for StallWatch {
    fn drop(&mut self) {
        if self.is_stalled {
            self.remove();
        }
    }
}

//! What passes between a caller who waits for its events and the hosts that run them.
//!
//! Stored by position, in a shared store.

use serde::{Deserialize, Serialize};

use crate::{Disposition, Name};

/// Says that a caller on this host waits to hear how the events fare.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct WaitRequest {
    pub host: i64,
    pub number: u64,
    /// `None` for all.
    pub plugins: Option<Vec<Name>>,
}

/// How some of a request's events have fared.
#[derive(Debug, Serialize, Deserialize)]
pub struct WaitAnswer {
    pub number: u64,
    pub uids: Vec<Name>,
    pub results: Vec<CallResult>,
}

/// How one event has fared with one plugin.
#[derive(Debug, Serialize, Deserialize)]
pub struct CallResult {
    pub uid: Name,
    pub plugin: Option<Name>,
    pub outcome: WaitStatus,
    pub reason: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum WaitStatus {
    Done,
    Waiting,
    Dead,
}

impl From<&Disposition> for WaitStatus {
    fn from(disposition: &Disposition) -> Self {
        match disposition {
            Disposition::Done(_) | Disposition::Cancelled => Self::Done,
            Disposition::Waiting(_) => Self::Waiting,
            Disposition::Dead(_) => Self::Dead,
        }
    }
}

//! The settings that decide how a plugin's events are scheduled, and how long records are kept.

use serde::{Deserialize, Serialize};

use crate::{Rate, Span};

/// How a plugin's events are scheduled: the operator's config over the plugin's own defaults.
#[derive(Clone, Debug, PartialEq)]
pub struct Policy {
    pub concurrency: usize,
    pub rate: Option<Rate>,
    pub order: Order,
    /// The wait before each retry.
    pub retry: Vec<Span>,
    /// How many failures in a row open the breaker. 0 turns it off.
    pub breaker: usize,
}

/// What a failed event does to those behind it in its lane.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// They pass it while it awaits a retry.
    None,
    /// They wait for its retries, and go on once it is a dead letter.
    #[default]
    Key,
    /// They wait until its dead letter is replayed or discarded.
    Strict,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct CallLimits {
    pub timeout_ms: i64,
    pub memory_bytes: u64,
    pub concurrency: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Retention {
    pub dedup: Span,
    pub history: Span,
}

impl Default for Retention {
    fn default() -> Self {
        Self {
            dedup: Span::DAY,
            history: Span::DAY,
        }
    }
}

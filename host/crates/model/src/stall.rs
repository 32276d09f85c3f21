//! Work that has stopped, as the status shows it.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Stall {
    /// Set only where hosts share a store.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<String>,
    /// The work that has stopped. It is a label in the metrics, so it holds nothing that a
    /// producer chooses.
    pub what: String,
    pub reason: String,
    pub since: String,
}

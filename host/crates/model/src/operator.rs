//! What operators have turned off, and the record of what they have done.
//!
//! Types that derive `Deserialize` are stored by position: add variants last, and migrate for
//! anything else.

use serde::{Deserialize, Serialize};

use crate::{EventId, Name, Version, new_uid};

/// Something that an operator has turned off. With no tenant, it is off for all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Switch {
    /// Recorded, but neither handled nor relayed.
    Event { tenant: Option<Name>, id: EventId },
    /// Kept, but not pushed.
    Alert { tenant: Option<Name>, name: Name },
    /// Paused.
    Plugin(Name),
    /// Paused by the host itself, for as long as this version serves, since its delayed events
    /// multiply.
    Runaway { plugin: Name, version: Version },
}

/// One entry of the audit list.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct AuditEntry {
    /// Saving it again updates the entry.
    pub uid: Name,
    pub at_ms: i64,
    pub by: String,
    pub why: String,
    pub action: String,
    pub subject: String,
    /// How many dead letters it has touched.
    pub count: Option<u64>,
}

impl AuditEntry {
    pub fn new(by: &str, why: &str, action: &str, subject: impl ToString, at_ms: i64) -> Self {
        Self {
            uid: new_uid(),
            at_ms,
            by: by.to_owned(),
            why: why.to_owned(),
            action: action.to_owned(),
            subject: subject.to_string(),
            count: None,
        }
    }
}

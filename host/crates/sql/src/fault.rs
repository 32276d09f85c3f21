//! The ways in which a statement fails, sorted by what the caller should do next.

use std::fmt;

#[derive(Clone, Debug)]
pub enum Fault {
    /// It may pass later, as after a deadlock.
    Failed(String),
    /// The server takes no writes, as the old one does after a failover.
    ReadOnly(String),
    MissingTable(String),
    /// The values themselves are at fault, or the statement is not allowed.
    Refused(String),
    Duplicate(String),
    TooLarge(String),
    /// The connection is gone, so a commit may or may not have happened.
    Lost(String),
}

impl Fault {
    /// Both databases give the standard's SQLSTATE.
    pub(crate) fn from_server(state: &str, message: &str, is_duplicate: bool) -> Self {
        let reason = format!("{message} (SQLSTATE {state})");
        match state.get(..2) {
            _ if is_duplicate => Self::Duplicate(reason),
            _ if state == "25006" => Self::ReadOnly(reason),
            _ if matches!(state, "42P01" | "42S02") => Self::MissingTable(reason),
            Some("22" | "23") => Self::Refused(reason),
            Some("08") => Self::Lost(reason),
            _ => Self::Failed(reason),
        }
    }

    /// Whether the same statement may succeed later.
    pub fn may_pass(&self) -> bool {
        matches!(
            self,
            Self::Failed(_) | Self::ReadOnly(_) | Self::MissingTable(_) | Self::Lost(_)
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Failed(why)
            | Self::ReadOnly(why)
            | Self::MissingTable(why)
            | Self::Refused(why)
            | Self::Duplicate(why)
            | Self::TooLarge(why)
            | Self::Lost(why) => f.write_str(why),
        }
    }
}

impl std::error::Error for Fault {}

//! Everything that must outlive the process. The only SQL.
//!
//! All writing is a [`Commit`]: plain data, numbered, applied whole or not at all, and safe to apply again.

mod commit;
mod history;
mod rows;
mod sqlite;

pub use commit::{Change, Commit, Count};
pub use history::{Record, Source, Step};
pub use rows::{
    Alert, AlertLevel, AlertRow, AlertStatus, Cause, Cell, CellKind, DeadFilter, DeadLetter, Failure, Job, Payload,
    PluginRecord, Progress, Scheduled, Seq, Standing, Target, Version,
};
pub use sqlite::{Counts, Page, Store, Writer, backup};

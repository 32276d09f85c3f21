//! Everything that must outlive the process. The only SQL.
//!
//! All writing is a [`Commit`]: plain data, numbered, applied whole or not at all, and safe to apply again.

mod alert;
mod commit;
mod counts;
mod history;
mod rows;
mod sqlite;

pub use alert::{Alert, AlertFilter, AlertLevel, AlertReport, AlertRow, AlertStatus, Carried, SendOutcome, SendResult};
pub use commit::{Change, Commit};
pub use counts::{Count, Counts};
pub use history::{Record, Source, Step};
pub use rows::{
    Cause, Cell, CellKind, DeadFilter, DeadLetter, Deed, Failure, Job, Payload, PluginRecord, Progress, Scheduled, Seq,
    Standing, Switch, Target, Version,
};
pub use sqlite::{Page, Store, Writer, backup};

//! Andon's data, which all its other crates speak: events and their envelope, jobs, alerts, and
//! the commit by which everything is written. It does no I/O.

mod alert;
pub mod clock;
mod commit;
mod counts;
mod dead_letter;
pub mod event;
mod history;
mod job;
mod operator;
mod partitions;
mod plugin;
mod policy;
mod printable;
mod query;
mod rate_limiter;
mod replay;
mod scheduled;
mod spelling;
mod stall;
mod state_key;
pub mod units;
mod verdict;
mod wait;

pub use alert::*;
pub use clock::Now;
pub use commit::*;
pub use counts::*;
pub use dead_letter::*;
pub use event::*;
pub use history::*;
pub use job::*;
pub use operator::*;
pub use partitions::*;
pub use plugin::*;
pub use policy::*;
pub use printable::*;
pub use query::*;
pub use rate_limiter::*;
pub use replay::*;
pub use scheduled::*;
pub use stall::*;
pub use state_key::*;
pub use units::{OneOrMany, Rate, Span};
pub use verdict::*;
pub use wait::*;

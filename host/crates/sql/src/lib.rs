//! Connections to PostgreSQL and MySQL.
//!
//! For other people's databases, a [`Pool`] puts both behind one set of [`Value`]s. It runs
//! plugins' statements in a [`Transaction`], keeps the ledger of calls, and reads producers' outbox
//! tables.
//!
//! [`DatabaseUrl`], [`connect_to_writable`] and [`postgres`] are the client layer beneath that,
//! which Andon's own store uses too.

mod config;
mod connection;
mod failover;
mod fault;
mod ledger;
mod mysql;
mod outbox;
mod pool;
pub mod postgres;
mod request;
mod statement;
mod timeouts;
mod url;
mod value;

pub use self::{
    config::{Database, TableName},
    failover::{Unreachable, connect_to_writable},
    fault::Fault,
    ledger::{CallId, LedgerRow},
    outbox::OutboxRow,
    pool::{Pool, Transaction},
    url::{DatabaseUrl, Dialect, Server, is_loopback},
    value::{Rows, Value},
};

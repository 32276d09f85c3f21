//! The outcome of one call, for a test to assert on.

use serde::de::DeserializeOwned;

use super::world::{CallRecord, ScopedName, Store};
use crate::{Alert, Error, Mail, Outgoing, Result, decode::decode, sql};

/// An SQL statement that a handler ran.
#[derive(Clone, Debug, PartialEq)]
pub struct Statement {
    pub database: String,
    pub text: String,
    pub params: Vec<sql::Value>,
}

/// What one call did, and the state and open alerts that its key had afterwards.
pub struct Run {
    pub(super) result: Result,
    pub(super) key: String,
    pub(super) store: Store,
    pub(super) call: CallRecord,
}

impl Run {
    /// Returns how the call ended.
    pub fn result(&self) -> &Result {
        &self.result
    }

    /// Asserts that the call succeeded.
    ///
    /// # Panics
    /// If the call failed.
    #[track_caller]
    pub fn done(self) -> Self {
        assert_eq!(self.result, Ok(()), "the call failed");
        self
    }

    /// Returns why the event was rejected, if it was.
    pub fn rejection(&self) -> Option<&str> {
        match &self.result {
            Err(Error::Reject(reason)) => Some(reason),
            _ => None,
        }
    }

    /// Returns a value of the key's state, as it was after the call.
    ///
    /// # Panics
    /// If the value is not a `T`.
    #[track_caller]
    pub fn state<T: DeserializeOwned>(&self, name: &str) -> Option<T> {
        let json = self.store.state.get(&ScopedName::new(&self.key, name))?;
        Some(decode(json).expect("the state has another type"))
    }

    /// Returns the alerts that this call raised.
    pub fn alerts(&self) -> &[Alert] {
        &self.call.alerts
    }

    /// Returns whether the key had an open alert of that name after the call.
    pub fn is_open(&self, alert: &str) -> bool {
        self.store
            .open_alerts
            .contains_key(&ScopedName::new(&self.key, alert))
    }

    /// Returns the events that this call emitted.
    pub fn emits(&self) -> &[Outgoing] {
        &self.call.emits
    }

    /// Returns the lines that this call logged, even if it failed.
    pub fn logs(&self) -> &[String] {
        &self.call.logs
    }

    /// Returns the SQL statements that this call committed.
    pub fn statements(&self) -> &[Statement] {
        &self.call.statements
    }

    /// Returns the mail that this call sent, even if it failed.
    pub fn mails(&self) -> &[Mail] {
        &self.call.mails
    }
}

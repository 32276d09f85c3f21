//! The three ways in which a handler can fail.

use std::{fmt::Display, time::Duration};

/// What a handler returns.
pub type Result<T = ()> = std::result::Result<T, Error>;

/// Why a handler failed. The host discards a failed call's state, timers, emits and alerts.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// The event may succeed later. It spends an attempt and follows the retry schedule.
    /// `?` converts any other error into this one.
    Retry(String),
    /// The event is handled again after this delay, and spends no attempt.
    Defer(Duration),
    /// The event can never succeed, and becomes a dead letter at once.
    Reject(String),
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error), |error| error.source());
        let messages: Vec<String> = causes.map(ToString::to_string).collect();
        Self::Retry(messages.join(": "))
    }
}

/// Fails the call, so that the event spends an attempt and follows the retry schedule.
pub fn retry<T>(reason: impl Display) -> Result<T> {
    Err(Error::Retry(reason.to_string()))
}

/// Fails the call, so that the event is handled again after `delay` and spends no attempt.
pub fn defer<T>(delay: Duration) -> Result<T> {
    Err(Error::Defer(delay))
}

/// Fails the call, so that the event becomes a dead letter at once.
pub fn reject<T>(reason: impl Display) -> Result<T> {
    Err(Error::Reject(reason.to_string()))
}

/// Rejects the event on a missing value, or on an error that no retry can fix.
pub trait OrReject<T> {
    /// Returns the value, or else rejects the event with `reason`, followed by the error if any.
    fn or_reject(self, reason: impl Display) -> Result<T>;
}

impl<T> OrReject<T> for Option<T> {
    fn or_reject(self, reason: impl Display) -> Result<T> {
        match self {
            Some(value) => Ok(value),
            None => reject(reason),
        }
    }
}

impl<T, E: Display> OrReject<T> for std::result::Result<T, E> {
    fn or_reject(self, reason: impl Display) -> Result<T> {
        match self {
            Ok(value) => Ok(value),
            Err(error) => reject(format_args!("{reason}: {error}")),
        }
    }
}

//! The three ways in which a handler can fail.

use std::{fmt::Display, time::Duration};

pub type Result<T = ()> = std::result::Result<T, Error>;

/// Nothing that a failed call did inside Andon is kept.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Error {
    /// May pass later: spends an attempt. `?` turns any other error into this.
    Retry(String),
    /// Call again after this long, at no cost.
    Defer(Duration),
    /// Will never pass: a dead letter at once.
    Reject(String),
}

impl<E: Into<Box<dyn std::error::Error>>> From<E> for Error {
    fn from(error: E) -> Self {
        let error = error.into();
        let causes = std::iter::successors(Some(&*error), |error| error.source());
        Self::Retry(causes.map(ToString::to_string).collect::<Vec<_>>().join(": "))
    }
}

pub fn retry<T>(reason: impl Display) -> Result<T> {
    Err(Error::Retry(reason.to_string()))
}

pub fn defer<T>(delay: Duration) -> Result<T> {
    Err(Error::Defer(delay))
}

pub fn reject<T>(reason: impl Display) -> Result<T> {
    Err(Error::Reject(reason.to_string()))
}

/// For a missing value or an error that no retry can mend.
pub trait OrReject<T> {
    fn or_reject(self, reason: impl Display) -> Result<T>;
}

impl<T> OrReject<T> for Option<T> {
    fn or_reject(self, reason: impl Display) -> Result<T> {
        self.map_or_else(|| reject(reason), Ok)
    }
}

impl<T, E: Display> OrReject<T> for std::result::Result<T, E> {
    fn or_reject(self, reason: impl Display) -> Result<T> {
        self.or_else(|error| reject(format_args!("{reason}: {error}")))
    }
}

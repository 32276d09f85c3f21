//! The filters and pages by which the store is read.

use std::sync::Arc;

use crate::{Cause, Event, Name, Publication, Seq};

/// Up to `rows` rows whose number is above `after`, and fewer if they are large.
#[derive(Clone, Copy, Debug)]
pub struct Page {
    pub after: u64,
    pub rows: usize,
}

impl Page {
    /// The number that the rows must be below, for a list that runs backwards.
    pub fn before(self) -> i64 {
        i64::try_from(self.after)
            .ok()
            .filter(|after| *after > 0)
            .unwrap_or(i64::MAX)
    }
}

/// Chooses the dead letters that match every part that is given.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct DeadFilter {
    pub ids: Option<Vec<Seq>>,
    pub plugin: Option<Name>,
    pub cause: Option<Cause>,
    pub tenant: Option<Name>,
    pub key: Option<Name>,
    pub uid: Option<Name>,
    pub since_ms: Option<i64>,
    pub until_ms: Option<i64>,
}

/// A filter, and the ids that it can match, as of when it was made.
#[derive(Clone, Debug)]
pub struct DeadSearch {
    pub filter: DeadFilter,
    pub first: Seq,
    pub last: Seq,
    /// In a shared store, where hosts number their letters apart, the highest id of each epoch.
    pub last_of_epochs: Vec<i64>,
}

#[derive(Clone, Debug)]
pub struct StateFilter {
    pub plugin: Name,
    pub tenant: Option<Name>,
    pub key: Option<Name>,
}

/// An event that waits in the outbox.
#[derive(Clone, Debug)]
pub struct OutboxRow {
    pub id: u64,
    pub event: Arc<Event>,
    /// `None` unless it goes to an exchange. Version 0.1 stored none for those either.
    pub publication: Option<Arc<Publication>>,
}

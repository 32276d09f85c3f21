//! An event that waits in the outbox, and its stored form.

use std::sync::Arc;

use anyhow::Result;

use super::pack;
use crate::event::{Destination, Event, Publication};

pub struct OutboxRow {
    pub id: u64,
    pub event: Arc<Event>,
    /// `None` unless it goes to an exchange. Version 0.1 stored none for those either.
    pub publication: Option<Arc<Publication>>,
}

impl OutboxRow {
    /// The event, followed by its publication if it has one.
    pub(super) fn pack(event: &Event, destination: &Destination) -> Result<Vec<u8>> {
        match destination {
            Destination::Published(publication) => pack(&(event, publication)),
            _ => pack(event),
        }
    }

    pub(super) fn unpack(id: u64, bytes: &[u8]) -> Result<Self> {
        let (event, rest) = postcard::take_from_bytes(bytes)?;
        let publication = if rest.is_empty() {
            None
        } else {
            Some(postcard::from_bytes(rest)?)
        };
        Ok(Self {
            id,
            event,
            publication,
        })
    }
}

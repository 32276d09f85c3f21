//! The answer to a request that is refused, or that fails.

use std::fmt;

use andon_model::Printable;
use serde::{Deserialize, Serialize};
use utoipa::{PartialSchema, ToSchema};

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(schema_with = EventError::schema)]
    pub event: Option<EventError>,
}

/// Set if one event is at fault.
#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct EventError {
    pub error: String,
    /// The event's place in the request, from 0.
    pub index: usize,
}

impl fmt::Display for ErrorBody {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printable(&self.error).fmt(f)
    }
}

impl std::error::Error for ErrorBody {}

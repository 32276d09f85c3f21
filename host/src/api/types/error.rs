//! The answer to a request that is refused, or that fails.

use std::fmt;

use andon_model::Printable;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

#[derive(Debug, Serialize, Deserialize, ToSchema)]
pub struct ErrorBody {
    pub error: String,
    /// Set if one event is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[schema(inline, nullable = false)]
    pub event: Option<EventError>,
}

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

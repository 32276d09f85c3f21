//! How a request is refused: a status, and a JSON body that says why.

use std::fmt::Display;

use andon_model::{Misread, TooLarge};
use axum::{
    Json,
    extract::rejection::{BytesRejection, PathRejection},
    http::{StatusCode, header::RETRY_AFTER},
    response::{IntoResponse, Response},
};

use super::types::{ErrorBody, EventError};

pub(super) type JsonResult<T> = Result<Json<T>, ApiError>;

pub(super) struct ApiError {
    status: StatusCode,
    body: ErrorBody,
}

impl ApiError {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        let body = ErrorBody {
            error: format!("{error:#}"),
            event: None,
        };
        Self { status, body }
    }

    pub(super) fn bad_request(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn not_found(error: impl Display) -> Self {
        Self::new(StatusCode::NOT_FOUND, error)
    }

    pub(super) fn conflict(error: impl Display) -> Self {
        Self::new(StatusCode::CONFLICT, error)
    }

    pub(super) fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub(super) fn no_plugin(name: &str) -> Self {
        Self::not_found(format!("there is no plugin named {name}"))
    }
}

impl From<anyhow::Error> for ApiError {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<Misread> for ApiError {
    fn from(misread: Misread) -> Self {
        let status = if misread.cause.is::<TooLarge>() {
            StatusCode::PAYLOAD_TOO_LARGE
        } else {
            StatusCode::BAD_REQUEST
        };
        let mut error = Self::new(status, &misread);
        if let Some((index, _line)) = misread.index_and_line {
            error.body.event = Some(EventError {
                error: format!("{:#}", misread.cause),
                index,
            });
        }
        error
    }
}

impl From<PathRejection> for ApiError {
    fn from(rejection: PathRejection) -> Self {
        Self::bad_request(rejection.body_text())
    }
}

impl From<BytesRejection> for ApiError {
    fn from(rejection: BytesRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let is_temporary = self.status == StatusCode::SERVICE_UNAVAILABLE;
        let retry_after = is_temporary.then_some([(RETRY_AFTER, "5")]);
        (self.status, retry_after, Json(self.body)).into_response()
    }
}

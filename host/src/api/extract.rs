//! What handlers take from a request. Unlike axum's own extractors, these answer a fault in JSON.

use std::sync::Arc;

use axum::{
    body::Bytes,
    extract::{FromRequest, FromRequestParts, Path, Request, State, rejection::PathRejection},
    http::request::Parts,
};
use serde::de::DeserializeOwned;

use super::error::ApiError;
use crate::node::Node;

pub(super) type NodeState = State<Arc<Node>>;

/// A path's parameters. The handler answers a fault in them, with `?`.
pub(super) type PathResult<T> = Result<Path<T>, PathRejection>;

pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = ApiError;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, ApiError> {
        match axum::extract::Query::try_from_uri(&parts.uri) {
            Ok(query) => Ok(Self(query.0)),
            Err(rejection) => Err(ApiError::bad_request(rejection.body_text())),
        }
    }
}

/// A JSON body of any content type. An empty one is an empty object.
pub(super) struct JsonBody<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for JsonBody<T> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &S) -> Result<Self, ApiError> {
        let body = Bytes::from_request(request, state).await?;
        let json = if body.is_empty() { b"{}" } else { &*body };
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
            .map(Self)
            .map_err(ApiError::bad_request)
    }
}

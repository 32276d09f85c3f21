//! The shapes that all answers share: errors, and pages of a list.

use std::fmt::Display;

use axum::{
    Json,
    body::Bytes,
    extract::{
        FromRequest, FromRequestParts, Request,
        rejection::{BytesRejection, PathRejection},
    },
    http::{StatusCode, header::RETRY_AFTER, request::Parts},
    response::{IntoResponse, Response},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json, value::RawValue};

use crate::event::{Misread, TooLarge};

pub(super) type Answer<T> = Result<Json<T>, Refusal>;

pub(super) struct Refusal {
    status: StatusCode,
    body: Value,
}

impl Refusal {
    pub(super) fn new(status: StatusCode, error: impl Display) -> Self {
        Self {
            status,
            body: json!({ "error": format!("{error:#}") }),
        }
    }

    pub(super) fn bad(error: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, error)
    }

    pub(super) fn unavailable(error: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, error)
    }

    pub(super) fn no_plugin(name: &str) -> Self {
        Self::new(
            StatusCode::NOT_FOUND,
            format!("there is no plugin named {name}"),
        )
    }
}

impl From<anyhow::Error> for Refusal {
    fn from(error: anyhow::Error) -> Self {
        Self::new(StatusCode::INTERNAL_SERVER_ERROR, error)
    }
}

impl From<Misread> for Refusal {
    fn from(misread: Misread) -> Self {
        let status = if misread.cause.is::<TooLarge>() {
            StatusCode::PAYLOAD_TOO_LARGE
        } else {
            StatusCode::BAD_REQUEST
        };
        let mut refusal = Self::new(status, &misread);
        if let Some((index, _)) = misread.index_and_line {
            refusal.body["event"] =
                json!({ "index": index, "error": format!("{:#}", misread.cause) });
        }
        refusal
    }
}

impl From<PathRejection> for Refusal {
    fn from(rejection: PathRejection) -> Self {
        Self::bad(rejection.body_text())
    }
}

impl From<BytesRejection> for Refusal {
    fn from(rejection: BytesRejection) -> Self {
        Self::new(rejection.status(), rejection.body_text())
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let retry =
            (self.status == StatusCode::SERVICE_UNAVAILABLE).then_some([(RETRY_AFTER, "5")]);
        (self.status, retry, Json(self.body)).into_response()
    }
}

/// A query string, whose faults are answered as JSON like any other.
pub(super) struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        axum::extract::Query::try_from_uri(&parts.uri)
            .map(|query| Self(query.0))
            .map_err(|error| Refusal::bad(error.body_text()))
    }
}

/// A JSON body of any content type. An empty one is an empty object.
pub(super) struct Ask<T>(pub T);

impl<T: DeserializeOwned, S: Send + Sync> FromRequest<S> for Ask<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, state: &S) -> Result<Self, Refusal> {
        let body = Bytes::from_request(request, state).await?;
        let json = if body.is_empty() { b"{}" } else { &*body };
        serde_path_to_error::deserialize(&mut serde_json::Deserializer::from_slice(json))
            .map(Self)
            .map_err(Refusal::bad)
    }
}

#[derive(Serialize)]
pub(super) struct List<T> {
    pub items: Vec<T>,
    pub next: Option<String>,
}

/// Answers with up to `limit` rows. `read` gives as many as it can of those asked for, after the given row.
pub(super) fn page<Row, Item>(
    limit: Option<usize>,
    read: impl Fn(Option<&Row>, usize) -> anyhow::Result<Vec<Row>>,
    cursor: impl Fn(&Row) -> String,
    item: impl Fn(Row) -> Item,
) -> anyhow::Result<List<Item>> {
    let rows = read(None, limit.unwrap_or(1000).clamp(1, 10_000))?;
    let more = rows
        .last()
        .map(|last| read(Some(last), 1))
        .transpose()?
        .is_some_and(|more| !more.is_empty());
    Ok(List {
        next: rows.last().filter(|_| more).map(cursor),
        items: rows.into_iter().map(item).collect(),
    })
}

/// Stored bytes, shown as JSON if they are, else as a string if they are text, else as `{"base64": …}`.
pub fn shown(bytes: &[u8]) -> Box<RawValue> {
    use base64::prelude::*;
    serde_json::from_slice(bytes).unwrap_or_else(|_| {
        let value = str::from_utf8(bytes).map_or_else(
            |_| json!({ "base64": BASE64_STANDARD.encode(bytes) }),
            Value::from,
        );
        serde_json::value::to_raw_value(&value).unwrap_or_default()
    })
}

//! Requests to the origins in the plugin's `allow_http`.
//!
//! A request is sent at once, and is sent again if the event is retried. Pass [`Context::uid`] to
//! the server as an idempotency key, so that it can recognise the repeat.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

pub use crate::wit::andon::plugin::http::{Request, Response};
use crate::{
    Context, Result, decode::decode_sensitive, imports, retry, wit::andon::plugin::http::Error,
};

impl Request {
    /// Creates a request with no headers and no body.
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self {
            method: method.to_owned(),
            url: url.into(),
            headers: Vec::new(),
            body: Vec::new(),
            timeout_ms: None,
        }
    }

    /// Creates a GET request.
    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    /// Creates a POST request.
    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    /// Sets a JSON body, and adds the matching `content-type` header.
    pub fn json(mut self, body: &impl Serialize) -> Result<Self> {
        self.body = serde_json::to_vec(body)?;
        Ok(self.header("content-type", "application/json"))
    }

    /// Limits how long the request may take. The handler's own time limit still applies.
    pub fn timeout(self, timeout: Duration) -> Self {
        let timeout_ms = timeout.as_millis().try_into().unwrap_or(u32::MAX);
        Self {
            timeout_ms: Some(timeout_ms),
            ..self
        }
    }
}

impl Response {
    /// Returns the first header of that name, ignoring case.
    pub fn header(&self, name: &str) -> Option<&str> {
        let (_, value) = self
            .headers
            .iter()
            .find(|(header, _)| header.eq_ignore_ascii_case(name))?;
        Some(value)
    }

    /// Returns the response if its status is 2xx, and otherwise asks for a retry. A redirect that
    /// was not followed thus counts as a failure.
    pub fn success(self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            Ok(self)
        } else {
            retry(format_args!("the server answered {}", self.status))
        }
    }

    /// Decodes the body as JSON. A body that does not fit `T` asks for a retry.
    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        decode_sensitive(&self.body, "the response")
    }
}

impl Context {
    /// Sends a request and returns the response, whatever its status. If no response comes, or the
    /// origin is not allowed, it asks for a retry.
    ///
    /// A redirect that would turn the request into a GET, such as a 302 in answer to a POST, is
    /// returned and not followed.
    pub fn http(&mut self, request: Request) -> Result<Response> {
        match imports::http::send(&request) {
            Ok(response) => Ok(response),
            Err(Error::Denied(reason) | Error::Failed(reason)) => retry(reason),
        }
    }
}

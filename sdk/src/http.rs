//! Requests to the origins in the plugin's `allow_http`.
//!
//! They happen at once, and again if the event is retried: pass [`Context::uid`] as an idempotency key.

use std::time::Duration;

use serde::{Serialize, de::DeserializeOwned};

pub use crate::wit::andon::plugin::http::{Request, Response};
use crate::{Context, Result, data::decode, imports, retry, wit::andon::plugin::http::Error};

impl Request {
    pub fn new(method: &str, url: impl Into<String>) -> Self {
        Self { method: method.to_owned(), url: url.into(), headers: Vec::new(), body: Vec::new(), timeout_ms: None }
    }

    pub fn get(url: impl Into<String>) -> Self {
        Self::new("GET", url)
    }

    pub fn post(url: impl Into<String>) -> Self {
        Self::new("POST", url)
    }

    pub fn header(mut self, name: &str, value: impl Into<String>) -> Self {
        self.headers.push((name.to_owned(), value.into()));
        self
    }

    pub fn json(self, body: &impl Serialize) -> Result<Self> {
        Ok(Self { body: serde_json::to_vec(body)?, ..self }.header("content-type", "application/json"))
    }

    /// The call's own timeout applies too.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout_ms: Some(timeout.as_millis().try_into().unwrap_or(u32::MAX)), ..self }
    }
}

impl Response {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.iter().find(|(have, _)| have.eq_ignore_ascii_case(name)).map(|(_, value)| value.as_str())
    }

    /// Asks for a retry unless the status is 2xx. A redirect that was not followed is no success.
    pub fn success(self) -> Result<Self> {
        if (200..300).contains(&self.status) {
            Ok(self)
        } else {
            retry(format_args!("the server answered {}", self.status))
        }
    }

    pub fn json<T: DeserializeOwned>(&self) -> Result<T> {
        Ok(decode(&self.body).map_err(|error| format!("the response does not fit: {}", error.without_value()))?)
    }
}

impl Context {
    /// Any answer is `Ok`, whatever its status. No answer, or an origin that is not allowed, asks for a retry.
    ///
    /// A redirect that would turn the request into a GET, such as a 302 to a POST, is returned and not followed.
    pub fn http(&mut self, request: Request) -> Result<Response> {
        imports::http::send(&request).or_else(|(Error::Denied(reason) | Error::Failed(reason))| retry(reason))
    }
}

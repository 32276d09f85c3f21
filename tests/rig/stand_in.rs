//! A loopback server that keeps every request, and answers as a test says.

use std::{
    collections::BTreeMap,
    sync::{Arc, Mutex},
};

use axum::{
    Router,
    extract::Query,
    http::{HeaderMap, Method, StatusCode, Uri},
};
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{now_ms, until};

#[derive(Clone, Debug)]
pub struct Request {
    pub at_ms: i64,
    pub method: Method,
    pub path: String,
    pub query: BTreeMap<String, String>,
    pub headers: HeaderMap,
    pub body: String,
}

impl Request {
    pub fn json(&self) -> Value {
        serde_json::from_str(&self.body).unwrap()
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers
            .get(name)
            .map_or("", |value| value.to_str().unwrap())
    }
}

pub struct StandIn {
    pub url: String,
    requests: Arc<Mutex<Vec<Request>>>,
    _server: JoinSet<()>,
}

impl StandIn {
    /// `answer` gives the status and the body. A 429 comes with `Retry-After: 1`, and a 3xx with `Location: /moved`.
    pub async fn start(answer: impl FnMut(&Request) -> (u16, String) + Send + 'static) -> Self {
        Self::on(std::net::TcpListener::bind("127.0.0.1:0").unwrap(), answer)
    }

    pub fn on(
        listener: std::net::TcpListener,
        answer: impl FnMut(&Request) -> (u16, String) + Send + 'static,
    ) -> Self {
        listener.set_nonblocking(true).unwrap();
        let listener = TcpListener::from_std(listener).unwrap();
        let (url, requests) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::new(Mutex::new(Vec::new())),
        );
        let (kept, answer) = (requests.clone(), Arc::new(Mutex::new(answer)));
        let routes = Router::new().fallback(
            async move |method: Method,
                        uri: Uri,
                        Query(query): Query<_>,
                        headers: HeaderMap,
                        body: String| {
                let request = Request {
                    at_ms: now_ms(),
                    method,
                    path: uri.path().to_owned(),
                    query,
                    headers,
                    body,
                };
                let (status, body) = answer.lock().unwrap()(&request);
                kept.lock().unwrap().push(request);
                let retry_after = (status == 429).then_some([("retry-after", "1")]);
                let location = (300..400)
                    .contains(&status)
                    .then_some([("location", "/moved")]);
                (
                    StatusCode::from_u16(status).unwrap(),
                    retry_after,
                    location,
                    body,
                )
            },
        );
        let mut server = JoinSet::new();
        server.spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self {
            url,
            requests,
            _server: server,
        }
    }

    /// Answers everything with `ok`.
    pub async fn agreeable() -> Self {
        Self::start(|_| (200, "ok".to_owned())).await
    }

    /// Redirects a path such as `/302/…` with that status, and answers `/moved` with 200. Every answer has `body`.
    pub async fn redirecting(body: &'static str) -> Self {
        let status = |request: &Request| {
            request
                .path
                .split('/')
                .nth(1)
                .and_then(|status| status.parse().ok())
        };
        Self::start(move |request| (status(request).unwrap_or(200), body.to_owned())).await
    }

    /// The lines of config that send a channel to this path.
    pub fn config(&self, path: &str) -> String {
        format!(
            "allow_http = [\"{0}\"]\nsettings.url = \"{0}{path}\"\n",
            self.url
        )
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }

    /// Waits until there have been this many requests, and returns all.
    pub async fn until(&self, count: usize) -> Vec<Request> {
        until(&format!("{count} requests have come"), async || {
            self.requests().len() >= count
        })
        .await;
        self.requests()
    }
}

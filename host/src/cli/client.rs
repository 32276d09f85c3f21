//! Talks to a running host.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Method, RequestBuilder, StatusCode, Url, header::HeaderValue, redirect};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::value::RawValue;

use super::{
    options::Options,
    output::{Column, Table, print},
};
use crate::api::types::{ErrorBody, List, PageQuery};

/// The most that the host puts in one page of a list.
const PAGE_ROWS: usize = 10_000;

pub(super) struct Client {
    /// For requests that change nothing.
    reads: reqwest::Client,
    writes: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// Whether reports are printed as the host gave them.
    pub json: bool,
}

fn http_client(base: &Url, redirects: redirect::Policy) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().no_proxy().redirect(redirects);
    if base.scheme() == "http" {
        // Loading the system's certificates would take longer than the request.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder.build()?)
}

/// Any other redirect turns a POST into a GET, and a proxy's login page would then pass for the
/// host's answer.
fn follow_307_and_308(attempt: redirect::Attempt) -> redirect::Action {
    match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            redirect::Policy::default().redirect(attempt)
        }
        _ => attempt.stop(),
    }
}

/// Where to reach a host that listens on this address.
fn reachable(listen: SocketAddr) -> SocketAddr {
    if listen.ip().is_unspecified() {
        SocketAddr::from((Ipv4Addr::LOCALHOST, listen.port()))
    } else {
        listen
    }
}

impl Client {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let (url, token) = match &options.url {
            Some(url) if url.contains("://") => (url.clone(), None),
            Some(address) => (format!("http://{address}"), None),
            None => {
                let config = options.source().load()?;
                let address = reachable(config.listen);
                (
                    format!("http://{address}"),
                    config.tokens.map(|tokens| tokens.admin),
                )
            }
        };
        // The URL may hold a proxy's password, so it is not quoted.
        let base = Url::parse(&url).context("--url or ANDON_URL is not a URL")?;
        let token = options.token.clone().or(token);
        let is_sendable = token
            .as_ref()
            .is_none_or(|token| HeaderValue::try_from(token).is_ok());
        ensure!(
            is_sendable,
            "the token holds a line break or a control character"
        );
        Ok(Self {
            reads: http_client(&base, redirect::Policy::default())?,
            writes: http_client(&base, redirect::Policy::custom(follow_307_and_308))?,
            base,
            token,
            json: options.json,
        })
    }

    /// `path` is the segments after `/v1`.
    pub(super) fn get(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::GET, path)
    }

    pub(super) fn post(&self, path: &[&str]) -> RequestBuilder {
        self.request(Method::POST, path)
    }

    fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().push("v1").extend(path);
        }
        let http = if method.is_safe() {
            &self.reads
        } else {
            &self.writes
        };
        let request = http.request(method, url);
        match &self.token {
            Some(token) => request.bearer_auth(token),
            None => request,
        }
    }

    /// Returns the body of a successful answer. If the host refuses, the error is an [`ErrorBody`].
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<String> {
        let response = request
            .send()
            .await
            .map_err(|error| self.no_answer(error))?;
        let status = response.status();
        let body = response.text().await.map_err(reqwest::Error::without_url)?;
        if status.is_success() {
            return Ok(body);
        }
        match serde_json::from_str::<ErrorBody>(&body) {
            Ok(refusal) => Err(refusal.into()),
            Err(_) => Err(anyhow!("the server answered {status}")),
        }
    }

    /// It names only the origin, since the whole URL may hold a password.
    fn no_answer(&self, error: reqwest::Error) -> anyhow::Error {
        let origin = self.base.origin().ascii_serialization();
        let hint = if error.is_connect() {
            "; is `andon run` running?"
        } else {
            ""
        };
        let error = anyhow!(error);
        anyhow!("no answer from {origin}: {}{hint}", error.root_cause())
    }

    /// Prints the answer as JSON if that was asked for, and else as `plain` does.
    pub(super) async fn report<Answer: DeserializeOwned>(
        &self,
        request: RequestBuilder,
        plain: impl FnOnce(Answer) -> Result<()>,
    ) -> Result<()> {
        let body = self.send(request).await?;
        if self.json {
            print(body)
        } else {
            plain(serde_json::from_str(&body)?)
        }
    }

    /// Prints a list, page by page, up to `limit` items.
    pub(super) async fn list<Item: DeserializeOwned>(
        &self,
        path: &str,
        query: &impl Serialize,
        limit: Option<usize>,
        columns: &[Column<Item>],
        if_empty: &str,
    ) -> Result<()> {
        let mut table = Table::new(columns);
        let mut printed = 0;
        let mut next = None;
        loop {
            let rows = limit.map_or(PAGE_ROWS, |limit| limit - printed);
            let page_query = PageQuery {
                after: next,
                limit: Some(rows),
            };
            let request = self.get(&[path]).query(query).query(&page_query);
            let body = self.send(request).await?;
            let page: List<&RawValue> = serde_json::from_str(&body)?;
            if self.json {
                print_json_items(&page.items, printed == 0)?;
            } else {
                let items = page
                    .items
                    .iter()
                    .map(|item| serde_json::from_str(item.get()));
                table.print(&items.collect::<Result<Vec<Item>, _>>()?)?;
            }
            printed += page.items.len();
            next = page.next;
            if next.is_none() || limit.is_some_and(|limit| printed >= limit) {
                break;
            }
        }
        match next {
            _ if self.json => print(format_args!(r#"],"next":{}}}"#, serde_json::json!(next))),
            Some(_) => print("… and more"),
            None if printed == 0 => print(if_empty),
            None => Ok(()),
        }
    }
}

/// Prints one page's part of a JSON list, so that a long list is never in memory whole.
fn print_json_items(items: &[&RawValue], is_first_page: bool) -> Result<()> {
    let opening = if is_first_page {
        r#"{"items":["#
    } else if items.is_empty() {
        ""
    } else {
        ","
    };
    let items: Vec<_> = items.iter().map(|item| item.get()).collect();
    print(format_args!("{opening}{}", items.join(",\n")))
}

//! Talks to a running host.

use std::net::{Ipv4Addr, SocketAddr};

use anyhow::{Context, Result, anyhow, ensure};
use reqwest::{Method, RequestBuilder, StatusCode, Url, header::HeaderValue, redirect};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::{
    Options,
    output::{Column, Fields, Table, print},
};

pub(super) struct Client {
    /// For requests that change nothing.
    reads: reqwest::Client,
    writes: reqwest::Client,
    base: Url,
    token: Option<String>,
    /// Whether reports are printed as the host gave them.
    pub json: bool,
}

/// The host's answer when it refuses a request.
#[derive(Debug, Deserialize)]
pub(super) struct Refused {
    error: String,
    /// Set if one event is at fault.
    pub event: Option<RefusedEvent>,
}

#[derive(Debug, Deserialize)]
pub(super) struct RefusedEvent {
    pub index: usize,
    pub error: String,
}

impl std::fmt::Display for Refused {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        crate::printable::Printable(&self.error).fmt(f)
    }
}

impl std::error::Error for Refused {}

fn http_client(base: &Url, redirects: redirect::Policy) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder().no_proxy().redirect(redirects);
    if base.scheme() == "http" {
        // Loading the system's certificates would take longer than the request.
        builder = builder.tls_certs_only([]);
    }
    Ok(builder.build()?)
}

/// Any other redirect turns a POST into a GET, and a proxy's login page would then pass for the host's answer.
fn follow_307_and_308(attempt: redirect::Attempt) -> redirect::Action {
    match attempt.status() {
        StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT => {
            redirect::Policy::default().redirect(attempt)
        }
        _ => attempt.stop(),
    }
}

impl Client {
    pub(super) fn new(options: &Options) -> Result<Self> {
        let (url, token) = match &options.url {
            Some(url) if url.contains("://") => (url.clone(), None),
            Some(address) => (format!("http://{address}"), None),
            None => {
                let config = options.source().load()?;
                let anywhere = config.listen.ip().is_unspecified();
                let address = if anywhere {
                    SocketAddr::from((Ipv4Addr::LOCALHOST, config.listen.port()))
                } else {
                    config.listen
                };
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

    pub(super) fn request(&self, method: Method, path: &[&str]) -> RequestBuilder {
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
        self.token.iter().fold(request, RequestBuilder::bearer_auth)
    }

    /// Returns the body of a successful answer.
    pub(super) async fn send(&self, request: RequestBuilder) -> Result<String> {
        let response = request.send().await.map_err(|error| {
            let (hint, error) = (
                if error.is_connect() {
                    "; is `andon run` running?"
                } else {
                    ""
                },
                anyhow!(error),
            );
            anyhow!(
                "no answer from {}: {}{hint}",
                self.base.origin().ascii_serialization(),
                error.root_cause()
            )
        })?;
        let (status, body) = (
            response.status(),
            response.text().await.map_err(reqwest::Error::without_url)?,
        );
        if status.is_success() {
            return Ok(body);
        }
        Err(serde_json::from_str::<Refused>(&body)
            .map_or_else(|_| anyhow!("the server answered {status}"), Into::into))
    }

    /// Prints the answer as JSON if that was asked for, and else as `plain` does.
    pub(super) async fn report(
        &self,
        request: RequestBuilder,
        plain: impl FnOnce(Fields) -> Result<()>,
    ) -> Result<()> {
        let body = self.send(request).await?;
        if self.json {
            print(body)
        } else {
            plain(serde_json::from_str(&body)?)
        }
    }

    /// Prints a list, page by page, up to `limit` items.
    pub(super) async fn list(
        &self,
        path: &str,
        query: &impl Serialize,
        limit: Option<usize>,
        columns: &[Column],
        if_empty: &str,
    ) -> Result<()> {
        #[derive(Deserialize)]
        struct Page<'a> {
            #[serde(borrow)]
            items: Vec<&'a RawValue>,
            next: Option<String>,
        }

        let (mut table, mut printed, mut next) = (Table::new(columns), 0, None);
        loop {
            let rows = limit.map_or(10_000, |limit| limit - printed);
            let request = self
                .request(Method::GET, &[path])
                .query(query)
                .query(&[("limit", rows)])
                .query(&[("after", &next)]);
            let body = self.send(request).await?;
            let page: Page = serde_json::from_str(&body)?;
            if self.json {
                let items: Vec<_> = page.items.iter().map(|item| item.get()).collect();
                let opening = if printed == 0 {
                    r#"{"items":["#
                } else if items.is_empty() {
                    ""
                } else {
                    ","
                };
                print(format_args!("{opening}{}", items.join(",\n")))?;
            } else {
                table.print(
                    &page
                        .items
                        .iter()
                        .map(|item| serde_json::from_str(item.get()))
                        .collect::<Result<Vec<_>, _>>()?,
                )?;
            }
            (printed, next) = (printed + page.items.len(), page.next);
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

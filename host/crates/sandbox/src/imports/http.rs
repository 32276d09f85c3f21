//! `http`: requests to the origins in `allow_http`, redirects included.
//!
//! A URL may hold a secret, so no error gives more of one than its origin.

use std::time::Duration;

use anyhow::{Context, ensure};
use bytesize::ByteSize;
use reqwest::{
    Client, Method, StatusCode, Url,
    header::{HeaderName, HeaderValue},
    redirect,
};

use super::Guest;
use crate::{
    bindings::{self as wit, http::Error},
    config::PluginConfig,
    grants::Grants,
};

const MAX_RESPONSE_BYTES: usize = 8 << 20;
const MAX_REDIRECTS: usize = 10;

tokio::task_local! {
    /// The method of the request that is being sent. reqwest does not give it to a redirect policy.
    static METHOD: Method;
}

#[derive(Debug)]
struct Denied(String);

impl std::fmt::Display for Denied {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} is not in this plugin's allow_http", self.0)
    }
}

impl std::error::Error for Denied {}

impl wit::http::Host for Guest {
    async fn send(
        &mut self,
        mut request: wit::http::Request,
    ) -> wasmtime::Result<Result<wit::http::Response, Error>> {
        self.pass_trace(&mut request.headers);
        Ok(send(&self.grants, request).await.map_err(|error| {
            match error
                .chain()
                .find_map(|cause| cause.downcast_ref::<Denied>())
            {
                Some(denied) => Error::Denied(denied.to_string()),
                None => Error::Failed(format!("{error:#}")),
            }
        }))
    }
}

async fn send(grants: &Grants, request: wit::http::Request) -> anyhow::Result<wit::http::Response> {
    let url = Url::parse(&request.url).context("the URL is not valid")?;
    allow(&grants.config, &url)?;
    let client = grants.http.get_or_init(|| client(grants.config.clone()));
    let client = client
        .as_ref()
        .map_err(|error| anyhow::anyhow!("cannot set up HTTP: {error}"))?;

    let method: Method = request.method.parse()?;
    let mut outgoing = client.request(method.clone(), url).body(request.body);
    for (name, value) in request.headers {
        // Another host name could reach another site behind an allowed address.
        ensure!(
            !name.eq_ignore_ascii_case("host"),
            "the Host header comes from the URL, and cannot be set"
        );
        let name = HeaderName::try_from(name)?;
        let value = HeaderValue::try_from(value).ok().with_context(|| {
            format!("the header {name} holds a line break or a control character")
        })?;
        outgoing = outgoing.header(name, value);
    }
    if let Some(ms) = request.timeout_ms {
        outgoing = outgoing.timeout(Duration::from_millis(ms.into()));
    }
    let mut response = METHOD
        .scope(method, outgoing.send())
        .await
        .map_err(reqwest::Error::without_url)?;

    let mut body = Vec::new();
    while let Some(chunk) = response
        .chunk()
        .await
        .map_err(reqwest::Error::without_url)?
    {
        body.extend_from_slice(&chunk);
        ensure!(
            body.len() <= MAX_RESPONSE_BYTES,
            "the response is larger than {}",
            ByteSize(MAX_RESPONSE_BYTES as u64)
        );
    }
    let headers = response.headers().iter();
    let headers = headers
        .map(|(name, value)| {
            (
                name.to_string(),
                String::from_utf8_lossy(value.as_bytes()).into(),
            )
        })
        .collect();
    Ok(wit::http::Response {
        status: response.status().as_u16(),
        headers,
        body,
    })
}

fn allow(config: &PluginConfig, url: &Url) -> Result<(), Denied> {
    config
        .allows_http(url)
        .then_some(())
        .ok_or_else(|| Denied(url.origin().ascii_serialization()))
}

/// Whether the request would be sent on as it is. If it became a GET, its body would be dropped,
/// and the 200 of a login page would pass for success.
fn keeps_method(method: &Method, status: StatusCode) -> bool {
    match status {
        StatusCode::MOVED_PERMANENTLY | StatusCode::FOUND => method != Method::POST,
        StatusCode::SEE_OTHER => method == Method::GET || method == Method::HEAD,
        _ => true,
    }
}

fn client(config: PluginConfig) -> reqwest::Result<Client> {
    let redirects = redirect::Policy::custom(move |attempt| {
        if !METHOD.with(|method| keeps_method(method, attempt.status())) {
            return attempt.stop();
        }
        match allow(&config, attempt.url()) {
            Ok(()) => redirect::Policy::limited(MAX_REDIRECTS).redirect(attempt),
            Err(denied) => attempt.error(denied),
        }
    });
    Client::builder()
        .redirect(redirects)
        .referer(false)
        .user_agent(concat!("andon/", env!("CARGO_PKG_VERSION")))
        .build()
}

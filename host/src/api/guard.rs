//! Who may call the API.
//!
//! With tokens, whoever holds one. Without, the API is on loopback, and must only keep out the web
//! pages that the operator's browser has open.

use std::net::IpAddr;

use axum::{
    extract::{Request, State},
    http::{Method, StatusCode, header::WWW_AUTHENTICATE, uri::Authority},
    middleware::Next,
    response::{IntoResponse, Response},
};
use subtle::ConstantTimeEq;

use super::{error::ApiError, extract::NodeState};
use crate::config::Tokens;

pub(super) async fn guard(State(node): NodeState, request: Request, next: Next) -> Response {
    let is_health_check = matches!(request.uri().path(), "/healthz" | "/readyz");
    let refusal = match &node.config().tokens {
        _ if is_health_check => None,
        Some(tokens) => refuse_without_token(&request, tokens),
        None => refuse_other_sites(&request),
    };
    match refusal {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

/// A header that is there but is not text counts as empty, so that it fails every check.
fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

fn forbidden(why: &str) -> Response {
    ApiError::new(StatusCode::FORBIDDEN, why).into_response()
}

fn refuse_without_token(request: &Request, tokens: &Tokens) -> Option<Response> {
    let given = bearer_token(request).unwrap_or_default();
    // In constant time, so that how long the answer takes says nothing of the token.
    let matches = |token: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    let is_admin = matches(&tokens.admin);
    let is_publisher = matches(&tokens.publish);
    if is_admin || (is_publisher && is_publishing(request)) {
        return None;
    }
    if is_publisher {
        return Some(forbidden("this needs the admin token"));
    }
    let error = ApiError::new(
        StatusCode::UNAUTHORIZED,
        "this needs a valid token, sent as Authorization: Bearer",
    );
    Some(([(WWW_AUTHENTICATE, "Bearer")], error).into_response())
}

fn bearer_token(request: &Request) -> Option<&str> {
    let (scheme, token) = header(request, "authorization")?.split_once(' ')?;
    scheme
        .eq_ignore_ascii_case("bearer")
        .then_some(token.trim())
}

fn is_publishing(request: &Request) -> bool {
    let path = request.uri().path();
    request.method() == Method::POST && (path == "/v1/events" || path.starts_with("/v1/system/"))
}

fn refuse_other_sites(request: &Request) -> Option<Response> {
    // Against DNS rebinding: a page whose name has been pointed at loopback still sends that name.
    let host = header(request, "host");
    if host.is_some_and(|host| !is_loopback(host)) {
        return Some(forbidden(
            "the Host header is not a loopback name; to serve under another, set tokens",
        ));
    }
    // Against cross-site request forgery.
    let is_foreign_origin = header(request, "origin")
        .is_some_and(|origin| host.is_none() || origin.strip_prefix("http://") != host);
    let is_foreign_fetch = header(request, "sec-fetch-site")
        .is_some_and(|site| !matches!(site, "same-origin" | "none"));
    (is_foreign_origin || is_foreign_fetch)
        .then(|| forbidden("requests from other web sites are refused"))
}

fn is_loopback(host: &str) -> bool {
    let Ok(authority) = host.parse::<Authority>() else {
        return false;
    };
    let name = authority.host().trim_matches(['[', ']']);
    name.eq_ignore_ascii_case("localhost")
        || name
            .parse::<IpAddr>()
            .is_ok_and(|address| address.is_loopback())
}

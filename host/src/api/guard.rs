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

use super::{App, Refusal};
use crate::config::Tokens;

pub(super) async fn guard(State(host): App, request: Request, next: Next) -> Response {
    let refusal = match &host.config().tokens {
        _ if matches!(request.uri().path(), "/healthz" | "/readyz") => None,
        Some(tokens) => refuse_without_token(&request, tokens),
        None => refuse_other_sites(&request)
            .map(|why| Refusal::new(StatusCode::FORBIDDEN, why).into_response()),
    };
    match refusal {
        Some(refusal) => refusal,
        None => next.run(request).await,
    }
}

fn header<'a>(request: &'a Request, name: &str) -> Option<&'a str> {
    request
        .headers()
        .get(name)
        .map(|value| value.to_str().unwrap_or_default())
}

fn refuse_without_token(request: &Request, tokens: &Tokens) -> Option<Response> {
    let given = header(request, "authorization").and_then(|value| value.split_once(' '));
    let given = given
        .filter(|(scheme, _)| scheme.eq_ignore_ascii_case("bearer"))
        .map_or("", |(_, token)| token.trim());
    let is = |token: &str| bool::from(given.as_bytes().ct_eq(token.as_bytes()));
    let path = request.uri().path();
    let publishing = request.method() == Method::POST
        && (path == "/v1/events" || path.starts_with("/v1/system/"));
    match (is(&tokens.admin), is(&tokens.publish)) {
        (true, _) => None,
        (_, true) if publishing => None,
        (_, true) => {
            Some(Refusal::new(StatusCode::FORBIDDEN, "this needs the admin token").into_response())
        }
        _ => {
            let refusal = Refusal::new(
                StatusCode::UNAUTHORIZED,
                "this needs a valid token, sent as Authorization: Bearer",
            );
            Some(([(WWW_AUTHENTICATE, "Bearer")], refusal).into_response())
        }
    }
}

fn refuse_other_sites(request: &Request) -> Option<&'static str> {
    let host = header(request, "host");
    let is_loopback = |host: Authority| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost")
            || name
                .parse::<IpAddr>()
                .is_ok_and(|address| address.is_loopback())
    };
    if host.is_some_and(|host| !host.parse().is_ok_and(is_loopback)) {
        return Some("the Host header is not a loopback name; to serve under another, set tokens");
    }
    let foreign_origin = header(request, "origin")
        .is_some_and(|origin| host.is_none() || origin.strip_prefix("http://") != host);
    let foreign_fetch = header(request, "sec-fetch-site")
        .is_some_and(|site| !matches!(site, "same-origin" | "none"));
    (foreign_origin || foreign_fetch).then_some("requests from other web sites are refused")
}

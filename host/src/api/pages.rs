//! The dashboard's files, and the OpenAPI document. They hold no data, and so need no token.

use axum::{
    Router,
    http::header::{
        CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HeaderName, X_CONTENT_TYPE_OPTIONS,
    },
    routing::get,
};
use include_dir::{Dir, include_dir};

use super::openapi;

static PAGES: Dir = include_dir!("$CARGO_MANIFEST_DIR/pages");

/// Nothing is loaded from elsewhere, no text can become markup, and no other site can frame the
/// buttons.
const POLICY: &str = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
                      require-trusted-types-for 'script'";

pub(super) fn routes<S: Clone + Send + Sync + 'static>() -> Router<S> {
    let document = async || (headers("application/yaml"), openapi::YAML.as_str());
    let mut routes = Router::new().route("/openapi.yaml", get(document));
    for file in PAGES.files() {
        let name = file.path().to_string_lossy();
        let headers = headers(media_type(&name));
        let path = format!("/{}", name.trim_end_matches("index.html"));
        routes = routes.route(&path, get(async move || (headers, file.contents())));
    }
    routes
}

fn headers(media_type: &'static str) -> [(HeaderName, &'static str); 4] {
    [
        (CONTENT_TYPE, media_type),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-cache"),
    ]
}

fn media_type(file_name: &str) -> &'static str {
    match file_name.rsplit('.').next() {
        Some("html") => "text/html; charset=utf-8",
        Some("css") => "text/css",
        Some("js") => "text/javascript",
        Some("svg") => "image/svg+xml",
        _ => "application/octet-stream",
    }
}

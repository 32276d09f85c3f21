//! The HTTP API: the routes here, and one file for each resource.

mod alerts;
mod audit;
mod body;
mod dead;
mod error;
mod extract;
mod guard;
mod metrics;
mod openapi;
mod pages;
mod paging;
mod plugins;
mod publish;
mod state;
mod status;
mod switches;
mod trace;
pub mod types;

use std::sync::Arc;

use axum::{
    Router,
    extract::DefaultBodyLimit,
    http::StatusCode,
    middleware,
    routing::{get, post},
    serve::ListenerExt,
};
use tokio::net::TcpListener;

use self::error::ApiError;
use crate::node::Node;

/// Returns once the host is stopping and every request has been answered.
pub async fn serve(listener: TcpListener, node: Arc<Node>) {
    let stopping = node.stopping.clone().cancelled_owned();
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    // It retries whatever it cannot accept, and so never fails.
    let _ = axum::serve(listener, routes(node))
        .with_graceful_shutdown(stopping)
        .await;
}

fn routes(node: Arc<Node>) -> Router {
    Router::new()
        .route("/v1/events", post(publish::events))
        .route("/v1/events/{uid}", get(trace::show))
        .route("/v1/status", get(status::show))
        .route("/v1/state", get(state::list))
        .route("/v1/system/{routing_key}", post(publish::system))
        .route("/v1/alerts", get(alerts::list))
        .route("/v1/alerts/{id}", get(alerts::show))
        .route("/v1/alerts/{id}/clear", post(alerts::clear))
        .route("/v1/switches", get(switches::list).post(switches::set))
        .route("/v1/audit", get(audit::list))
        .route("/v1/dead", get(dead::list))
        .route("/v1/dead/groups", get(dead::groups))
        .route("/v1/dead/{id}", get(dead::show))
        .route("/v1/dead/replay", post(dead::replay))
        .route("/v1/dead/discard", post(dead::discard))
        .route("/v1/plugins", get(plugins::list))
        .route("/v1/plugins/{name}/{order}", post(plugins::command))
        .route("/metrics", get(metrics::show))
        .route("/healthz", get(status::alive))
        .route("/readyz", get(status::ready))
        .fallback(async || ApiError::not_found("there is nothing at this path"))
        .method_not_allowed_fallback(async || {
            ApiError::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path takes another method",
            )
        })
        .layer(DefaultBodyLimit::max(
            node.config().limits.request.0 as usize,
        ))
        .layer(middleware::from_fn_with_state(node.clone(), guard::guard))
        // The pages come after the guard's layer, so that it does not cover them.
        .merge(pages::routes())
        .with_state(node)
}

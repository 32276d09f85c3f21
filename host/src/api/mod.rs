//! The HTTP API.

mod alerts;
mod audit;
mod dead;
mod guard;
mod metrics;
mod pages;
mod plugins;
mod publish;
mod reply;
mod reports;
mod switches;
mod trace;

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

use self::reply::Refusal;
pub use self::reply::shown;
use crate::host::Host;

type App = axum::extract::State<Arc<Host>>;

/// Returns once the host is stopping and every request has been answered.
pub async fn serve(listener: TcpListener, host: Arc<Host>) {
    let routes = Router::new()
        .route("/v1/events", post(publish::publish))
        .route("/v1/events/{uid}", get(trace::trace))
        .route("/v1/status", get(reports::status))
        .route("/v1/state", get(reports::state))
        .route("/v1/system/{routing_key}", post(publish::system))
        .route("/v1/alerts", get(alerts::list))
        .route("/v1/alerts/{id}", get(alerts::show))
        .route("/v1/alerts/{id}/clear", post(alerts::clear))
        .route("/v1/switches", get(switches::list).post(switches::flip))
        .route("/v1/audit", get(audit::list))
        .route("/v1/dead", get(dead::list))
        .route("/v1/dead/groups", get(dead::groups))
        .route("/v1/dead/{id}", get(dead::show))
        .route("/v1/dead/replay", post(dead::replay))
        .route("/v1/dead/discard", post(dead::discard))
        .route("/v1/plugins", get(plugins::list))
        .route("/v1/plugins/{name}/{order}", post(plugins::order))
        .route("/metrics", get(metrics::metrics))
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(reports::ready))
        .fallback(async || Refusal::new(StatusCode::NOT_FOUND, "there is nothing at this path"))
        .method_not_allowed_fallback(async || {
            Refusal::new(
                StatusCode::METHOD_NOT_ALLOWED,
                "this path takes another method",
            )
        })
        .layer(DefaultBodyLimit::max(
            host.config().limits.request.0 as usize,
        ))
        .layer(middleware::from_fn_with_state(host.clone(), guard::guard))
        .merge(pages::routes())
        .with_state(host.clone());
    let listener = listener.tap_io(|socket| _ = socket.set_nodelay(true));
    // It retries whatever it cannot accept, and so never fails.
    let _ = axum::serve(listener, routes)
        .with_graceful_shutdown(host.stopping.clone().cancelled_owned())
        .await;
}

//! A loopback web server for plugins to call.

use std::{
    sync::{
        Arc,
        atomic::{AtomicBool, AtomicU64, Ordering::SeqCst},
    },
    time::Duration,
};

use axum::{
    Router,
    extract::{Path, RawQuery},
    http::StatusCode,
    response::Redirect,
    routing::get,
    serve::ListenerExt,
};
use tokio::{net::TcpListener, sync::watch, task::JoinSet};

/// `/` answers `hello`, or 503 while the server is down. `/gate` answers once it is open. `/after/MS` answers
/// late, `/silent` never, `/large` with 9 MiB, and `/redirect?URL` sends the caller on.
pub struct Web {
    pub url: String,
    shared: Arc<Shared>,
    _server: JoinSet<()>,
}

#[derive(Default)]
struct Shared {
    down: AtomicBool,
    hits: AtomicU64,
    gate: watch::Sender<bool>,
}

impl Web {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, shared) = (
            format!("http://{}", listener.local_addr().unwrap()),
            Arc::new(Shared::default()),
        );
        let (root, gate) = (shared.clone(), shared.clone());
        let routes = Router::new()
            .route(
                "/",
                get(async move || {
                    root.hits.fetch_add(1, SeqCst);
                    (
                        if root.down.load(SeqCst) {
                            StatusCode::SERVICE_UNAVAILABLE
                        } else {
                            StatusCode::OK
                        },
                        "hello",
                    )
                }),
            )
            .route(
                "/gate",
                get(async move || {
                    gate.hits.fetch_add(1, SeqCst);
                    gate.gate
                        .subscribe()
                        .wait_for(|open| *open)
                        .await
                        .map(drop)
                        .unwrap();
                }),
            )
            .route(
                "/after/{ms}",
                get(async |Path(ms): Path<u64>| {
                    tokio::time::sleep(Duration::from_millis(ms)).await
                }),
            )
            .route("/silent", get(std::future::pending::<()>))
            .route("/large", get(async || vec![b'x'; 9 << 20]))
            .route(
                "/redirect",
                get(async |RawQuery(to): RawQuery| Redirect::temporary(&to.unwrap())),
            );
        let mut server = JoinSet::new();
        server.spawn(async {
            axum::serve(
                listener.tap_io(|socket| socket.set_nodelay(true).unwrap()),
                routes,
            )
            .await
            .unwrap()
        });
        Self {
            url,
            shared,
            _server: server,
        }
    }

    /// The line of config that lets a plugin call it.
    pub fn grant(&self) -> String {
        format!("allow_http = [{:?}]\n", self.url)
    }

    /// The puppet's act that calls this path.
    pub fn call(&self, path: &str) -> serde_json::Value {
        serde_json::json!({ "get": format!("{}{path}", self.url) })
    }

    pub fn set_down(&self, down: bool) {
        self.shared.down.store(down, SeqCst);
    }

    pub fn open_gate(&self) {
        self.shared.gate.send_replace(true);
    }

    /// Requests to `/` and `/gate` so far.
    pub fn hits(&self) -> u64 {
        self.shared.hits.load(SeqCst)
    }
}

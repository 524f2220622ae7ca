//! An HTTP server that plays the outside world, and records every request.
//!
//! The query string says how the server responds. `?do=hang,503,200` hangs on the first request to that path, answers
//! the second with 503 and all later requests with 200. Other actions are `drop`, which closes the connection, and
//! `gate`, which waits for [`Ledger::open_gate`]. `to` sets a `Location`, `delay` waits that many milliseconds, and
//! `body` or `bytes` sets the body or its length. The default response is 200 with the body `1`. For code that builds
//! its own URLs, [`Ledger::script`] replaces the query string.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::Router;
use axum::extract::{DefaultBodyLimit, Query, State};
use axum::http::{HeaderMap, HeaderValue, Method, StatusCode, Uri};
use axum::response::{AppendHeaders, IntoResponse};
use axum::serve::ListenerExt;
use bytes::Bytes;
use parking_lot::Mutex;
use serde::Deserialize;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use crate::{machine, until};

pub struct Ledger {
    pub url: String,
    shared: Arc<Shared>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

#[derive(Default)]
struct Shared {
    received: Mutex<HashMap<String, Vec<Received>>>,
    scripts: Mutex<HashMap<String, Script>>,
    gate: CancellationToken,
}

#[derive(Clone, Debug)]
pub struct Received {
    pub method: Method,
    pub headers: HeaderMap,
    pub body: Bytes,
    pub at: Instant,
}

impl Received {
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }
}

#[derive(Clone, Default, Deserialize)]
struct Script {
    r#do: Option<String>,
    to: Option<String>,
    delay: Option<u64>,
    body: Option<String>,
    bytes: Option<usize>,
}

pub(crate) fn address() -> &'static str {
    if machine::is_isolated() { machine::HUB } else { "127.0.0.1" }
}

impl Ledger {
    pub async fn start() -> Self {
        let socket = tokio::net::TcpSocket::new_v4().expect("a socket can be made");
        let listener = socket
            .bind(format!("{}:0", address()).parse().expect("it is an address"))
            .and_then(|()| socket.listen(4096))
            .expect("a port is free");
        let url = format!("http://{}", listener.local_addr().expect("it is bound"));
        let shared = Arc::new(Shared::default());
        let routes = Router::new().fallback(answer).layer(DefaultBodyLimit::disable()).with_state(shared.clone());
        let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
        let server = tokio::spawn(axum::serve(listener, routes).into_future());
        Self { url, shared, _server: AbortOnDropHandle::new(server) }
    }

    /// Answers requests to `path` as if their query string had `actions` as `do` and `body` as `body`.
    pub fn script(&self, path: &str, actions: &str, body: &str) {
        let script = Script { r#do: Some(actions.to_owned()), body: Some(body.to_owned()), ..Script::default() };
        self.shared.scripts.lock().insert(path.to_owned(), script);
    }

    pub fn received(&self, path: &str) -> Vec<Received> {
        self.shared.received.lock().get(path).cloned().unwrap_or_default()
    }

    /// Returns the number of requests that each path has received.
    pub fn counts(&self) -> HashMap<String, usize> {
        self.shared.received.lock().iter().map(|(path, received)| (path.clone(), received.len())).collect()
    }

    /// Returns the number of paths that have received a request.
    pub fn paths(&self) -> usize {
        self.shared.received.lock().len()
    }

    pub async fn has_received(&self, path: &str, count: usize) {
        until(&format!("{path} has had {count} requests"), async || (self.received(path).len() >= count).then_some(()))
            .await;
    }

    pub fn open_gate(&self) {
        self.shared.gate.cancel();
    }

    pub fn clear(&self) {
        self.shared.received.lock().clear();
    }
}

async fn answer(
    State(shared): State<Arc<Shared>>,
    Query(script): Query<Script>,
    method: Method,
    uri: Uri,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let script = shared.scripts.lock().get(uri.path()).cloned().unwrap_or(script);
    // The headers and the body are copied, because the originals would keep their connection's whole buffer alive.
    let copy = |value: &HeaderValue| HeaderValue::from_bytes(value.as_bytes()).expect("it was valid");
    let headers = headers.iter().map(|(name, value)| (name.clone(), copy(value))).collect();
    let body = Bytes::copy_from_slice(&body);
    let at = Instant::now();
    let earlier = {
        let mut received = shared.received.lock();
        let received = received.entry(uri.path().to_owned()).or_insert_with(|| Vec::with_capacity(1));
        received.push(Received { method, headers, body, at });
        received.len() - 1
    };
    let action = script.r#do.as_deref().unwrap_or_default().split(',').take(earlier + 1).last().unwrap_or_default();
    match action {
        "hang" => std::future::pending().await,
        "gate" => shared.gate.cancelled().await,
        // Unwinding ends the connection's task without printing a panic message.
        "drop" => std::panic::resume_unwind(Box::new(())),
        _ => {}
    }
    if let Some(millis) = script.delay.filter(|millis| *millis > 0) {
        tokio::time::sleep(Duration::from_millis(millis)).await;
    }
    let body = script.body.or(script.bytes.map(|bytes| "x".repeat(bytes))).unwrap_or_else(|| "1".to_owned());
    (action.parse().unwrap_or(StatusCode::OK), AppendHeaders(script.to.map(|to| ("location", to))), body)
}

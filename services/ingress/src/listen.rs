//! Serves HTTP connections, and limits the resources that slow or stalled clients can hold.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::serve::Listener;
use futures_util::future::BoxFuture;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

const DRAIN_TIME: Duration = Duration::from_secs(5);
/// Connections beyond this number wait in the kernel's queue.
const CONNECTIONS_MAX: usize = 30_000;
/// The maximum size of a request line and its headers.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// How long a connection may wait for the next request's headers. Proxies close idle connections after a minute, and
/// this timeout is longer so that the proxy closes first.
const IDLE_TIME: Duration = Duration::from_secs(75);
/// How long a client may go without sending more of a request body or reading more of a response.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(20);

/// Serves connections until `stop` is cancelled, and then gives open requests `DRAIN_TIME` to finish.
///
/// The future is boxed so that its code is compiled with this crate. Otherwise it would be compiled with the caller,
/// which the release profile optimizes less.
pub fn listen(listener: TcpListener, routes: Router, stop: CancellationToken) -> BoxFuture<'static, ()> {
    Box::pin(accept_connections(listener, routes, stop))
}

async fn accept_connections(mut listener: TcpListener, routes: Router, stop: CancellationToken) {
    let permits = Arc::new(Semaphore::new(CONNECTIONS_MAX));
    let connections = TaskTracker::new();
    let mut accept = async || (permits.clone().acquire_owned().await, Listener::accept(&mut listener).await.0);
    while let Some((permit, socket)) = stop.run_until_cancelled(accept()).await {
        let serving = serve(socket, routes.clone(), stop.child_token());
        connections.spawn(async move { (serving.await, permit) });
    }
    drop(listener);
    connections.close();
    tokio::time::timeout(DRAIN_TIME, connections.wait()).await.ok();
}

async fn serve(socket: TcpStream, routes: Router, stop: CancellationToken) {
    socket.set_nodelay(true).ok();
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_TIME)).ok();
    let service = service_fn(move |request: hyper::Request<_>| {
        crate::budget::charge(routes.clone().call(request.map(Body::new)))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEAD_BYTES_MAX);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), service));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}

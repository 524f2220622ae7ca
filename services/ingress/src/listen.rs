//! Serving HTTP connections, with bounds on what slow and stalled clients can hold.

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use axum::serve::Listener;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use tower_service::Service;

const DRAIN_TIME: Duration = Duration::from_secs(5);
/// More wait in the kernel's queue.
const CONNECTIONS_MAX: usize = 30_000;
/// Of a request's line and headers.
const HEAD_BYTES_MAX: usize = 64 * 1024;
/// For the next request's headers. Proxies drop an idle connection after a minute, and should be the ones to do it.
const IDLE_TIME: Duration = Duration::from_secs(75);
/// For a client to send any more of a body, or take any more of an answer.
pub(crate) const STALL_TIME: Duration = Duration::from_secs(20);

/// Returns after `stop`, once the open requests are answered.
pub async fn listen(mut listener: TcpListener, routes: Router, stop: CancellationToken) {
    let (room, connections) = (Arc::new(Semaphore::new(CONNECTIONS_MAX)), TaskTracker::new());
    let mut accept = async || (room.clone().acquire_owned().await, Listener::accept(&mut listener).await.0);
    while let Some((place, socket)) = stop.run_until_cancelled(accept()).await {
        let serving = serve(socket, routes.clone(), stop.child_token());
        connections.spawn(async move { (serving.await, place) });
    }
    drop(listener);
    connections.close();
    tokio::time::timeout(DRAIN_TIME, connections.wait()).await.ok();
}

async fn serve(socket: TcpStream, routes: Router, stop: CancellationToken) {
    socket.set_nodelay(true).ok();
    #[cfg(target_os = "linux")]
    socket2::SockRef::from(&socket).set_tcp_user_timeout(Some(STALL_TIME)).ok();
    let answer = service_fn(move |request: hyper::Request<_>| {
        crate::budget::charge(routes.clone().call(request.map(Body::new)))
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(IDLE_TIME).max_buf_size(HEAD_BYTES_MAX);
    let mut connection = pin!(builder.serve_connection(TokioIo::new(socket), answer));
    if stop.run_until_cancelled(&mut connection).await.is_none() {
        connection.as_mut().graceful_shutdown();
        connection.await.ok();
    }
}

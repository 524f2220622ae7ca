//! Serving HTTP connections.

use std::time::Duration;

use axum::Router;
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;

const DRAIN_TIME: Duration = Duration::from_secs(5);

/// Returns after `stop`, once the open requests are answered.
pub async fn listen(listener: TcpListener, routes: Router, stop: CancellationToken) {
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    let serving =
        axum::serve(listener, routes.into_make_service()).with_graceful_shutdown(stop.clone().cancelled_owned());
    let impatience = async {
        stop.cancelled().await;
        tokio::time::sleep(DRAIN_TIME).await;
    };
    tokio::select! {
        _ = serving => {},
        () = impatience => {},
    }
}

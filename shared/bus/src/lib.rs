//! How the services communicate: NATS subjects and streams, and a typed client for each protocol.

pub mod access;
pub mod blobs;
pub mod callout;
mod connect;
pub mod journal;
pub mod link;
pub mod lookup;
pub mod nats;
pub mod ownership;
mod pull;
pub mod records;
mod server;
pub mod snapshots;
pub mod subjects;
pub mod triggers;
pub mod work;

use std::fmt::Display;
use std::time::Duration;

pub use access::Service;
pub use connect::{Bus, Connection};
pub use server::Server;

/// After this time, a request or its answer is assumed to be lost, and the request is sent again.
pub const REQUEST_TIMEOUT: Duration = Duration::from_secs(2);

/// Exponential backoff for an operation that must eventually succeed. It logs a warning when failures continue.
pub struct Backoff {
    what: String,
    failures: u32,
}

impl Backoff {
    pub fn new(what: impl Into<String>) -> Self {
        Self { what: what.into(), failures: 0 }
    }

    pub async fn pause(&mut self, error: impl Display) {
        self.failures += 1;
        // The first few failures are normal while services start in any order.
        if self.failures % 40 == 10 {
            tracing::warn!("cannot {} yet, and will keep trying: {error:#}", self.what);
        }
        tokio::time::sleep(Duration::from_millis((1 << self.failures.min(8)).min(250))).await;
    }
}

/// Repeats `attempt` with backoff until it succeeds. `what` names the operation in warnings.
pub async fn retry_forever<T, E: Display, F: Future<Output = Result<T, E>>>(
    what: &str,
    mut attempt: impl FnMut() -> F,
) -> T {
    let mut backoff = None;
    loop {
        let message = match attempt().await {
            Ok(value) => return value,
            Err(error) => format!("{error:#}"),
        };
        backoff.get_or_insert_with(|| Backoff::new(what)).pause(message).await;
    }
}

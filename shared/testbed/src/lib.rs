//! Real Stepwell processes on loopback, for tests and benchmarks. What goes wrong here panics.

mod api;
mod dev;
mod ledger;
mod process;

use std::time::{Duration, Instant};

pub use api::Api;
pub use dev::{Dev, DevOptions};
pub use ledger::{Ledger, Received};
pub use process::Process;
pub use rustix::process::Signal;

/// Far longer than anything should take, even on a busy machine.
const PATIENCE: Duration = Duration::from_secs(60);

/// Asks until `look` finds something.
pub async fn until<T>(what: &str, mut look: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(found) = look().await {
            return found;
        }
        assert!(began.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep((began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200))).await;
    }
}

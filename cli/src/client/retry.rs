//! Retries reads, so that a command survives a restart of the engine or a network failure.

use std::time::{Duration, Instant};

use super::Failure;
use crate::output;

const RETRY_TIMEOUT: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_millis(250);

/// Repeats a read for as long as it fails with a transient error, for up to a minute.
pub async fn with_retries<T>(mut read: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut failing_since = None;
    loop {
        match read().await {
            Err(error) if error.downcast_ref::<Failure>().is_some_and(|failure| failure.is_transient) => {
                let since = failing_since.get_or_insert_with(|| {
                    output::note("The connection to the engine broke; trying again.");
                    Instant::now()
                });
                if since.elapsed() > RETRY_TIMEOUT {
                    return Err(error);
                }
                tokio::time::sleep(RETRY_INTERVAL).await;
            }
            result => return result,
        }
    }
}

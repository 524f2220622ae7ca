//! Reading what a run needs from the store, which may be down.

use std::time::Duration;

use stepwell_bus::blobs::Lost;
use stepwell_bus::persist;
use stepwell_model::{Code, Ending, FactKind, Failure};

use crate::Executor;

/// Then a run gives its slot to one that needs no old records.
const PATIENCE: Duration = Duration::from_secs(20);

/// Tries until it succeeds, or what it reads is known to be lost.
pub(crate) async fn fetch<T, F: Future<Output = anyhow::Result<T>>>(mut read: impl FnMut() -> F) -> Result<T, Lost> {
    let attempt =
        || futures_util::FutureExt::map(read(), |read| read.map(Ok).or_else(|error| error.downcast().map(Err)));
    persist("read a run's records", attempt).await
}

/// Fails with the fact by which the run must be let go.
pub(crate) async fn patiently<T>(
    executor: &Executor,
    load: impl Future<Output = Result<T, Lost>>,
) -> Result<T, FactKind> {
    match executor.draining.run_until_cancelled(tokio::time::timeout(PATIENCE, load)).await {
        Some(Ok(Ok(loaded))) => Ok(loaded),
        Some(Ok(Err(lost))) => Err(FactKind::Ended(Ending::Failed(Box::new(failure(&lost))))),
        Some(Err(_)) | None => Err(FactKind::HandedBack),
    }
}

pub(crate) fn failure(lost: &Lost) -> Failure {
    Failure::new(Code::ProgressUnknown, "ProgressUnknown", format!("NATS lost its data before it was recorded: {lost}"))
}

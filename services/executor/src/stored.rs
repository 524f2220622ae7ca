//! Reads what a run needs from the store, which may be down.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use stepwell_bus::blobs::{self, Lost};
use stepwell_bus::{Bus, retry_forever};
use stepwell_model::{BlobRef, Code, Ending, Failure, HistoryEventKind, Name};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

/// After this time the claim is released, so that the slot can go to a run that needs no old records.
const LOAD_TIMEOUT: Duration = Duration::from_secs(20);

const CACHED_VALUES_MAX: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const CACHED_BYTES_MAX: u64 = 256 * 1024;

/// A cache of the small values that were fetched last. Many runs need the same value at once when a published event is
/// passed by reference.
pub(crate) struct ValueCache(Mutex<LruCache<(Name, BlobRef), Fetching>>);

type Fetching = Arc<OnceCell<Bytes>>;

impl Default for ValueCache {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(CACHED_VALUES_MAX)))
    }
}

impl ValueCache {
    pub async fn get(&self, bus: &Bus, organization: &Name, blob: BlobRef) -> Result<Bytes, Lost> {
        let shared = if blob.bytes <= CACHED_BYTES_MAX {
            self.0.lock().get_or_insert((organization.clone(), blob), Arc::default).clone()
        } else {
            Arc::default()
        };
        shared.get_or_try_init(|| Box::pin(fetch(|| blobs::get(bus, organization, blob)))).await.cloned()
    }
}

/// Retries `read` until it succeeds, or until the data that it reads is known to be lost.
pub(crate) async fn fetch<T, F: Future<Output = anyhow::Result<T>>>(mut read: impl FnMut() -> F) -> Result<T, Lost> {
    let attempt =
        || futures_util::FutureExt::map(read(), |read| read.map(Ok).or_else(|error| error.downcast().map(Err)));
    retry_forever("read a run's records", attempt).await
}

/// Waits for `load`. An error is the event with which the claim must be released.
pub(crate) async fn load_or_release<T>(
    draining: &CancellationToken,
    load: impl Future<Output = Result<T, Lost>>,
) -> Result<T, HistoryEventKind> {
    match draining.run_until_cancelled(tokio::time::timeout(LOAD_TIMEOUT, load)).await {
        Some(Ok(Ok(loaded))) => Ok(loaded),
        Some(Ok(Err(lost))) => Err(HistoryEventKind::Ended(Ending::Failed(Box::new(failure(&lost))))),
        Some(Err(_)) | None => Err(HistoryEventKind::ClaimReleased),
    }
}

pub(crate) fn failure(lost: &Lost) -> Failure {
    Failure::new(Code::ProgressUnknown, "ProgressUnknown", format!("NATS lost its data before it was recorded: {lost}"))
}

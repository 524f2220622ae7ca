//! Reading what a run needs from the store, which may be down.

use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use lru::LruCache;
use parking_lot::Mutex;
use stepwell_bus::blobs::{self, Lost};
use stepwell_bus::{Bus, persist};
use stepwell_model::{BlobRef, Code, Ending, FactKind, Failure, Name};
use tokio::sync::OnceCell;
use tokio_util::sync::CancellationToken;

/// After this time a run gives its slot to one that needs no old records.
const LOAD_TIMEOUT: Duration = Duration::from_secs(20);

const SHARED_VALUES: NonZeroUsize = NonZeroUsize::new(64).unwrap();
const SHARED_BYTES_MAX: u64 = 256 * 1024;

/// The smaller values that were fetched last. An event that goes by reference is wanted by many runs at once.
pub(crate) struct Values(Mutex<LruCache<(Name, BlobRef), Fetching>>);

type Fetching = Arc<OnceCell<Bytes>>;

impl Default for Values {
    fn default() -> Self {
        Self(Mutex::new(LruCache::new(SHARED_VALUES)))
    }
}

impl Values {
    pub async fn get(&self, bus: &Bus, organization: &Name, blob: BlobRef) -> Result<Bytes, Lost> {
        let shared = if blob.bytes <= SHARED_BYTES_MAX {
            self.0.lock().get_or_insert((organization.clone(), blob), Arc::default).clone()
        } else {
            Arc::default()
        };
        shared.get_or_try_init(|| Box::pin(fetch(|| blobs::get(bus, organization, blob)))).await.cloned()
    }
}

/// Tries until it succeeds, or what it reads is known to be lost.
pub(crate) async fn fetch<T, F: Future<Output = anyhow::Result<T>>>(mut read: impl FnMut() -> F) -> Result<T, Lost> {
    let attempt =
        || futures_util::FutureExt::map(read(), |read| read.map(Ok).or_else(|error| error.downcast().map(Err)));
    persist("read a run's records", attempt).await
}

/// Waits for `load`. An error is the event with which the claim must be released.
pub(crate) async fn load_or_release<T>(
    draining: &CancellationToken,
    load: impl Future<Output = Result<T, Lost>>,
) -> Result<T, FactKind> {
    match draining.run_until_cancelled(tokio::time::timeout(LOAD_TIMEOUT, load)).await {
        Some(Ok(Ok(loaded))) => Ok(loaded),
        Some(Ok(Err(lost))) => Err(FactKind::Ended(Ending::Failed(Box::new(failure(&lost))))),
        Some(Err(_)) | None => Err(FactKind::HandedBack),
    }
}

pub(crate) fn failure(lost: &Lost) -> Failure {
    Failure::new(Code::ProgressUnknown, "ProgressUnknown", format!("NATS lost its data before it was recorded: {lost}"))
}

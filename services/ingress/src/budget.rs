//! Limits the total memory that responses with large values hold until their clients have read them.

use std::cell::RefCell;
use std::convert::Infallible;
use std::sync::Arc;

use axum::body::Body;
use axum::response::Response;
use bytes::Bytes;
use http_body_util::BodyExt;
use stepwell_model::MIB;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const BYTES_MAX: usize = 512 * MIB;

tokio::task_local! {
    static RESERVED: RefCell<Vec<OwnedSemaphorePermit>>;
}

pub(crate) struct ResponseBudget(Arc<Semaphore>);

impl Default for ResponseBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_MAX)))
    }
}

impl ResponseBudget {
    /// Waits until `bytes` fit in the budget, and reserves them until the response to the current request has been
    /// sent.
    pub async fn reserve(&self, bytes: u64) -> anyhow::Result<()> {
        let permits = self.0.clone().acquire_many_owned(bytes.min(BYTES_MAX as u64) as u32).await?;
        RESERVED.try_with(|reserved| reserved.borrow_mut().push(permits)).ok();
        Ok(())
    }
}

struct ReservedBytes {
    bytes: Bytes,
    _permits: Arc<Vec<OwnedSemaphorePermit>>,
}

impl AsRef<[u8]> for ReservedBytes {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Attaches a request's reservations to the bytes of its response. The bytes outlive the response body while they are
/// in the connection's write queue.
pub(crate) fn charge(
    response: impl Future<Output = Result<Response, Infallible>>,
) -> impl Future<Output = Result<Response, Infallible>> {
    RESERVED.scope(RefCell::default(), async {
        let response = response.await?;
        let permits = RESERVED.with(RefCell::take);
        if permits.is_empty() {
            return Ok(response);
        }
        let permits = Arc::new(permits);
        let attach = move |bytes| Bytes::from_owner(ReservedBytes { bytes, _permits: permits.clone() });
        Ok(response.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&attach)))))
    })
}

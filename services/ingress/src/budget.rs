//! Bounding the memory that answers with large values take together, until their clients have read them.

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
    static CHARGED: RefCell<Vec<OwnedSemaphorePermit>>;
}

pub(crate) struct AnswerBudget(Arc<Semaphore>);

impl Default for AnswerBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BYTES_MAX)))
    }
}

impl AnswerBudget {
    /// Waits for room, which is then taken until the answer to the present request has left.
    pub async fn reserve(&self, bytes: u64) -> anyhow::Result<()> {
        let room = self.0.clone().acquire_many_owned(bytes.min(BYTES_MAX as u64) as u32).await?;
        CHARGED.try_with(|charged| charged.borrow_mut().push(room)).ok();
        Ok(())
    }
}

struct Charged {
    bytes: Bytes,
    _room: Arc<Vec<OwnedSemaphorePermit>>,
}

impl AsRef<[u8]> for Charged {
    fn as_ref(&self) -> &[u8] {
        &self.bytes
    }
}

/// Ties what a request has reserved to the bytes of its answer, which outlive the body in the connection's queue.
pub(crate) fn charge(
    answer: impl Future<Output = Result<Response, Infallible>>,
) -> impl Future<Output = Result<Response, Infallible>> {
    CHARGED.scope(RefCell::default(), async {
        let (answer, room) = (answer.await?, CHARGED.with(RefCell::take));
        if room.is_empty() {
            return Ok(answer);
        }
        let room = Arc::new(room);
        let tie = move |bytes| Bytes::from_owner(Charged { bytes, _room: room.clone() });
        Ok(answer.map(|body| Body::new(body.map_frame(move |frame| frame.map_data(&tie)))))
    })
}

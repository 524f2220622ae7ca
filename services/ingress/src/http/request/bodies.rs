//! Reads request bodies within limits on size, time and memory.

use std::sync::Arc;
use std::time::Duration;

use axum::body::{Body, HttpBody};
use bytes::Bytes;
use futures_util::StreamExt;
use stepwell_model::{MIB, Refusal};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::incoming::invalid;
use crate::listen::STALL_TIME;

const BODY_TIME: Duration = Duration::from_secs(120);
const SMALL_BODY_BYTES: usize = 64 * 1024;
const BUDGET_BYTES: usize = 512 * MIB;

/// Bounds the memory that large bodies take together.
pub(crate) struct BodyBudget(Arc<Semaphore>);

impl Default for BodyBudget {
    fn default() -> Self {
        Self(Arc::new(Semaphore::new(BUDGET_BYTES)))
    }
}

impl BodyBudget {
    /// Reads a body. The caller must keep the permit for as long as it keeps the bytes. `too_large` is called with a
    /// lower bound of the body's length.
    pub(crate) async fn read(
        &self,
        body: Body,
        bytes_max: usize,
        too_large: impl Fn(usize) -> Refusal,
    ) -> Result<(Bytes, Option<OwnedSemaphorePermit>), Refusal> {
        let declared = body.size_hint().exact().map(|bytes| bytes as usize);
        let mut chunks = body.into_data_stream();
        let read = async {
            if let Some(declared) = declared.filter(|declared| *declared > bytes_max) {
                return Err(too_large(declared));
            }
            let mut bytes = Vec::new();
            let mut permit = None;
            let stalled = |_| invalid(format!("no more of the body came for {} s", STALL_TIME.as_secs()));
            while let Some(chunk) = tokio::time::timeout(STALL_TIME, chunks.next()).await.map_err(stalled)? {
                let chunk = chunk.map_err(|error| invalid(format!("the body broke off: {error}")))?;
                let length = bytes.len() + chunk.len();
                if length > bytes_max {
                    return Err(too_large(length));
                } else if length > SMALL_BODY_BYTES && permit.is_none() {
                    let reserved = declared.unwrap_or(bytes_max).min(BUDGET_BYTES) as u32;
                    permit = self.0.clone().acquire_many_owned(reserved).await.ok();
                }
                bytes.extend_from_slice(&chunk);
            }
            Ok((bytes.into(), permit))
        };
        let result =
            tokio::time::timeout(BODY_TIME, read).await.unwrap_or_else(|_| Err(invalid("the body took too long")));
        if result.is_err() {
            // The rest of the body is drained, because many clients do not read the response until they have sent
            // everything, and would otherwise see only a connection reset.
            let rest = chunks.take_while(|chunk| std::future::ready(chunk.is_ok())).count();
            tokio::spawn(tokio::time::timeout(Duration::from_secs(5), rest));
        }
        result
    }
}

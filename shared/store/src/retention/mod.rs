//! Deletion of expired records.
//!
//! Each write adds [cleanup tasks](cleanup) that say when its records may be deleted, and [references](references) to
//! the blobs and runs that it needs. The [sweep](sweep()) performs the tasks that are due. Its rules are the same for
//! every store, so a store only has to implement [`Sweepable`].

mod changes;
mod cleanup;
mod references;
mod sweep;

#[cfg(test)]
mod conformance;

use anyhow::Result;
use bytes::Bytes;
use stepwell_model::{ChunkId, Cursor, Digest, HistoryEvent, Name, Position, Run, Timestamp, Value, codec};

pub use self::changes::RetentionChanges;
pub use self::cleanup::{CleanupBatch, CleanupTask, Queue, Stripe};
pub use self::references::Reference;
pub use self::sweep::{Swept, sweep};

/// The operations that the sweep needs. Each call is idempotent, and its input is small enough for one transaction.
#[async_trait::async_trait]
pub trait Sweepable: Send + Sync {
    /// Returns up to `limit` of the queue's cleanup batches whose time is `until` or earlier.
    async fn cleanup_batches(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<CleanupBatch>>;

    async fn finish_cleanup_batches(&self, cleanup_batches: Vec<CleanupBatch>) -> Result<()>;

    /// Applies the changes. New references and cleanup tasks are durable before any reference is released.
    async fn apply_retention_changes(&self, changes: RetentionChanges) -> Result<()>;

    async fn are_referenced(&self, targets: Vec<(Name, Digest)>) -> Result<Vec<bool>>;

    /// Deletes the runs' payloads by rewriting the first and last pieces of their histories.
    async fn delete_payloads(&self, runs: Vec<Run>) -> Result<()>;

    /// Deletes the runs. Each run's record is deleted last, because a repeated call needs the record to find the rest.
    async fn delete_runs(&self, runs: Vec<Run>) -> Result<()>;

    async fn delete_dead_letters(&self, letters: Vec<(Name, Cursor)>) -> Result<()>;

    /// Deletes each key-value entry, unless it has changed after the given position.
    async fn delete_kv_entries(&self, kv_entries: Vec<(Digest, Position)>) -> Result<()>;

    /// Deletes each chunk as of the given time. A chunk that is written after that time stays, or comes back.
    async fn delete_chunks_as_of(&self, chunks: Vec<(ChunkId, Timestamp)>) -> Result<()>;

    /// Deletes the stripe's entries whose records are gone, and returns whether any entries remain.
    async fn prune(&self, stripe: &Stripe) -> Result<bool>;
}

/// Returns a piece of history with its payloads marked as expired, or `None` if it has no payload to remove.
pub fn without_payload(piece: &[u8]) -> Result<Option<Bytes>> {
    let mut events = codec::decode::<Vec<HistoryEvent>>(piece)?;
    let mut changed = false;
    for value in events.iter_mut().filter(|event| event.kind.has_payload()).flat_map(|event| event.kind.values_mut()) {
        if *value != Value::EXPIRED {
            *value = Value::EXPIRED;
            changed = true;
        }
    }
    Ok(changed.then(|| codec::encode(&events)))
}

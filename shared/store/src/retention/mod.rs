//! Deleting what has expired.
//!
//! Whatever is written leaves [chores](chores) for when it may go, and [holds](holds) on what it refers to. The
//! [sweep](sweep()) does the chores that are due. Its rules are the same for every store, which only has to be
//! [`Sweepable`].

mod chores;
mod holds;
mod sweep;
mod upkeep;

#[cfg(test)]
mod conformance;

use anyhow::Result;
use bytes::Bytes;
use stepwell_model::query::Cursor;
use stepwell_model::{ChunkId, Digest, Fact, Name, Position, Run, Timestamp, Value, codec};

pub use self::chores::{Chore, Queue, Stripe, Task};
pub use self::holds::Hold;
pub use self::sweep::{Swept, sweep};
pub use self::upkeep::Upkeep;

/// Each call can be repeated, and is given little enough for one transaction.
#[async_trait::async_trait]
pub trait Sweepable: Send + Sync {
    /// Up to `limit` of those from `until` or earlier.
    async fn chores(&self, queue: Queue, until: Timestamp, limit: usize) -> Result<Vec<Chore>>;

    async fn finish_chores(&self, chores: Vec<Chore>) -> Result<()>;

    /// Holds and chores are durable before anything is released.
    async fn keep_up(&self, upkeep: Upkeep) -> Result<()>;

    async fn are_held(&self, things: Vec<(Name, Digest)>) -> Result<Vec<bool>>;

    /// Rewrites the first and last pieces of their histories.
    async fn delete_payloads(&self, runs: Vec<Run>) -> Result<()>;

    /// Each record goes last, since a repeat finds the rest by it.
    async fn delete_runs(&self, runs: Vec<Run>) -> Result<()>;

    async fn delete_dead_letters(&self, letters: Vec<(Name, Cursor)>) -> Result<()>;

    /// Each stays if it has changed after that position.
    async fn delete_cells(&self, cells: Vec<(Digest, Position)>) -> Result<()>;

    /// Each stays, or comes back, if it is written after that time.
    async fn delete_chunks_as_of(&self, chunks: Vec<(ChunkId, Timestamp)>) -> Result<()>;

    /// Deletes the entries whose records are gone, and gives whether any others are left.
    async fn prune(&self, stripe: &Stripe) -> Result<bool>;
}

/// A piece of a history with no payload, unless it had none.
pub fn without_payload(piece: &[u8]) -> Result<Option<Bytes>> {
    let (mut facts, mut changed) = (codec::decode::<Vec<Fact>>(piece)?, false);
    for value in facts.iter_mut().filter(|fact| fact.kind.has_payload()).flat_map(|fact| fact.kind.values_mut()) {
        changed |= std::mem::replace(value, Value::EXPIRED) != Value::EXPIRED;
    }
    Ok(changed.then(|| codec::encode(&facts)))
}
